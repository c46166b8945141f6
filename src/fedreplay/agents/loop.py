"""The server agent's rounds: send the model, receive updates from those present, and aggregate."""

import asyncio
import time
from collections.abc import Collection, Coroutine, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedreplay.agents.account import Account
from fedreplay.agents.local import LocalAgents
from fedreplay.agents.machine import RECEIVE, SEND, SETUP, TRAIN, States
from fedreplay.agents.messages import NotFiniteError
from fedreplay.agents.remote import RemoteClients
from fedreplay.agents.screening import screen
from fedreplay.agents.server import Server
from fedreplay.agents.supervisor import Supervisor
from fedreplay.errors import DivergedError
from fedreplay.federation.server import Federation, OnRound
from fedreplay.fleet.hardware import Array
from fedreplay.learning.client_scores import ClientScore
from fedreplay.learning.local import Cohort, Update
from fedreplay.learning.workers import single_threaded
from fedreplay.rounds.edge import EdgeState
from fedreplay.rounds.finishing import Metrics, finish_round
from fedreplay.rounds.planning import plan_round
from fedreplay.rounds.receiving import unpacked


class Rounds:
    """With `local`, the clients are the run's own, and only its schedule removes one.

    A round is planned once, whatever happens to it, since planning moves the selector. All that
    may take long runs in a thread, so that heartbeats go on.
    """

    def __init__(
        self,
        account: Account,
        allowed: Sequence[str],
        federation: Federation,
        on_round: OnRound,
        run_id: str,
        local: LocalAgents | None,
    ) -> None:
        self._federation, self._edge = federation, federation.edges[0]
        self._on_round, self._local = on_round, local
        # The server's shares of its own test set say nothing about clients on other hosts.
        if federation.setup.hooks.has_own_models or not local:
            federation.ask_for_scores = self._scores
        states: States = {
            SETUP: (self._setup, [SEND]),
            SEND: (self._send, [RECEIVE]),
            RECEIVE: (self._receive, [TRAIN]),
            TRAIN: (self._train, [SEND]),
        }
        self._server = server = Server(account, allowed, federation, run_id, states, local)
        self._clients = Supervisor(server, local) if local else RemoteClients(server)

    async def play(self) -> None:
        chores = [self._clients.watch()] if isinstance(self._clients, Supervisor) else []
        await self._server.live(*chores)

    async def _setup(self) -> str:
        if isinstance(self._clients, RemoteClients):
            await self._clients.wait_for_start()
        return SEND

    async def _send(self) -> str:
        server, present = self._server, await self._clients.gather()
        self._start, self._bytes = time.perf_counter(), (server.bytes_sent, server.bytes_received)
        self._plan = await asyncio.to_thread(plan_round, self._edge, self._poll, present)
        self._sent = time.perf_counter()
        assert self._plan.cohort
        server.order("train", self._plan.cohort)
        return RECEIVE

    async def _receive(self) -> str:
        exchange = self._server.exchange
        await self._clients.collect()
        self._waited = time.perf_counter() - self._sent
        # In the order of a simulation, since `unpack` may keep state.
        sent = [exchange.answers[client] for client in sorted(exchange.answers)]
        if self._local:
            self._updates = await asyncio.to_thread(self._take_local, sent)
            return TRAIN
        self._updates, refusals = await asyncio.to_thread(screen, self._edge, sent)
        for client, reason in refusals.items():
            self._server.note_refusal(self._server.membership.name_of(client), "update", reason)
            exchange.diverged |= isinstance(reason, NotFiniteError)
        if exchange.diverged and not self._updates:
            raise DivergedError(self._edge.round)
        return TRAIN

    def _take_local(self, sent: list[Update]) -> list[Update]:
        """Their memories are in the run's folder, where checkpoints and artifacts find them."""
        if self._federation.setup.hooks.on_client:
            for update in sent:
                self._edge.memories.adopt(update.client, self._edge.round)
        return [unpacked(self._edge, update) for update in sent]

    async def _train(self) -> str | None:
        """The paper's server trains by averaging."""
        server, federation = self._server, self._federation
        overall = {
            "bytes_sent": server.bytes_sent - self._bytes[0],
            "bytes_received": server.bytes_received - self._bytes[1],
            "training_seconds": server.exchange.slowest,
            "communication_seconds": max(0.0, self._waited - server.exchange.slowest),
            "updates_refused": server.refused,
        }
        server.refused = 0
        metrics = await asyncio.to_thread(self._finish, overall)
        # Before the checkpoint, since nothing follows the last round's.
        if federation.monitor.best_edges and not self._local:
            await self._have_best_models_saved()
        await asyncio.to_thread(self._on_round, federation.rounds_done, metrics)
        if not federation.is_over:
            return SEND
        server.stop_clients()
        return None

    def _finish(self, overall: Metrics) -> Metrics:
        report = finish_round(self._edge, self._plan, self._updates, self._federation.validate)
        overall["round_seconds"] = time.perf_counter() - self._start
        return self._federation.conclude([report], overall, self._updates)

    async def _have_best_models_saved(self) -> None:
        """In every round, so that a client may leave at any time with the best model so far."""
        federation, members = self._federation, self._server.members
        best = federation.monitor.best_round
        behind = {member.client for member in members.values() if member.saved_round != best}
        if not behind:
            return
        cohort = await asyncio.to_thread(federation.own_models.best_cohort, self._edge)
        saved = await self._ask("save", _among(cohort, behind))
        for member in members.values():
            if member.client in saved:
                member.saved_round = best

    def _poll(self, edge: EdgeState, cohort: Cohort) -> Array:
        """Another host that does not answer gets NaN."""
        losses = self._from_thread(self._ask("poll", cohort))
        return np.array([losses.get(each.client, np.nan) for each in cohort.participants])

    def _scores(self, cohort: Cohort, splits: Sequence[str]) -> list[ClientScore]:
        everyone = {participant.client for participant in cohort.participants}
        # A local client that the schedule has away has no process, but its memory is here.
        away = everyone - self._local.running if self._local else set()
        asking = self._ask("score", _among(cohort, everyone - away), splits=list(splits))
        scores = self._from_thread(asking)
        if self._server.exchange.diverged and not scores:
            raise DivergedError(cohort.round, "every client's held-out loss is out of bounds")
        own_models = self._federation.own_models
        scores = scores | own_models.score_here(self._edge, _among(cohort, away), splits)
        return [scores[client] for client in sorted(scores)]

    async def _ask(self, kind: str, cohort: Cohort, **fields: Any) -> dict[int, Any]:
        self._server.order(kind, cohort, **fields)
        await self._clients.collect()
        return self._server.exchange.answers

    def _from_thread[Result](self, work: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(work, self._server.loop).result()


def _among(cohort: Cohort, clients: Collection[int]) -> Cohort:
    return replace(cohort, participants=[p for p in cohort.participants if p.client in clients])


def serve(
    account: Account,
    allowed: Sequence[str],
    federation: Federation,
    on_round: OnRound,
    run_id: str,
    local: LocalAgents | None = None,
) -> None:
    """Play the rounds that are left, over XMPP. Clients keep their memory under `run_id`."""

    async def live() -> None:
        await Rounds(account, allowed, federation, on_round, run_id, local).play()

    if not federation.is_over:
        with single_threaded():
            asyncio.run(live())
