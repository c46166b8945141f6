"""What both roles are: a SPADE agent that runs the paper's four states, and stays connected."""

import asyncio
import logging
import secrets
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from slixmpp.features.feature_starttls.stanza import Proceed
from slixmpp.stanza import StreamError, StreamFeatures
from spade.agent import Agent
from spade.behaviour import FSMBehaviour, State
from spade.container import Container
from spade.message import Message

from fedreplay.agents.account import Account
from fedreplay.agents.messages import BEAT, Assembler, Letter, RefusedError
from fedreplay.agents.outbox import CREDIT, WINDOW, Outbox, credit
from fedreplay.agents.tls import distrust, verifying_context
from fedreplay.errors import FedreplayError
from fedreplay.settings import AgentSettings

log = logging.getLogger(__name__)
for library in ("spade", "SPADE", "slixmpp", "asyncio"):
    logging.getLogger(library).setLevel(logging.CRITICAL)
# slixmpp says this on the root logger whenever SPADE reads a subscription.
logging.getLogger().addFilter(lambda record: "Unknown stanza interface" not in str(record.msg))

SETUP, TRAIN, SEND, RECEIVE = "SETUP", "TRAIN", "SEND", "RECEIVE"
LOGIN_SECONDS = 30
# Each state's coroutine, and the states that may follow it.
States = dict[str, tuple[Callable[[], Awaitable[str | None]], list[str]]]


class _Stage(State):  # type: ignore[misc]
    """A state that runs a coroutine, which names the next state, or None at the end."""

    def __init__(self, act: Callable[[], Awaitable[str | None]]) -> None:
        super().__init__()
        self.act = act

    async def run(self) -> None:
        self.next_state = None
        try:
            self.next_state = await self.act()
        except asyncio.CancelledError:
            return
        except Exception as error:  # noqa: BLE001 - SPADE would only log it
            self.agent.end(error)
        if self.next_state is None:
            self.agent.end()


