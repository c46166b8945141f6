"""The server agent: send the model, receive updates from those present, and average them."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedreplay.agents.account import Account
from fedreplay.agents.local import LocalAgents
from fedreplay.agents.machine import RECEIVE, SEND, SETUP, TRAIN, bare
from fedreplay.agents.messages import Letter
from fedreplay.agents.reception import Reception
from fedreplay.errors import DivergedError
from fedreplay.fleet.hardware import Array
from fedreplay.learning.local import Task
from fedreplay.learning.weights import Weights
from fedreplay.learning.workers import single_threaded
from fedreplay.rounds.churn import scheduled
from fedreplay.rounds.finishing import Metrics, finish_round
from fedreplay.rounds.planning import plan_round
from fedreplay.simulation.federation import Federation, OnRound

log = logging.getLogger(__name__)

START_SECONDS = 120  # for a client that we started ourselves


class Server(Reception):
    """With `local`, it starts and stops its own clients, by the run's schedule."""

    def __init__(
        self,
        account: Account,
        allowed: Sequence[str],
        federation: Federation,
        on_round: OnRound,
        local: LocalAgents | None,
    ) -> None:
        super().__init__(account, allowed, federation)
        self._on_round, self._local = on_round, local
        self._expected: set[int] = set()  # who took part before we lost the XMPP server

    def states(self) -> Any:
        return {
            SETUP: (self._setup, [SEND]),
            SEND: (self._send, [RECEIVE]),
            RECEIVE: (self._receive, [TRAIN, SEND, SETUP]),
            TRAIN: (self._train, [SEND, SETUP]),
        }

    async def _setup(self) -> str:
        await self.until(lambda: self.connected)
        settings, everyone = self.settings, len(self._scheduled())
        if not self._local and not self.federation.rounds_done and not self._expected:
            needed = settings.min_clients or everyone
            log.info("waiting for %d of %d clients to join", needed, self.edge.fleet.size)
            await self.until(lambda: len(self.members) >= needed)
        elif not self._local or self._expected:  # after a restart, let the others find us again
            await self.until(lambda: self.members)
            await self.until(
                lambda: len(self.members) >= (len(self._expected) or everyone), settings.silence
            )
        self._expected = set()
        return SEND

    async def _send(self) -> str:
        wanted = self._scheduled()
        if self._local:
            await self._follow_schedule(self._local, wanted)
        if wanted and not wanted & self.membership.addresses().keys():
            log.warning("no client is present; round %d waits for one to join", self.edge.round)
            await self.until(lambda: wanted & self.membership.addresses().keys())
        self._start, self._bytes = time.perf_counter(), (self.bytes_sent, self.bytes_received)
        present = np.zeros(self.edge.fleet.size, np.bool_)
        for member in self.members.values():
            present[member.client] = True
            self.edge.fleet.resize(member.client, member.samples)
        self._plan = await asyncio.to_thread(plan_round, self.edge, self._poll, present)
        self._sent = time.perf_counter()
        await self.order("train", self.edge.weights, self._plan.assignment.tasks)
        return RECEIVE

    async def _receive(self) -> str:
        exchange = await self.answers()
        if exchange.broken:
            return SETUP
        # Our own clients are honest, so one that diverged speaks for the run, as in simulation.
        if exchange.diverged and (self._local or not exchange.answers):
            raise DivergedError(self.edge.round)
        everyone_left = self._plan.assignment.tasks and not (exchange.answers or exchange.staying)
        return SEND if everyone_left else TRAIN

    async def _train(self) -> str | None:
        """The paper's server trains by averaging."""
        waited = time.perf_counter() - self._sent
        metrics = {
            "bytes_sent": self.bytes_sent - self._bytes[0],
            "bytes_received": self.bytes_received - self._bytes[1],
            "training_seconds": self.exchange.slowest_training,
            "communication_seconds": max(0.0, waited - self.exchange.slowest_training),
            "updates_refused": self.refused,
        }
        self.refused = 0
        await asyncio.to_thread(self._finish, metrics)
        if self.federation.rounds_done < self.federation.settings.rounds:
            return SETUP if self._expected else SEND
        for address in list(self.members):
            self.post(address, Letter("stop"))
            self.dismiss(address, None)
        return None

    def _finish(self, overall: Metrics) -> None:
        federation, updates = self.federation, list(self.exchange.answers.values())
        report = finish_round(self.edge, self._plan, updates, federation.validate)
        overall["round_seconds"] = time.perf_counter() - self._start
        metrics = federation.conclude([report], overall, updates)
        self._on_round(federation.rounds_done, metrics)

    def _poll(self, weights: Weights, tasks: list[Task]) -> Array:
        """Called from the planning thread. A client that does not answer gets NaN."""

        async def ask() -> dict[int, float]:
            await self.order("poll", weights, tasks)
            return {
                answer.client: answer.loss for answer in (await self.answers()).answers.values()
            }

        losses = asyncio.run_coroutine_threadsafe(ask(), self.loop).result()
        return np.array([losses.get(task.client, np.nan) for task in tasks])

    def _scheduled(self) -> set[int]:
        clients = self.edge.fleet.population.clients
        return set(
            clients[scheduled(self.federation.settings.churn, clients, self.edge.round)].tolist()
        )

    async def _follow_schedule(self, local: LocalAgents, wanted: set[int]) -> None:
        for client, address in self.membership.addresses().items():
            if client not in wanted:
                self.dismiss(address, None)
        started = local.keep_running(wanted)
        await self.until(lambda: started <= self.membership.addresses().keys(), START_SECONDS)

    def joined(self, address: str) -> None:
        level = logging.DEBUG if self._local else logging.INFO
        log.log(level, "%s joined as client %d", bare(address), self.members[address].client)

    def tick(self) -> None:
        super().tick()
        if self._local:
            self._local.check()

    def dropped(self) -> None:
        self._expected |= self.membership.addresses().keys()
        super().dropped()


def serve(
    account: Account,
    allowed: Sequence[str],
    federation: Federation,
    on_round: OnRound,
    local: LocalAgents | None = None,
) -> None:
    """Play the rounds that are left, over XMPP."""

    async def live() -> None:
        await Server(account, allowed, federation, on_round, local).live()

    if federation.rounds_done < federation.settings.rounds:
        with single_threaded():
            asyncio.run(live())
