"""A few steps on a fast path, beside the same steps of the user's own module and hooks."""

import math
import sys
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from fedreplay.learning.aggregation import weighted_mean
from fedreplay.learning.client import Client, Setup
from fedreplay.learning.local import Cohort, Participant, Update
from fedreplay.learning.memories import Memories
from fedreplay.learning.replicas import own_module
from fedreplay.learning.stacked.compiled import train_compiled
from fedreplay.learning.stacked.graphs import EAGER_CALLS
from fedreplay.learning.stacked.lockstep import Lockstep
from fedreplay.learning.stacked.stack import Stack
from fedreplay.learning.stacked.tiles import Tile
from fedreplay.learning.weights import Tree, moved
from fedreplay.learning.workers import single_threaded
from fedreplay.models.probing import distance, shaken
from fedreplay.models.snapshot import in_float64
from fedreplay.randomness import generator

BATCH_SIZE, LR = 4, 0.003
LOSS = "the loss"
CLIENT_SIZES = {"fused": (5, 3), "lockstep": (9, 7), "pooled": (3, 2), "compiled": (9, 7)}
# Shares of a loss, or of how far a tensor moved.
CLOSE, ROUGHLY, BFLOAT16_LOSS = 2e-3, 0.5, 0.1


@dataclass(frozen=True)
class Comparison:
    model: nn.Module
    stack: Stack
    evaluation: Stack | None
    setup: Setup

    def difference(self, path: str) -> str | None:
        (found,) = self.setup.workers.map(self._what_differs, [path])
        return found and f"the {path} path differs from the model's own steps in {found}"

    def _what_differs(self, path: str) -> str | None:
        with single_threaded():
            gaps = self._gaps(path, "float32")
            found = _beyond(CLOSE, gaps)
            if found and not _beyond(ROUGHLY, gaps):
                # Rounding can tip a ReLU or a maximum, and so move a gradient by several percent.
                # In float64 it does not, and a fault still shows.
                with in_float64(self.model):
                    found = _beyond(CLOSE, self._gaps(path, "float32"))
            if not found and self.setup.training.precision == "bfloat16":
                found = _beyond(BFLOAT16_LOSS, {LOSS: self._gaps(path, "bfloat16")[LOSS]})
        return found

    def _gaps(self, path: str, precision: str) -> dict[str, float]:
        """How far apart the loss and each tensor end, for the client on which that is most."""
        # Adam would magnify rounding, and all paths share the optimizer's code anyway.
        training = replace(
            self.setup.training, batch_size=BATCH_SIZE, optimizer="sgd", precision=precision
        )
        setup, cohort = replace(self.setup, training=training), self._cohort(path)
        own = [self._plain(Client(setup, cohort, each)) for each in cohort.participants]
        fast = self._fast(path, setup, cohort)
        losses = [
            abs(a.loss - b.loss) / (abs(a.loss) + 0.1) for a, b in zip(own, fast, strict=True)
        ]
        starts = [Client(setup, cohort, each).starting_weights() for each in cohort.participants]
        ends = [(a.weights, b.weights) for a, b in zip(own, fast, strict=True)]
        if path == "pooled":
            ends = [(weighted_mean(own), weighted_mean(fast))]
        gaps = {LOSS: losses} | {
            name: [_gap(s[name], a[name], b[name]) for s, (a, b) in zip(starts, ends, strict=False)]
            for name in starts[0]
        }
        return {name: float(np.max(values)) for name, values in gaps.items()}

    def _cohort(self, path: str) -> Cohort:
        """Two unlike clients. Nothing here depends on the round that the run is in."""
        rng, hooks = generator(0, "comparison"), self.setup.hooks
        participants = []
        for id, size in enumerate(CLIENT_SIZES[path]):
            rows, steps = rng.integers(len(self.setup.samples), size=size), -(-size // BATCH_SIZE)
            participants.append(Participant(id, id, rows, steps, flips_labels=id > 0))
        weights = moved(shaken(self.model), self.setup.workers.device)
        like, memories = weights[self.stack.trained[0]], Memories(room=sys.maxsize)
        personal = {name: weights[name] for name in hooks.first_personal}
        for participant in participants if hooks.on_client else ():
            trees = {"memory": hooks.first_memory, "personal": personal}
            memories.propose(
                participant.id, 0, {k: _varied(t, rng, like) for k, t in trees.items()}
            )
            memories.accept(participant.id, 0)
        message = _varied(hooks.first_message, rng, like)
        return Cohort(1, LR, hooks.shared(weights), participants, message, memories)

    def _plain(self, client: Client) -> Update:
        with own_module(self.model, self.setup.workers.device, bool(self.stack.dropouts)) as own:
            return client.train_plainly(own)

    def _fast(self, path: str, setup: Setup, cohort: Cohort) -> list[Update]:
        device, everyone = setup.workers.device, cohort.participants
        if path == "compiled":
            return [update for _, update in train_compiled(self.stack, setup, cohort, everyone)]
        groups = [[each] for each in everyone] if path == "fused" else [everyone]
        lockstep = Lockstep(setup, self.stack, self.evaluation, real=self.setup.training)
        for _ in range(EAGER_CALLS + 1 if device.type == "cuda" else 1):  # until graphs replay
            updates = []
            for group in groups:
                tile = Tile(group, cohort.round, setup, pooled=path == "pooled")
                updates += lockstep.train(tile, cohort, [Client(setup, cohort, p) for p in group])
        return updates


def _varied(tree: Tree, rng: np.random.Generator, like: Tensor) -> Tree:
    """Each tensor's numbers are moved a little, since zeros and equal values hide faults."""
    return {
        name: (tensor + 0.002 * rng.random()).to(like) if tensor.is_floating_point() else tensor
        for name, tensor in moved(tree, like.device).items()
    }


def _gap(start: Tensor, own: Tensor, fast: Tensor) -> float:
    """Their distance beyond the last bits, as a share of how far the model's own tensor moved."""
    apart, moved_by = distance(own, fast), distance(own, start)
    last_bits = 0.0
    if own.is_floating_point():
        # A bias before batch norm moves by magnified rounding alone. float64 has room for that.
        last_bits = max(4 * torch.finfo(own.dtype).eps, 1e-12) * float(own.norm())
    if apart <= last_bits:
        return 0
    return (apart - last_bits) / moved_by if moved_by else math.inf


def _beyond(tolerance: float, gaps: dict[str, float]) -> str | None:
    return next((name for name, gap in gaps.items() if not gap <= tolerance), None)
