"""SCAFFOLD whose server weights the clients' controls by their size, as FLamby's does."""

from collections.abc import Sequence
from dataclasses import replace

from fedreplay.algorithms import Scaffold
from fedreplay.learning.local import Update
from fedreplay.learning.weights import Tree


class WeightedScaffold(Scaffold):
    """For rounds in which every client trains."""

    def aggregate(self, weights: Tree, updates: Sequence[Update]) -> Tree:
        mean_size = sum(update.samples for update in updates) / len(updates)
        scaled = [
            replace(u, extras={n: change * u.samples / mean_size for n, change in u.extras.items()})
            for u in updates
        ]
        return super().aggregate(weights, scaled)
