"""Who gets into an XMPP server, and which servers an agent gives its password to."""

import asyncio
import socket
import ssl
import subprocess

import pytest

from fedreplay.agents.client import Client
from fedreplay.agents.machine import SETUP
from fedreplay.errors import FedreplayError
from tests.agents.xmpp import Embedded, Prosody, in_process

OPEN = ("allow_registration = false", "allow_registration = true\nregistration_invite_only = false")
REGISTER = ('"roster";', '"roster"; "register";')
NO_TLS = [('"tls";', ""), ("c2s_require_encryption = true", "c2s_require_encryption = false")]


class Visitor(Client):
    """Logs in, and leaves."""

    def states(self):
        return {SETUP: (self._visit, [])}

    async def _visit(self):
        await self.until(lambda: self.connected)


def log_in(xmpp, name="a", **account):
    async def live():
        await asyncio.wait_for(in_process(Visitor, name, xmpp, **account).live(), 60)

    asyncio.run(live())


@pytest.fixture
def embedded(here, started):
    server = Embedded(here, started)
    server.start()
    yield server
    server.stop()


def test_the_embedded_server_admits_only_its_own_accounts(embedded):
    def hear(connection, text):
        heard = b""
        while text not in heard and (more := connection.recv(4096)):
            heard += more
        return heard

    # Registration is asked for though it is not offered, as a library may do.
    stream = b"<stream:stream to='localhost' version='1.0' xmlns='jabber:client' "
    stream += b"xmlns:stream='http://etherx.jabber.org/streams'>"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(("127.0.0.1", embedded.port), 60) as plain:
        plain.sendall(stream)
        hear(plain, b"starttls")
        plain.sendall(b"<starttls xmlns='urn:ietf:params:xml:ns:xmpp-tls'/>")
        hear(plain, b"proceed")
        with context.wrap_socket(plain) as secure:
            secure.sendall(stream)
            assert b"register" not in hear(secure, b"PLAIN")
            secure.sendall(
                b"<iq type='set' id='1'><query xmlns='jabber:iq:register'>"
                b"<username>new</username><password>mine</password></query></iq>"
            )
            assert b"not-authorized" in hear(secure, b"not-authorized")

    for name, password in (("new", "mine"), ("a", "mine"), ("a", "correct")):
        with pytest.raises(FedreplayError, match="cannot log in"):
            log_in(embedded, name, password=password, register=True)
    log_in(embedded)


class Hesitant(Visitor):
    """Stays, counts the requests to subscribe to it, and answers none."""

    requests = 0

    def states(self):
        return {SETUP: (asyncio.Event().wait, [])}

    def may_subscribe(self, peer):
        self.requests += 1
        self.notify()
        return False


def test_the_embedded_server_passes_on_a_subscription_that_was_never_answered(embedded):
    """Or a client that dies while it joins could never join again."""

    async def live():
        server, client = (in_process(Hesitant, name, embedded) for name in ("server", "a"))
        client.tick = server.tick = lambda: None
        lives = asyncio.gather(server.live(), client.live())
        for peer in (server, client):
            await peer.until(lambda peer=peer: peer.connected, 60)
            await peer.client.get_roster()  # by its answer, the server has seen our presence
        for _ in range(5):
            server.presence.subscribe("a@localhost")
        assert await client.until(lambda: client.requests >= 5, 20)
        server.end()
        client.end()
        await lives

    asyncio.run(live())


@pytest.mark.parametrize("register", [True, False])
def test_a_server_without_tls_never_gets_the_password(here, started, register):
    xmpp = Prosody(here, started, edits=[OPEN, REGISTER, *NO_TLS], names=())
    xmpp.start()
    with pytest.raises(FedreplayError, match="offers no TLS"):
        log_in(xmpp, register=register)
    assert not list(here.glob("prosody/*/accounts/*"))


def test_an_account_is_registered_only_with_a_trusted_server(here, started, strict):
    xmpp = Prosody(here, started, edits=[OPEN, REGISTER], names=())
    xmpp.start()
    openssl("-subj /CN=other -keyout other.key -out other.crt")
    for account, advice in (
        ({"ca_file": "other.crt"}, "other.crt did not sign it"),
        ({"ca_file": "ca.key"}, "holds no certificate"),
    ):
        with pytest.raises(FedreplayError, match=advice):
            log_in(xmpp, register=True, **account)
    assert not list(here.glob("prosody/*/accounts/*"))
    log_in(xmpp, register=True, ca_file="ca.crt")
    assert [path.name for path in here.glob("prosody/*/accounts/*")] == ["a.dat"]
    # Other programs, which stay strict, accept the manual's certificates too.
    verify = ["openssl", "verify", "-x509_strict", "-CAfile", "ca.crt", f"{xmpp.domain}.crt"]
    subprocess.run(verify, check=True)


@pytest.fixture
def strict(monkeypatch):
    """Python 3.13's default."""

    def create(*arguments, usual=ssl.create_default_context, **options):
        context = usual(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", create)


def openssl(options):
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    subprocess.run(f"{new} {options}".split(), check=True, capture_output=True)


@pytest.mark.parametrize("name", ["xmpp.test", "elsewhere.test"])
def test_a_plain_ca_is_trusted_for_the_name_that_it_signed(here, started, strict, name):
    xmpp = Prosody(here, started, names=["a"])
    openssl("-subj /CN=plain -keyout ca.key -out ca.crt")
    leaf = "-keyout xmpp.test.key -out xmpp.test.crt -CA ca.crt -CAkey ca.key"
    openssl(f"-subj /CN={name} -addext subjectAltName=DNS:{name} {leaf}")
    xmpp.start()
    if name == xmpp.domain:
        log_in(xmpp, ca_file="ca.crt")
    else:
        with pytest.raises(FedreplayError, match=r"one with subjectAltName=DNS:xmpp\.test"):
            log_in(xmpp, ca_file="ca.crt")
