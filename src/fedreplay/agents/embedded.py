"""pyjabber, SPADE's own XMPP server, for a fixed list of accounts. Runs as a `Child`.

It serves the listening socket that it inherits, and opens no other. Its one command has the
passwords, by address.
"""

import asyncio
import base64
import datetime
import hmac
import socket
import ssl
import sys
import tempfile
import threading
from types import SimpleNamespace
from typing import Any
from xml.etree.ElementTree import tostring

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from loguru import logger
from pyjabber import AppConfig
from pyjabber.db.database import DB
from pyjabber.features.presence.PresenceFeature import Presence
from pyjabber.features.SASL.utils import not_authorized_response, success_response
from pyjabber.network.ConnectionManager import ConnectionManager
from pyjabber.network.protocols.XMLProtocol import XMLProtocol
from pyjabber.plugins import PluginManager
from pyjabber.plugins.roster.Roster import Roster
from pyjabber.stream.handlers.StanzaHandler import StanzaHandler
from pyjabber.stream.JID import JID
from pyjabber.stream.negotiators.StreamNegotiator import StreamNegotiator
from pyjabber.stream.utils.Enums import Stage

from fedreplay.agents.processes import Parent

DOMAIN = "localhost"
YEAR = datetime.timedelta(365)

_PASSWORDS: dict[str, str] = {}
_ROSTER = asyncio.Lock()


class _Connection(XMLProtocol):  # type: ignore[misc]
    """pyjabber's own loses what arrives together with the end of the TLS handshake, and goes on
    routing messages to an agent that was killed."""

    held: bytes | None = None

    def data_received(self, data: bytes) -> None:
        if self.held is None:
            super().data_received(data)
        else:
            self.held += data

    def release(self) -> None:
        held, self.held = self.held, None
        if held:
            self.data_received(held)

    def connection_lost(self, error: Any) -> None:
        super().connection_lost(error)
        ConnectionManager()._peerList.pop(self._peer, None)


async def _hold_during_tls(
    negotiator: Any, element: Any, start: Any = StreamNegotiator._handle_tls
) -> Any:
    negotiator._protocol.held = b""
    try:
        return await start(negotiator, element)
    finally:
        asyncio.get_running_loop().call_soon(negotiator._protocol.release)


async def _log_in(negotiator: Any, element: Any) -> None:
    """In place of pyjabber's, which registers anyone who asks, even where it does not offer to."""
    _, name, password = (*base64.b64decode(element.text or "").split(b"\0"), b"", b"")[:3]
    address = f"{name.decode(errors='replace')}@{DOMAIN}"
    if address in _PASSWORDS and hmac.compare_digest(password, _PASSWORDS[address].encode()):
        ConnectionManager().set_jid(negotiator._peer, JID(address))
        negotiator._transport.write(success_response())
        negotiator._parser.reset_stack()
        negotiator._stage = Stage.AUTH
    else:
        negotiator._transport.write(not_authorized_response())
        ConnectionManager().close(negotiator._peer)


def _whole_and_in_turn(handle: Any) -> Any:
    """For what uses the roster. Two subscriptions that cross would overwrite each other's entries,
    and a query that is cancelled by its sender's death would take the database with it."""

    async def in_turn(*arguments: Any) -> Any:
        async with _ROSTER:
            return await handle(*arguments)

    return lambda *arguments: asyncio.shield(in_turn(*arguments))


async def _ask_again(
    presence: Any, jid: Any, request: Any, handle: Any = Presence._handle_subscribe
) -> Any:
    """pyjabber passes a request on only once, though its receiver may die before answering."""
    answer = await handle(presence, jid, request)
    for receiver in ConnectionManager().get_transport(JID(request.get("to"))):
        receiver.transport.write(tostring(request))
    return answer


async def _from_its_sender(
    handler: Any, message: Any, route: Any = StanzaHandler.handle_msg
) -> None:
    """pyjabber would pass on whatever sender a message claims."""
    message.attrib.pop("from", None)
    await route(handler, message)


def _self_signed() -> ssl.SSLContext:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string(f"CN={DOMAIN}")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + YEAR)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # OpenSSL reads only from paths. Files without a name cannot be left behind.
    with tempfile.TemporaryFile() as public, tempfile.TemporaryFile() as private:
        public.write(builder.sign(key, hashes.SHA256()).public_bytes(pem))
        private.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
        public.seek(0)
        private.seek(0)
        context.load_cert_chain(f"/dev/fd/{public.fileno()}", f"/dev/fd/{private.fileno()}")
    return context


async def _serve(listener: socket.socket) -> None:
    logger.remove()
    StreamNegotiator._handle_tls = _hold_during_tls
    StreamNegotiator._handle_ssl = _log_in
    StanzaHandler.handle_msg = _from_its_sender
    Presence._handle_subscribe = _ask_again
    StanzaHandler.handle_pre = _whole_and_in_turn(StanzaHandler.handle_pre)
    StanzaHandler.handle_iq = _whole_and_in_turn(StanzaHandler.handle_iq)
    Roster.handle_result = lambda *_: asyncio.sleep(0)  # it is awaited, and its own is no coroutine
    PluginManager.HTTPFieldUpload = object  # it is made for each connection, even when it is off
    # In place of pyjabber's `Server`, which listens on the LAN too, and on two more ports.
    AppConfig.app_config = SimpleNamespace(
        host=DOMAIN,
        ip=[],
        ssl_context=_self_signed(),
        database_in_memory=True,
        database_debug=False,
        message_persistence=False,
        verbose=False,
        plugins=[],
    )
    await DB.setup_database()
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection("jabber:client", YEAR.total_seconds()),
        sock=listener,
        backlog=socket.SOMAXCONN,
    )
    await server.serve_forever()


def _main() -> None:
    parent = Parent()
    _PASSWORDS.update(parent.command())
    threading.Thread(target=parent.receive, daemon=True).start()  # which ends us with the parent
    # Only a socket that names its protocol gets TCP_NODELAY from asyncio.
    asyncio.run(_serve(socket.socket(proto=socket.IPPROTO_TCP, fileno=int(sys.argv[1]))))


if __name__ == "__main__":
    _main()
