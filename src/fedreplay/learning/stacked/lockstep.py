"""Training a tile: every lane takes its step at the same time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from fedreplay.learning.client import Client, Setup
from fedreplay.learning.local import Cohort, LocalTraining, Update, arithmetic
from fedreplay.learning.optimizer import first_moments, optimizer_step
from fedreplay.learning.stacked.graphs import Graphs
from fedreplay.learning.stacked.layers import Step, empty_stack
from fedreplay.learning.stacked.lifting import Lifted, Stacks
from fedreplay.learning.stacked.stack import Stack
from fedreplay.learning.stacked.tiles import Tile
from fedreplay.learning.weights import Tree, Weights


@dataclass(frozen=True)
class Lanes:
    """Views of some neighbouring lanes."""

    weights: Weights
    parameters: Tree
    moments: dict[str, list[Tensor]]


class Lockstep:
    """One worker's stacked weights. They stay in place between rounds, as CUDA graphs need."""

    def __init__(
        self,
        setup: Setup,
        stack: Stack,
        evaluation: Stack | None,
        real: LocalTraining | None = None,
    ) -> None:
        """Where `setup` is a check's stand-in, the `real` settings decide how steps are taken."""
        self._setup, self._stack, self._stacks = setup, stack, Stacks(stack, evaluation)
        self._has_own_loss = "loss" in setup.hooks.overridden
        self._adjusts = bool(setup.hooks.gradients_hook or setup.training.clip_norm)
        self._capacity, self._lr = 0, 0.0
        self._graphs: Graphs | None = None

    def train(self, tile: Tile, cohort: Cohort, clients: Sequence[Client]) -> list[Update]:
        """`clients` are the tile's, in its order. The updates have all weights, unpacked."""
        setup = self._setup
        self._start(tile.lanes, cohort, clients)
        like = self._weights[self._stack.trained[0]]
        lifts = self._has_own_loss or self._adjusts
        self._lifted = Lifted(setup, cohort, clients, like) if lifts else None
        losses = like.new_zeros(tile.rows.shape)
        steps = tile.steps(self._stack.dropouts, like)
        for index, (counts, inputs) in enumerate(zip(tile.counts.tolist(), steps, strict=True)):
            setup.workers.check()
            for lanes in self._side_by_side(counts):
                width = tile.rows.shape[2] if self._graphs else max(counts[lanes])
                ragged = self._stack.mixes_samples and min(counts[lanes]) < max(2, width)
                is_whole = (lanes.stop - lanes.start, width) == tile.rows.shape[1:]
                own = inputs if is_whole else [tensor[lanes, :width] for tensor in inputs]
                step = partial(self._step, lanes, index)
                losses[index, lanes, :width] = (
                    self._graphs.call(step, ragged, own) if self._graphs else step(ragged, *own)
                )
        if self._lifted:
            self._lifted.check_unchanged()
            self._lifted = None
        layout = torch.contiguous_format
        copies = [
            t[: tile.lanes].clone(memory_format=layout).unbind() for t in self._weights.values()
        ]
        trained = [dict(zip(self._weights, ts, strict=True)) for ts in zip(*copies, strict=True)]
        met = losses.cpu().numpy()
        return [
            client.update(trained[seat[0]], met[:, *seat][tile.real[:, *seat]])
            for client, seat in zip(clients, tile.seats, strict=True)
        ]

    def _side_by_side(self, counts: list[int]) -> Iterator[slice]:
        """The lanes that step together. A user's loss may mix samples, so it gets no padding."""
        start = 0
        for count, alike in groupby(counts, None if self._has_own_loss else bool):
            stop = start + len(list(alike))
            if count:
                yield slice(start, stop)
            start = stop

    def _start(self, count: int, cohort: Cohort, clients: Sequence[Client]) -> None:
        if count > self._capacity:
            self._allocate(count, clients[0].starting_weights())
        if cohort.lr != self._lr:
            self._lr, self._graphs = cohort.lr, self._new_graphs()
        lanes = self._lanes(slice(0, count))
        with torch.no_grad():
            if targets := [lanes.weights[name] for name in cohort.weights]:
                pairs = zip(cohort.weights.values(), targets, strict=True)
                torch._foreach_copy_(targets, [shared.expand_as(own) for shared, own in pairs])
            for name in self._setup.hooks.first_personal:
                lanes.weights[name].copy_(torch.stack([c.personal[name] for c in clients]))
            if moments := [moment for own in lanes.moments.values() for moment in own]:
                torch._foreach_zero_(moments)

    def _new_graphs(self) -> Graphs | None:
        """A graph keeps the numbers that it was captured with: the rate, Adam's count, a hook's."""
        setup = self._setup
        is_steady = setup.training.optimizer == "sgd" and not (self._has_own_loss or self._adjusts)
        return Graphs() if setup.workers.device.type == "cuda" and is_steady else None

    def _allocate(self, count: int, weights: Weights) -> None:
        self._capacity = count
        self._weights = {name: empty_stack(tensor, count) for name, tensor in weights.items()}
        self._moments = {
            name: first_moments(self._weights[name], self._setup.training)
            for name in self._stack.trained
        }
        self._views: dict[tuple[int, int], Lanes] = {}
        self._graphs = self._new_graphs()

    def _lanes(self, lanes: slice) -> Lanes:
        key = (lanes.start, lanes.stop)
        if key not in self._views:
            weights = {name: tensor[lanes].detach() for name, tensor in self._weights.items()}
            parameters = {name: weights[name].requires_grad_() for name in self._stack.trained}
            moments = {name: [m[lanes] for m in own] for name, own in self._moments.items()}
            self._views[key] = Lanes(weights, parameters, moments)
        return self._views[key]

    def _step(
        self,
        lanes: slice,
        steps_taken: int,
        ragged: bool,
        rows: Tensor,
        labels: Tensor,
        draws: Tensor,
        shares: Tensor,
        *masks: Tensor,
    ) -> Tensor:
        own, training, lifted = self._lanes(lanes), self._setup.training, self._lifted
        x = self._setup.inputs(rows.flatten(), shares.dtype, draws)
        x = torch.unflatten(x, 0, rows.shape)
        step = Step(own.weights, masks, shares > 0 if ragged else None)
        if lifted and self._has_own_loss:
            losses = lifted.losses(lanes, x, labels, step, self._stacks).flatten().to(shares.dtype)
        else:
            with arithmetic(training.precision, x.device):
                scores = self._stack(x, step)
            outputs = scores.flatten(0, 1).to(shares.dtype)
            losses = self._setup.task.losses(outputs, labels.flatten(0, 1))
        total = losses.dot(shares.flatten())
        found = torch.autograd.grad(total, list(own.parameters.values()), allow_unused=True)
        gradients = {n: g for n, g in zip(own.parameters, found, strict=True) if g is not None}
        if lifted and self._adjusts:
            gradients = lifted.gradients(lanes, own.parameters, gradients)
        counts = dict.fromkeys(gradients, steps_taken)
        optimizer_step(own.parameters, gradients, own.moments, counts, self._lr, training)
        return losses.detach().view(rows.shape)
