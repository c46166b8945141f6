"""The server agent's front door: the join protocol, heartbeats, and the check of every answer."""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from fedreplay.agents.account import Account
from fedreplay.agents.machine import Machine, bare
from fedreplay.agents.membership import Member, Membership
from fedreplay.agents.messages import MAX_PAYLOAD, Letter, RefusedError, read_weights
from fedreplay.errors import FedreplayError
from fedreplay.learning.local import PATHS, Task, Update
from fedreplay.learning.weights import Weights, encode
from fedreplay.simulation.assembly import local_training
from fedreplay.simulation.federation import Federation

log = logging.getLogger(__name__)

HEADER_ROOM = 4096  # bytes by which another safetensors writer may differ from ours


@dataclass
class Exchange:
    """One order to some clients. Its token tells their answers from stale ones."""

    kind: str = ""
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    staying: set[str] = field(default_factory=set)  # who got it, and has not left since
    waiting: set[str] = field(default_factory=set)
    answers: dict[str, Update] = field(default_factory=dict)
    slowest_training: float = 0.0
    diverged: bool = False
    broken: bool = False  # by the loss of our own connection


class Reception(Machine):
    def __init__(self, account: Account, allowed: Sequence[str], federation: Federation) -> None:
        super().__init__(account, federation.settings.agents)
        self.federation, self.edge = federation, federation.edges[0]
        self.membership = Membership(allowed, self.edge.fleet.size)
        self.members = self.membership.members
        self.exchange = Exchange()
        self.refused = 0
        self._available: set[str] = set()
        self._candidates: dict[str, Member] = {}
        self._limit = len(encode(self.edge.weights)) + HEADER_ROOM
        if self._limit > MAX_PAYLOAD:
            raise FedreplayError(f"agents send models of at most {MAX_PAYLOAD >> 20} MiB")

    async def order(self, kind: str, weights: Weights, tasks: Sequence[Task]) -> None:
        addresses, payload = self.membership.addresses(), encode(weights)
        present = {addresses[task.client]: task for task in tasks if task.client in addresses}
        exchange = self.exchange = Exchange(
            kind, staying=set(present), waiting=set(present), broken=not self.connected
        )
        for address, task in present.items():
            fields = {
                "token": exchange.token,
                "round": self.edge.round,
                "label_shift": task.label_shift,
            }
            self.post(address, Letter(kind, fields, payload))
            await asyncio.sleep(0)

    async def answers(self) -> Exchange:
        """Wait for those who are still there, up to the deadline."""
        exchange = self.exchange
        await self.until(lambda: not exchange.waiting, self.settings.round_deadline)
        for address in exchange.waiting:
            log.warning("%s missed the deadline of round %d", bare(address), self.edge.round)
        exchange.waiting.clear()
        return exchange

    def take(self, sender: str, metadata: dict[str, str], body: str) -> None:
        member = self.members.get(sender)
        if self.assembler.interrupts(sender, metadata):
            self._refuse(sender, "update", "truncated: its last parts never came")
        try:
            if member:
                member.quiet_ticks = 0
            elif metadata.get("kind") in ("update", "loss") and "fields" in metadata:
                raise RefusedError("from an agent that has not joined")
            if letter := self.assembler.add(sender, metadata, body, self._limit if member else 0):
                self._read(sender, member, letter)
        except RefusedError as error:
            self._refuse(sender, metadata.get("kind", "message"), str(error))

    def _read(self, sender: str, member: Member | None, letter: Letter) -> None:
        if member is None and letter.kind == "join":
            self._consider(sender, letter)
        elif member is None:
            self.post(sender, Letter("unknown"))
        elif letter.kind in ("update", "loss"):
            self._accept(sender, member, letter)

    def _accept(self, sender: str, member: Member, letter: Letter) -> None:
        exchange = self.exchange
        current = letter.fields.get("token") == exchange.token
        if current and sender in exchange.answers:
            raise RefusedError("repeated")
        if not current or sender not in exchange.waiting:
            raise RefusedError("stale: it answers no open order")
        weights = (
            read_weights(letter.payload, self.edge.weights) if exchange.kind == "train" else {}
        )
        loss, squared, seconds = (
            _number(letter, key) for key in ("loss", "squared_loss", "seconds")
        )
        exchange.answers[sender] = Update(member.client, weights, member.samples, loss, squared)
        exchange.slowest_training = max(exchange.slowest_training, seconds)
        exchange.waiting.remove(sender)
        self.federation.paths.update(path for path in PATHS if path == letter.fields.get("path"))

    def _refuse(self, sender: str, kind: str, reason: str) -> None:
        log.warning("refused %.20s of %s: %s", kind, bare(sender), reason)
        if kind == "join":
            self.post(sender, Letter("refusal", {"reason": reason}))
            return
        self.refused += 1
        # A stale update says nothing about the one that we wait for.
        if sender in self.exchange.waiting and not reason.startswith("stale"):
            self.exchange.waiting.remove(sender)
            self.exchange.diverged |= reason == "not finite"

    def _consider(self, sender: str, request: Letter) -> None:
        """The paper's protocol: subscribe to the newcomer's presence, and admit it once seen."""
        self._candidates[sender] = self.membership.candidate(bare(sender), request.fields)
        if sender in self._available:
            self._admit(sender)
        else:
            self.presence.subscribe(bare(sender))

    def _admit(self, address: str) -> None:
        member, federation = self._candidates.pop(address), self.federation
        if earlier := self.membership.addresses().get(member.client):
            self.dismiss(earlier, "it came back on a new connection")
        self.members[address] = member
        training = local_training(federation.settings, len(federation.dataset.classes))
        fields = {
            "client": member.client,
            "training": asdict(training),
            "classes": federation.dataset.classes,
            "image_shape": federation.dataset.shape,
        }
        self.post(address, Letter("init", fields, encode(self.edge.weights)))
        self.joined(address)

    def joined(self, address: str) -> None:
        raise NotImplementedError

    def dismiss(self, address: str, reason: str | None) -> None:
        if self.members.pop(address, None) and reason:
            log.info("%s left: %s", bare(address), reason)
        if self.assembler.abandon(address):
            self._refuse(address, "update", "truncated: its sender left")
        self.exchange.waiting.discard(address)
        self.exchange.staying.discard(address)

    def presence_changed(self, peer: str, available: bool) -> None:
        if available:
            self._available.add(peer)
            if peer in self._candidates:
                self._admit(peer)
        else:
            self._available.discard(peer)
            self.dismiss(peer, "it is no longer present")

    def may_subscribe(self, peer: str) -> bool:
        return self.membership.may_join(peer)

    def tick(self) -> None:
        for address, member in list(self.members.items()):
            member.quiet_ticks += 1
            if self.overdue(member.quiet_ticks):
                self.dismiss(address, f"no heartbeat for {self.settings.silence:g} s")
            else:
                self.post(address, Letter("beat"))

    def dropped(self) -> None:
        self.exchange.broken = True
        self.exchange.waiting.clear()
        for known in (self.members, self._available, self._candidates):
            known.clear()


def _number(letter: Letter, key: str) -> float:
    value: Any = letter.fields.get(key, 0.0)
    if type(value) not in (int, float) or not abs(value) < 1e300:
        raise RefusedError("not finite")
    return float(value)