class Machine(Agent):  # type: ignore[misc]
    """A role gives `states`, and reacts in `take`, `tick`, `presence_changed` and `dropped`."""

    def __init__(self, account: Account, settings: AgentSettings) -> None:
        Container().reset()  # onto the running loop, and with no other agent to take a short cut to
        super().__init__(account.jid, account.password)
        self.account, self.settings = account, settings
        self.assembler, self.outbox = Assembler(), Outbox(self._transmit)
        self.connected = False
        self.bytes_sent = self.bytes_received = 0
        self._quiet_ticks = 0
        self._changed = asyncio.Event()
        self._ended: asyncio.Future[None] = self.loop.create_future()

    def states(self) -> States:
        raise NotImplementedError

    def take(self, sender: str, metadata: dict[str, str], body: str) -> None:
        raise NotImplementedError

    def tick(self) -> None:
        raise NotImplementedError

    def presence_changed(self, peer: str, available: bool) -> None:
        raise NotImplementedError

    def may_subscribe(self, peer: str) -> bool:
        raise NotImplementedError

    def dropped(self) -> None:
        raise NotImplementedError

    async def live(self, *chores: Coroutine[Any, Any, None]) -> None:
        """Run until the last state, or an error. `chores` run beside the states."""
        machine = FSMBehaviour()
        for name, (act, successors) in self.states().items():
            machine.add_state(name, _Stage(act), initial=name == SETUP)
            for successor in successors:
                machine.add_transition(name, successor)
        self.add_behaviour(machine)
        tasks = [asyncio.create_task(chore) for chore in (self._keep_alive(), *chores)]
        for task in tasks:
            task.add_done_callback(lambda t: None if t.cancelled() else self.end(t.exception()))
        try:
            await self._ended
        finally:
            for task in tasks:
                task.cancel()
            machine.kill()
            if self.connected:
                self.connected = False
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.stop(), 1)

    def end(self, error: BaseException | None = None) -> None:
        if self._ended.done():
            return
        if error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    async def until(self, holds: Callable[[], Any], seconds: float | None = None) -> bool:
        """Wait for a condition, which is checked whenever something happens."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not holds():
                    if self._ended.done():  # a thread may still ask, and nothing more will happen
                        raise asyncio.CancelledError
                    await self._changed.wait()
        return bool(holds())

    def notify(self, *_: Any) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def post(self, to: str, letter: Letter) -> None:
        if self.connected:
            self.outbox.post(to, letter)

    def beat(self, to: str) -> None:
        """It passes the letters that wait for their receiver."""
        self._transmit(to, {"kind": BEAT})

    def assemble(
        self, sender: str, metadata: dict[str, str], body: str, limit: int, senders: int = 1
    ) -> Letter | None:
        """Add a part to its letter, and ask for more. So many `senders` share the window."""
        try:
            letter = self.assembler.add(sender, metadata, body, limit)
        except RefusedError:
            self._transmit(sender, credit(metadata, None))
            raise
        if until := self.assembler.allow(sender, max(1, WINDOW // senders)):
            self._transmit(sender, credit(metadata, until))
        return letter

    def _transmit(self, to: str, metadata: dict[str, str], body: str = "-") -> None:
        if self.connected:
            Message(to, body=body, metadata=metadata).prepare(self.client).send()
            self.bytes_sent += len(body)

    def overdue(self, ticks: int) -> bool:
        """Silence is counted in our own heartbeats, so that our own stall condemns nobody."""
        return ticks * self.settings.heartbeat > self.settings.silence

    def _message_received(self, stanza: Any) -> None:
        """In place of SPADE's mailboxes, which would keep a thousand parts in memory."""
        # Before `connected`, a reply would be lost, and a request to join comes again anyway. And
        # XMPP hands us what was sent to an earlier connection of ours, once that is gone.
        if not self.connected or stanza["to"].resource not in ("", self.client.boundjid.resource):
            return
        self._quiet_ticks = 0
        message = Message.from_node(stanza)
        if stanza["type"] == "error" or message.sender.bare == self.jid.bare:
            return
        sender, metadata = str(message.sender), message._metadata
        self.bytes_received += len(message.body)
        if metadata.get("kind") == CREDIT:
            for address in (sender, bare(sender)):
                self.outbox.take_credit(address, metadata)
        else:
            self.take(sender, metadata, message.body)
            self.notify()

    async def _keep_alive(self) -> None:
        said = False
        while True:
            if not self.connected:
                problem = await self._log_in()
                if problem and not said:
                    where = f"{self.account.host}:{self.account.port}"
                    log.info("waiting for the XMPP server at %s (%s)", where, problem)
                said = bool(problem)
            self._quiet_ticks += 1
            if self.overdue(self._quiet_ticks // 2):
                self._drop(self.client)
            elif self._quiet_ticks > 1:  # an echo tells a dead link from a quiet one
                self.beat(str(self.client.boundjid))
            self.tick()
            self.notify()
            await asyncio.sleep(self.settings.heartbeat)

    async def _log_in(self) -> str | None:
        self.jid.resource = secrets.token_hex(6)  # tells this connection from an earlier one
        try:
            await self.start(auto_register=self.account.register)
        except ConnectionError as error:
            self._hang_up(self.client)
            return str(error)
        self.connected, self._quiet_ticks = True, 0
        self.presence.set_available()
        return None

    async def _async_connect(self) -> None:
        """In place of SPADE's, which retries for ever and knows no host but the address's own."""
        client, account = self.client, self.account
        if account.ca_file or not account.on_loopback:
            client.ssl_context = verifying_context(account.ca_file)
            client.get_ssl_context = lambda: client.ssl_context
        client.add_filter("in", self._only_toward_tls)
        client["xep_0199"].disable_keepalive()
        client.auto_authorize, client.auto_subscribe = None, False
        self.presence.on_subscribe = self._approve
        self.presence.on_available = lambda peer, *_: self._presence(peer, True)
        self.presence.on_unavailable = lambda peer, *_: self._presence(peer, False)
        outcome: asyncio.Future[Exception | None] = self.loop.create_future()
        events: dict[str, Callable[[Any], Exception | None]] = {
            "session_start": lambda _: None,
            "connection_failed": ConnectionError,
            "disconnected": lambda _: ConnectionError("it hung up"),
            "failed_all_auth": lambda _: FedreplayError(
                f"{account.jid} cannot log in: wrong password, or no such account"
            ),
        }
        for event, result in events.items():
            client.add_event_handler(
                event,
                lambda data, r=result: None if outcome.done() else outcome.set_result(r(data)),
            )
        client.add_event_handler("ssl_invalid_chain", self._distrust)
        client.add_event_handler("message", self._message_received)
        client.add_event_handler("disconnected", lambda _: self._drop(client))
        client.connect(host=account.host, port=account.port)
        await asyncio.wait([outcome], timeout=self.settings.silence)
        if client.transport:  # reached, and perhaps busy
            await asyncio.wait([outcome], timeout=LOGIN_SECONDS)
        if problem := outcome.result() if outcome.done() else ConnectionError("no answer"):
            raise problem

    def _only_toward_tls(self, stanza: Any) -> Any:
        """Until TLS stands, nothing else is answered: slixmpp would register in the clear."""
        offers_tls = isinstance(stanza, StreamFeatures) and "starttls" in stanza["features"]
        in_tls = "starttls" in stanza.stream.features
        if in_tls or offers_tls or isinstance(stanza, Proceed | StreamError):
            return stanza
        self.end(
            FedreplayError(
                f"the XMPP server at {self.account.host}:{self.account.port} offers no TLS, so the "
                "password was not sent; give that server a certificate, as docs/hosts.md shows"
            )
        )
        return None

    def _distrust(self, reason: ssl.SSLError) -> None:
        if isinstance(reason, ssl.SSLCertVerificationError):
            self.end(FedreplayError(distrust(reason, self.jid.domain, self.account.ca_file)))

    def _approve(self, peer: str) -> None:
        if self.may_subscribe(peer):
            self.presence.approve_subscription(peer)
            self.presence.set_available()

    def _presence(self, peer: str, available: bool) -> None:
        self.presence_changed(peer, available)
        self.notify()

    def _drop(self, client: Any) -> None:
        if client is self.client and self.connected:
            log.info("lost the XMPP server; connecting again")
            self.connected = False
            self.assembler, self.outbox = Assembler(), Outbox(self._transmit)
            self._hang_up(client)
            self.dropped()
            self.notify()

    @staticmethod
    def _hang_up(client: Any) -> None:
        client.cancel_connection_attempt()
        client.abort()
        if client._run_out_filters:
            client._run_out_filters.cancel()


def bare(jid: str) -> str:
    return jid.partition("/")[0]
