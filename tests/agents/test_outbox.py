"""Flow control, through real XMPP servers."""

import asyncio
import random

from fedreplay.agents.client import Client
from fedreplay.agents.machine import SETUP
from fedreplay.agents.messages import MAX_PAYLOAD, PART_BYTES, Letter, RefusedError
from fedreplay.agents.outbox import WINDOW
from fedreplay.settings import AgentSettings, Settings
from tests.agents.xmpp import in_process

PART = 128 * 1024
PATIENT = Settings(device="cpu", agents=AgentSettings(heartbeat=0.05, silence=120))


class Peer(Client):
    """Keeps the letters that it gets, and the most that was ever on its way to it."""

    limit, senders, most_on_the_way = MAX_PAYLOAD, (), 0

    def states(self):
        self.letters = []
        return {SETUP: (asyncio.Event().wait, [])}

    def tick(self):
        pass

    def take(self, sender, metadata, body):
        on_the_way = sum(each.bytes_sent for each in self.senders) - self.bytes_received
        self.most_on_the_way = max(self.most_on_the_way, on_the_way)
        try:
            if letter := self.assemble(sender, metadata, body, self.limit, len(self.senders)):
                self.letters.append(letter)
        except RefusedError:
            self.letters.append("refused")


def among_peers(xmpp, names, act):
    async def live():
        peers = [in_process(Peer, name, xmpp, PATIENT) for name in names]
        lives = [asyncio.create_task(peer.live()) for peer in peers]
        for peer in peers:
            assert await peer.until(lambda peer=peer: peer.connected, 60)
            await peer.client.get_roster()  # by its answer, the server has seen our presence
        peers[0].senders = peers[1:]
        await act(str(peers[0].client.boundjid), *peers)
        for peer in peers:
            peer.end()
        await asyncio.gather(*lives)

    asyncio.run(live())


def test_the_xmpp_server_holds_one_window_for_a_receiver_that_stalls(xmpp):
    sizes = {"a": 33 * 2**20, "b": 4 * 2**20}
    letters = [Letter(name, {}, random.Random(0).randbytes(size)) for name, size in sizes.items()]

    async def act(to, receiver, *senders):
        for sender, letter in zip(senders, letters, strict=True):
            sender.post(to, letter)
        await receiver.until(lambda: receiver.bytes_received > 10 * PART, 60)
        receiver.client.transport.pause_reading()
        await asyncio.sleep(1)
        receiver.client.transport.resume_reading()
        await receiver.until(lambda: len(receiver.letters) == 2, 120)
        assert sorted(receiver.letters, key=lambda letter: letter.kind) == letters
        assert WINDOW // 4 * PART < receiver.most_on_the_way <= WINDOW * PART

    among_peers(xmpp, ["c", "a", "b"], act)


def test_small_letters_wait_for_nothing_and_a_refused_one_blocks_none(xmpp):
    small = Letter("small", {}, bytes(PART_BYTES))

    async def act(to, receiver, sender):
        receiver.limit = 2 * PART_BYTES
        for letter in (small, small, Letter("large", {}, bytes(9 * PART_BYTES)), small):
            sender.post(to, letter)
        assert sender.bytes_sent // PART == 3
        await receiver.until(lambda: len(receiver.letters) == 4, 60)
        assert receiver.letters == [small, small, "refused", small]
        assert sender.bytes_sent // PART == 4

    among_peers(xmpp, ["c", "a"], act)
