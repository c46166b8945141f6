"""A run's evaluations: its curves, its best model and its confusion counts."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedreplay.data.dataset import Dataset
from fedreplay.fleet.hardware import Array
from fedreplay.learning.evaluation import Evaluator, Score
from fedreplay.learning.weights import Tree, Weights
from fedreplay.rounds.finishing import Metrics


class Monitor:
    """The best model is chosen on validation data. While tuning, the test set is never read."""

    def __init__(
        self, evaluator: Evaluator, dataset: Dataset, device: Any, *, tuning: bool
    ) -> None:
        self._evaluator, self._task = evaluator, dataset.task
        self.splits = {"val": dataset.validation.to(device)}
        if not tuning:
            self.splits["test"] = dataset.test.to(device)
        self._scores: dict[tuple[int, str], tuple[Weights, Score]] = {}
        self.best: Weights = {}
        self.best_goodness, self.best_round = -math.inf, 0
        self.confusions: dict[str, Array] = {}
        # Where clients have models of their own: each edge's weights and message in the best round.
        self.best_edges: list[tuple[Weights, Tree]] = []
        self.personal_digests: list[str] = []  # of each agent, as it last scored itself
        # The last evaluation's [client of an edge, (its number, test samples, summed measures)].
        self.client_tests: Array = np.zeros((0, 3))

    def score(self, weights: Weights, split: str = "val") -> Score:
        """Edges that hold the same model share one evaluation."""
        key = (id(weights), split)
        if key not in self._scores:
            self._scores[key] = (weights, self._evaluator.score(weights, self.splits[split]))
        return self._scores[key][1]

    def forget(self) -> None:
        self._scores.clear()

    def edges(self, models: list[Weights]) -> Metrics:
        metrics: Metrics = {}
        for split in self.splits:
            scores = [self.score(weights, split) for weights in models]
            headline = float(np.mean([score.headline for score in scores]))
            metrics[f"{split}_{self._task.metric}"] = headline
            metrics[f"{split}_loss"] = float(np.mean([score.loss for score in scores]))
        if len(models) > 1:
            metrics |= self._each(
                {f"edge_{index}": weights for index, weights in enumerate(models)}
            )
        self._count("final", models)
        return metrics

    def leader(self, models: list[Weights]) -> Weights:
        return max(models, key=lambda weights: self._task.goodness(self.score(weights).headline))

    def keep_if_best(self, round: int, headline: float, weights: Weights, is_whole: bool) -> bool:
        goodness = self._task.goodness(headline)
        if goodness <= self.best_goodness:
            return False
        self.best, self.best_goodness, self.best_round = weights, goodness, round
        if is_whole:
            self._count("best", [weights])
        return True

    def clients(self, models: Mapping[int, Weights], *, inspect: bool) -> Metrics:
        if inspect and models:
            self._count("client", [models[min(models)]])
        return self._each({f"client_{client}": weights for client, weights in models.items()})

    def _each(self, models: dict[str, Weights]) -> Metrics:
        return {
            f"{split}_{self._task.metric}/{name}": self.score(weights, split).headline
            for name, weights in models.items()
            for split in self.splits
        }

    def _count(self, name: str, models: list[Weights]) -> None:
        scores = [self.score(weights, "test") for weights in models if "test" in self.splits]
        if counts := [score.confusion for score in scores if score.confusion is not None]:
            self.confusions[name] = np.sum(counts, axis=0)

    def state_dict(self) -> dict[str, Any]:
        names = (
            "best",
            "best_goodness",
            "best_round",
            "confusions",
            "best_edges",
            "personal_digests",
            "client_tests",
        )
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
