"""The models that clients would use: their scores, and those of the best round."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fedreplay.data.dataset import Rows, Samples
from fedreplay.federation.client_accuracy import Shares, client_metrics
from fedreplay.federation.monitor import Monitor
from fedreplay.fleet.hardware import Array
from fedreplay.learning.client import Client
from fedreplay.learning.client_scores import ClientScore, client_sums, score_client
from fedreplay.learning.evaluation import Evaluator
from fedreplay.learning.local import Cohort
from fedreplay.learning.weights import Tree, Weights, copied, moved, sha256
from fedreplay.models.snapshot import is_same
from fedreplay.rounds.edge import EdgeState
from fedreplay.rounds.finishing import Metrics
from fedreplay.rounds.planning import cohort_of

# The scores of those participants that answer, in their order, on the splits that are named.
AskForScores = Callable[[Cohort, Sequence[str]], list[ClientScore]]


class OwnModels:
    """A client without a model of its own uses its edge's. If `pooled`, all use the one edge's."""

    def __init__(
        self,
        evaluator: Evaluator,
        monitor: Monitor,
        rows: Mapping[str, list[Rows]],
        ask: AskForScores | None,
        *,
        pooled: bool,
    ) -> None:
        self._evaluator, self._monitor, self.rows, self._ask = evaluator, monitor, rows, ask
        self._pooled = pooled

    def metrics(self, edges: Sequence[EdgeState]) -> Metrics:
        """Over these edges' clients. Validation data is scored only for models of their own."""
        assert edges[0].setup
        has_own_models = edges[0].setup.hooks.has_own_models
        splits = [split for split in self._monitor.splits if has_own_models or split == "test"]
        if not splits:
            return {}
        if has_own_models or self._ask:
            sums = self._sums(edges, splits)
        else:
            sums = {"test": np.concatenate([self._by_share(edge) for edge in edges])}
        if "test" in sums:
            self._keep(edges, sums["test"])
        return client_metrics(sums, self._evaluator.task)

    def validation_metrics(self, edge: EdgeState) -> Metrics:
        return client_metrics(self._sums([edge], ["val"]), self._evaluator.task)

    def personal_digests(self, edges: Sequence[EdgeState]) -> list[str]:
        """Of each client. Those that score themselves sent theirs with their last scores."""
        if self._ask:
            return self._monitor.personal_digests
        return [sha256(c.personal) for e in edges for _, c in _participants(e, _everyone(e))]

    def mark_best(self, edges: Sequence[EdgeState]) -> None:
        self._monitor.best_edges = [(e.weights, _message(e)) for e in edges]
        for edge in edges:
            edge.memories.mark_best()

    def best_cohort(self, edge: EdgeState) -> Cohort:
        """All clients of the edge, as they stood after the best round."""
        weights, message = (moved(t, edge.device) for t in self._monitor.best_edges[edge.index])
        return replace(
            _everyone(edge, self._monitor.best_round),
            weights=weights,
            message=message,
            memories=edge.memories.as_in_best_round(),
        )

    def best(self, edge: EdgeState) -> Iterator[tuple[int, Weights]]:
        """Each client, with the weights by which its best model differs from the monitor's."""
        shared = moved(self._monitor.best, edge.device)
        for number, client in _participants(edge, self.best_cohort(edge)):
            own = client.own_weights()
            yield (
                number,
                {n: t for n, t in own.items() if n not in shared or not is_same(t, shared[n])},
            )

    def score_here(
        self, edge: EdgeState, cohort: Cohort, splits: Sequence[str]
    ) -> dict[int, ClientScore]:
        """By client, for participants whose memory and data this process has."""
        return {
            number: score_client(client, self._evaluator, self._held_out(number, splits))
            for number, client in _participants(edge, cohort)
        }

    def _held_out(self, client: int, splits: Sequence[str]) -> dict[str, tuple[Samples, Rows]]:
        return {split: (self._monitor.splits[split], self.rows[split][client]) for split in splits}

    @cached_property
    def _test_shares(self) -> Shares:
        return Shares(self.rows["test"])

    def _by_share(self, edge: EdgeState) -> Array:
        sums = self._test_shares.sums(self._monitor.score(edge.weights, "test"))
        return sums[self._clients(edge)]

    def _clients(self, edge: EdgeState) -> Array:
        return np.arange(len(self.rows["test"])) if self._pooled else edge.fleet.population.clients

    def _keep(self, edges: Sequence[EdgeState], sums: Array) -> None:
        """Scores come in the clients' order. If one is missing, none can be told whose it is."""
        clients = np.concatenate([self._clients(edge) for edge in edges])
        is_complete = len(clients) == len(sums)
        self._monitor.client_tests = (
            np.column_stack([clients, sums[:, :2]]) if is_complete else np.zeros((0, 3))
        )

    def _sums(self, edges: Sequence[EdgeState], splits: Sequence[str]) -> dict[str, Array]:
        if self._ask:
            scores = [score for edge in edges for score in self._ask(_everyone(edge), splits)]
            self._monitor.personal_digests = [score.personal_sha256 for score in scores]
            sums = [score.sums for score in scores]
        else:
            sums = [
                client_sums(client, self._evaluator, self._held_out(number, splits))
                for edge in edges
                for number, client in _participants(edge, _everyone(edge))
            ]
        return {split: np.reshape([own[split] for own in sums], (-1, 3)) for split in splits}


def _participants(edge: EdgeState, cohort: Cohort) -> Iterator[tuple[int, Client]]:
    """Each with its number across all edges. One at a time, as each holds its memory."""
    assert edge.setup
    for participant in cohort.participants:
        yield participant.client, Client(edge.setup, cohort, participant)


def _message(edge: EdgeState) -> Tree:
    assert edge.setup
    is_needed = "own_weights" in edge.setup.hooks.overridden
    return copied(edge.broadcast(on_copy=True)) if is_needed else {}


def _everyone(edge: EdgeState, round: int | None = None) -> Cohort:
    """All clients of the edge, as they stand after a round: the last one, unless it is named."""
    round = round or max(1, edge.round - 1)
    return replace(
        cohort_of(edge, np.arange(edge.fleet.size)),
        round=round,
        lr=edge.settings.lr_in(round),
        message=_message(edge),
        server_state=sorted(edge.server_state),
    )
