"""The runtime that trains all clients in this process."""

import time

from fedreplay.federation.server import Federation, OnRound
from fedreplay.learning.client import Setup
from fedreplay.learning.local import Update
from fedreplay.learning.trainer import Trainer
from fedreplay.learning.workers import single_threaded
from fedreplay.rounds.edge import EdgeState
from fedreplay.rounds.finishing import Metrics, finish_round
from fedreplay.rounds.planning import plan_round
from fedreplay.rounds.receiving import unpacked
from fedreplay.simulation.memory import check_fit


def simulate(federation: Federation, on_round: OnRound | None = None) -> Metrics:
    """Play the rounds that are left, and return the last one's metrics."""
    settings, metrics = federation.settings, Metrics()
    setups = {edge.setup for edge in federation.edges}
    trainers: dict[Setup | None, Trainer] = {
        setup: Trainer(federation.model, setup, settings.path) for setup in setups if setup
    }
    with single_threaded():
        while not federation.is_over:
            start, reports, updates = time.perf_counter(), [], []
            for edge in federation.edges:
                report, trained = play_round(edge, federation, trainers.get(edge.setup))
                reports.append(report)
                updates += trained
            seconds = {"round_seconds": time.perf_counter() - start}
            federation.paths.update(*(trainer.used for trainer in trainers.values()))
            metrics = federation.conclude(reports, seconds, updates)
            if on_round:
                on_round(federation.rounds_done, metrics)
    return metrics


def play_round(
    state: EdgeState, federation: Federation, trainer: Trainer | None
) -> tuple[Metrics, list[Update]]:
    """The round's metrics, and the updates that are still to be evaluated."""
    if trainer is None:
        return finish_round(state, plan_round(state)), []
    plan = plan_round(state, federation.poll)
    assert plan.cohort
    check_fit(state, plan.cohort, federation, trainer)
    start = time.perf_counter()
    updates = [unpacked(state, sent) for sent in trainer.train(plan.cohort)]
    seconds = {"training_seconds": time.perf_counter() - start}
    metrics = finish_round(state, plan, updates, federation.validate) | seconds
    return metrics, updates if federation.settings.evaluate_clients else []
