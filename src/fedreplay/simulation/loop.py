"""The runtime that trains all clients in this process."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby

from fedreplay.federation.server import Federation, OnRound
from fedreplay.learning.client import Setup
from fedreplay.learning.local import Update
from fedreplay.learning.trainer import Trainer
from fedreplay.learning.workers import single_threaded
from fedreplay.rounds.edge import EdgeState
from fedreplay.rounds.finishing import Metrics, finish_round
from fedreplay.rounds.planning import Plan, plan_round
from fedreplay.rounds.receiving import unpacked
from fedreplay.simulation.memory import check_fit

Played = tuple[Metrics, list[Update]]  # a round's, and the updates that are still to be evaluated


def simulate(federation: Federation, on_round: OnRound | None = None) -> Metrics:
    """Play the rounds that are left, and return the last one's metrics."""
    settings, metrics = federation.settings, Metrics()
    setups = {edge.setup for edge in federation.edges}
    trainers: dict[Setup | None, Trainer] = {
        setup: Trainer(federation.model, setup, settings.path) for setup in setups if setup
    }
    with single_threaded(), ExitStack() as ending:
        for trainer in trainers.values():
            ending.callback(trainer.close)
        while not federation.is_over:
            metrics = _play_and_conclude(federation, trainers)
            if on_round:
                on_round(federation.rounds_done, metrics)
    return metrics


def play_round(state: EdgeState, federation: Federation, trainer: Trainer | None) -> Played:
    return play_edges([state], federation, trainer)[0]


def play_edges(
    edges: Sequence[EdgeState], federation: Federation, trainer: Trainer | None
) -> list[Played]:
    """One round of edges whose clients this trainer trains."""
    if trainer is None:
        return [(finish_round(state, plan_round(state)), []) for state in edges]
    plans = [plan_round(state, federation.poll) for state in edges]
    cohorts = [plan.cohort for plan in plans if plan.cohort]
    for state, cohort in zip(edges, cohorts, strict=True):
        check_fit(state, cohort)
    trained = trainer.train_edges(cohorts)

    def finish(state: EdgeState, plan: Plan) -> Played:
        start = time.perf_counter()
        updates = [unpacked(state, sent) for sent in next(trained)]
        seconds = {"training_seconds": time.perf_counter() - start}
        metrics = finish_round(state, plan, updates, federation.validate) | seconds
        return metrics, updates if federation.settings.evaluate_clients else []

    return [finish(state, plan) for state, plan in zip(edges, plans, strict=True)]


def _play_and_conclude(federation: Federation, trainers: dict[Setup | None, Trainer]) -> Metrics:
    start, played = time.perf_counter(), list[Played]()
    for setup, edges in groupby(federation.edges, lambda edge: edge.setup):
        played += play_edges(list(edges), federation, trainers.get(setup))
    seconds = {"round_seconds": time.perf_counter() - start}
    federation.paths.update(*(trainer.used for trainer in trainers.values()))
    updates = [update for _, trained in played for update in trained]
    return federation.conclude([report for report, _ in played], seconds, updates)
