"""The server side of a run, whichever runtime trains its clients."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from fedreplay.data.dataset import Dataset, Rows
from fedreplay.data.held_out import held_out
from fedreplay.errors import DivergedError
from fedreplay.federation.monitor import Monitor
from fedreplay.federation.own_models import AskForScores, OwnModels
from fedreplay.fleet.hardware import Array
from fedreplay.learning.client import Setup
from fedreplay.learning.client_scores import polled_losses
from fedreplay.learning.evaluation import Evaluator
from fedreplay.learning.local import Cohort, Update
from fedreplay.learning.weights import Weights, sha256
from fedreplay.learning.workers import Workers
from fedreplay.rounds.edge import EdgeState
from fedreplay.rounds.finishing import Metrics
from fedreplay.settings import Settings

OnRound = Callable[[int, Metrics], None]
# Where an optional part joins the edges: from the round just played, the edges' models, and the
# federation that can score them, to the models with which the edges go on.
Transfer = Callable[[int, list[Weights], "Federation"], list[Weights]]
# Edges work side by side: counts add up, and the clock waits for the slowest. The rest are means.
ACROSS_EDGES: dict[str, Callable[[list[float]], float]] = {
    **dict.fromkeys(("clients_picked", "clients_finished", "misbehaving_picked"), sum),
    "clients_straggling": sum,
    **dict.fromkeys(("tasks_flagged", "tasks_flagged_rightly"), sum),
    **dict.fromkeys(("simulated_joules", "simulated_bytes"), sum),
    "simulated_seconds": max,
}
# Validation losses above which a run has diverged; guessing among 1000 classes has a loss of 7.
# Before the end there is more room, since batch norm's statistics can lag far behind, and catch up.
MAX_FINAL_LOSS, MAX_LOSS = 1e6, 1e12


@dataclass
class Federation:
    settings: Settings
    dataset: Dataset
    model: nn.Module
    first_weights: Weights
    edges: list[EdgeState]
    workers: Workers
    practice: list[Metrics] = field(default_factory=list)  # the selector's, by episode
    transfer: Transfer | None = None
    pooled_from: list[Rows] | None = None  # the clients' rows, where one trains on them all
    paths: set[str] = field(default_factory=set)  # the training paths taken
    ask_for_scores: AskForScores | None = None  # a runtime's, whose clients score themselves
    is_past_target: bool = False  # of `stop_at`
    _unlogged: dict[str, list[float]] = field(default_factory=dict)

    @property
    def rounds_done(self) -> int:
        return self.edges[-1].round - 1

    @property
    def is_over(self) -> bool:
        return self.is_past_target or self.rounds_done >= self.settings.rounds

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.model, self.dataset.task, self.workers)

    @cached_property
    def monitor(self) -> Monitor:
        device = self.workers.device
        return Monitor(self.evaluator, self.dataset, device, tuning=self.settings.tuning)

    @property
    def shards(self) -> Sequence[Rows]:
        """Each client's training rows, whoever trains on them."""
        return self.pooled_from or self.edges[0].shards

    @cached_property
    def own_models(self) -> OwnModels:
        s, is_pooled = self.settings, self.pooled_from is not None
        rows = held_out(self.dataset, self.shards, s.partition, s.seed, self.monitor.splits)
        return OwnModels(self.evaluator, self.monitor, rows, self.ask_for_scores, pooled=is_pooled)

    @property
    def setup(self) -> Setup:
        """The first edge's. All have the same data, and the same hooks are overridden."""
        assert self.edges[0].setup
        return self.edges[0].setup

    def validate(self, edge: EdgeState) -> float:
        """The validation score that would decide the best model."""
        if self.setup.hooks.has_own_models:
            # Clients on other hosts may all fail to answer, or have no validation data.
            metrics = self.own_models.validation_metrics(edge)
            return metrics.get(f"client_val_{self.dataset.task.metric}", np.nan)
        return self.monitor.score(edge.weights).headline

    def poll(self, edge: EdgeState, cohort: Cohort) -> Array:
        assert edge.setup
        return polled_losses(edge.setup, cohort, self.evaluator)

    def validation_loss(self, index: int) -> float:
        """Of that edge's model."""
        return self.monitor.score(self.edges[index].weights).loss

    def training_loss(self, index: int) -> float:
        """Of that edge's model, on the data of all its clients."""
        edge = self.edges[index]
        rows = np.concatenate([edge.shards[client] for client in edge.fleet.population.clients])
        return self.evaluator.score(edge.weights, self.setup.samples, rows).loss

    def conclude(
        self, edges: list[Metrics], overall: Metrics, updates: Sequence[Update]
    ) -> Metrics:
        """After all edges finished a round: transfer, evaluate, and return the metrics due."""
        s, round = self.settings, self.rounds_done
        values = defaultdict(list)
        for metrics in edges:
            for name, value in metrics.items():
                values[name].append(value)
        merged = {name: ACROSS_EDGES.get(name, _mean)(each) for name, each in values.items()}
        if self.transfer:
            merged |= self._exchange_models(self.transfer)
        for name, value in (merged | overall).items():
            self._unlogged.setdefault(name, []).append(value)

        evaluating = s.train and (round % s.eval_every == 0 or round == s.rounds)
        due: Metrics = {}
        if evaluating or round % s.log_every == 0 or round == s.rounds:
            due = {name: float(_mean(each)) for name, each in self._unlogged.items()}
            self._unlogged = {}
        if evaluating:
            due |= self._evaluate(updates)
            self.is_past_target = self._has_reached_target(due)
        if self.is_over:
            due["fairness"] = _mean([jain_index(edge.picks) for edge in self.edges])
        if s.train:
            self.monitor.forget()
            for edge in self.edges:
                edge.memories.tidy()
        return due

    def _has_reached_target(self, metrics: Metrics) -> bool:
        """By the metric that runs are compared by, or while tuning by its twin on validation."""
        s, task = self.settings, self.dataset.task
        test, val = ("client", "client_val") if self.setup.hooks.has_own_models else ("test", "val")
        reached = metrics.get(f"{val if s.tuning else test}_{task.metric}", np.nan)
        return s.stop_at is not None and task.goodness(reached) >= task.goodness(s.stop_at)

    def _exchange_models(self, transfer: Transfer) -> Metrics:
        start = time.perf_counter()
        models = transfer(self.rounds_done, [edge.weights for edge in self.edges], self)
        for edge, weights in zip(self.edges, models, strict=True):
            edge.weights = weights
        return {"transfer_seconds": time.perf_counter() - start}

    def _evaluate(self, updates: Sequence[Update]) -> Metrics:
        s, round = self.settings, self.rounds_done
        hooks, models = self.setup.hooks, [edge.weights for edge in self.edges]
        is_whole = not hooks.first_personal  # or else there is no global model to score
        metrics = self.monitor.edges(models) if is_whole else {}
        metrics |= self.own_models.metrics(self.edges)
        for name in ("val_loss", "client_val_loss"):
            if not metrics.get(name, 0) <= (MAX_FINAL_LOSS if round == s.rounds else MAX_LOSS):
                raise DivergedError(round, f"the validation loss is {metrics[name]:.3g}")
        self._keep_if_best(metrics, models, is_whole=is_whole)
        if s.evaluate_clients:
            inspect = round <= (s.inspect_round or s.rounds)
            trained = {update.client: update.weights for update in updates}
            metrics |= self.monitor.clients(trained, inspect=inspect)
        return metrics

    def _keep_if_best(self, metrics: Metrics, models: list[Weights], *, is_whole: bool) -> None:
        monitor, round = self.monitor, self.rounds_done
        leader = monitor.leader(models) if is_whole else models[0]
        if not self.setup.hooks.has_own_models:
            monitor.keep_if_best(round, monitor.score(leader).headline, leader, is_whole)
            return
        headline = metrics.get(f"client_val_{self.dataset.task.metric}")
        if headline is not None and monitor.keep_if_best(round, headline, leader, is_whole):
            self.own_models.mark_best(self.edges)

    def final_weights(self) -> Weights:
        if len(self.edges) == 1:
            return self.edges[0].weights
        return {f"edge_{e.index}.{name}": w for e in self.edges for name, w in e.weights.items()}

    def weights_sha256(self) -> str:
        """Of the final weights, with the clients' personal ones by their own digests."""
        shared = sha256(self.final_weights())
        if not (self.settings.train and self.setup.hooks.first_personal):
            return shared
        digests = [shared, *self.own_models.personal_digests(self.edges)]
        return hashlib.sha256(" ".join(digests).encode()).hexdigest()

    def state_dict(self) -> dict[str, Any]:
        return {
            "edges": [edge.state_dict() for edge in self.edges],
            "monitor": self.monitor.state_dict(),
            "paths": self.paths,
            "unlogged": self._unlogged,
            "is_past_target": self.is_past_target,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for edge, saved in zip(self.edges, state["edges"], strict=True):
            edge.load_state_dict(saved)
        self.monitor.load_state_dict(state["monitor"])
        self.paths, self._unlogged = state["paths"], state["unlogged"]
        self.is_past_target = state.get("is_past_target", False)  # format 1 had no targets


def jain_index(picks: Array) -> float:
    """1 if all clients were picked equally often, down to 1 / n if only one ever was."""
    return float(picks.sum() ** 2 / max(1, len(picks) * np.square(picks).sum()))


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)
