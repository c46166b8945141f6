"""Which messages an agent takes."""

import asyncio

import pytest
from slixmpp import ClientXMPP
from spade.message import Message

from fedreplay.agents.account import Account
from fedreplay.agents.machine import Machine
from fedreplay.settings import AgentSettings


@pytest.mark.parametrize(
    ("to", "connected", "expected"),
    [
        ("a@localhost", True, ["hello"]),
        ("a@localhost/now", True, ["hello"]),
        ("a@localhost/earlier", True, []),
        ("a@localhost", False, []),
    ],
)
def test_only_those_for_this_connection_once_it_can_answer(to, connected, expected):
    taken = []

    class Listener(Machine):
        def take(self, sender, metadata, body):
            taken.append(body)

    async def deliver():
        agent = Listener(Account("a@localhost", "secret", "127.0.0.1", 0), AgentSettings())
        agent.client, agent.connected = ClientXMPP("a@localhost/now", "secret"), connected
        agent._message_received(Message(to, "b@localhost/1", "hello").prepare(agent.client))

    asyncio.run(deliver())
    assert taken == expected
