"""Training a tile: every lane takes its step at the same time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby

import torch
from torch import Tensor

from fedreplay.learning.client import Client, Setup
from fedreplay.learning.local import Cohort, LocalTraining, Update, arithmetic
from fedreplay.learning.optimizer import Moments, Rate, first_moments, optimizer_step
from fedreplay.learning.stacked.affine import correction_of
from fedreplay.learning.stacked.dense_chain import may_train_chains
from fedreplay.learning.stacked.graphs import Graphs, has_graphs
from fedreplay.learning.stacked.head import Head, gradients_of, split_of
from fedreplay.learning.stacked.layers import Step, empty_stack
from fedreplay.learning.stacked.lifting import Lifted, Stacks
from fedreplay.learning.stacked.stack import Stack
from fedreplay.learning.stacked.tiles import Tile
from fedreplay.learning.weights import Tree, Weights

HOOKED_GRAPH_STEPS = 16  # of a tile, to pay for graphs that serve no other


@dataclass(frozen=True)
class Lanes:
    """Views of some neighbouring lanes."""

    weights: Weights
    parameters: Tree
    moments: Moments

    @property
    def state(self) -> list[Tensor]:
        return [*self.weights.values(), *chain.from_iterable(self.moments.values())]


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
        self._may_split = may_train_chains(setup, real or setup.training)
        self._capacity = 0
        self._lr: Rate = 0.0
        self._weights: Weights = {}
        self._graphs = Graphs() if has_graphs(setup.workers.device) else None

    def train(self, tile: Tile, cohort: Cohort, clients: Sequence[Client]) -> list[Update]:
        """`clients` are the tile's, in its order. The updates have all weights, unpacked."""
        setup = self._setup
        by_lane = {lane: client for (lane, _), client in zip(tile.seats, clients, strict=True)}
        leaders = [by_lane[lane] for lane in range(tile.lanes)]
        starts = [client.starting_weights() for client in leaders]
        self._head = self._new_head(leaders, tile.rows.shape[2])
        self._start(starts, cohort.lr)
        like = starts[0][self._stack.trained[0]]
        lifts = (self._has_own_loss or self._adjusts) and not self._head
        self._lifted = Lifted(setup, cohort, clients, like) if lifts else None
        losses = like.new_zeros(tile.rows.shape)
        steps = tile.steps(self._stack.dropouts, like)
        graphs = self._graphs_for(tile)
        pads = graphs is not None and not self._has_own_loss  # few shapes make few graphs
        for index, (counts, inputs) in enumerate(zip(tile.counts.tolist(), steps, strict=True)):
            setup.workers.check()
            for lanes in self._side_by_side(counts):
                width = tile.rows.shape[2] if pads else max(counts[lanes])
                ragged = self._stack.mixes_samples and min(counts[lanes]) < max(2, width)
                is_whole = (lanes.stop - lanes.start, width) == tile.rows.shape[1:]
                own = inputs if is_whole else [tensor[lanes, :width] for tensor in inputs]
                step = partial(self._step, lanes, ragged)
                losses[index, lanes, :width] = (
                    graphs.call(step, (lanes.start, ragged), own, self._lanes(lanes).state)
                    if graphs
                    else step(*own)
                )
        if self._lifted:
            self._lifted.check_unchanged()
            self._lifted = None
        trained, met = self._trained(starts, pooled=tile.pooled), losses.cpu().numpy()
        self._head = None
        return [
            client.update(trained[seat[0]], met[:, *seat][tile.real[:, *seat]])
            for client, seat in zip(clients, tile.seats, strict=True)
        ]

    def _graphs_for(self, tile: Tile) -> Graphs | None:
        """A hook's graph holds the numbers and tensors of one tile's clients."""
        if self._graphs and self._setup.hooks.in_steps:
            self._graphs.forget()
            return self._graphs if len(tile.counts) >= HOOKED_GRAPH_STEPS else None
        return self._graphs

    def _side_by_side(self, counts: list[int]) -> Iterator[slice]:
        """The lanes that step together. A user's loss may mix samples, so it gets no padding."""
        start = 0
        for count, alike in groupby(counts, None if self._has_own_loss else bool):
            stop = start + len(list(alike))
            if count:
                yield slice(start, stop)
            start = stop

    def _new_head(self, clients: Sequence[Client], width: int) -> Head | None:
        setup, like = self._setup, clients[0].starting_weights()
        split = split_of(self._stack, setup, like) if self._may_split else None
        if split is None:
            return None
        try:
            corrections = [correction_of(setup.hooks, client) for client in clients]
        except Exception:  # noqa: BLE001 (a hook that is not affine is lifted)
            return None
        return Head(split, setup, clients, corrections, width)

    def _start(self, starts: Sequence[Weights], lr: float) -> None:
        in_head = self._head.names if self._head else ()
        own = {name: tensor for name, tensor in starts[0].items() if name not in in_head}
        if len(starts) > self._capacity or own.keys() != self._weights.keys():
            self._allocate(len(starts), own)
        self._lr = self._lr.fill_(lr) if isinstance(self._lr, Tensor) else lr
        lanes = self._lanes(slice(0, len(starts)))
        with torch.no_grad():
            for name, tensor in lanes.weights.items():
                sources = [start[name] for start in starts]
                is_shared = all(source is own[name] for source in sources)
                tensor.copy_(own[name] if is_shared else torch.stack(sources))
            if moments := [moment for each in lanes.moments.values() for moment in each]:
                torch._foreach_zero_(moments)

    def _trained(self, starts: Sequence[Weights], *, pooled: bool) -> list[Weights]:
        """Pooled updates are only read, so they share what cannot change. None must compare it."""
        layout, count = torch.contiguous_format, len(starts)
        copies = {
            name: tensor[:count].clone(memory_format=layout).unbind()
            for name, tensor in self._weights.items()
            if name in self._stack.changing or not pooled
        }
        return [
            start
            | {name: tensors[lane] for name, tensors in copies.items()}
            | (self._head.chain.weights(lane) if self._head else {})
            for lane, start in enumerate(starts)
        ]

    def _allocate(self, count: int, weights: Weights) -> None:
        self._capacity = count
        self._weights = {name: empty_stack(tensor, count) for name, tensor in weights.items()}
        self._moments = {
            name: first_moments(self._weights[name], self._setup.training, count)
            for name in self._stack.trained
            if name in weights
        }
        self._views: dict[tuple[int, int], Lanes] = {}
        if self._graphs:
            self._graphs.forget()
            self._lr = weights[self._stack.trained[0]].real.new_zeros(())

    def _lanes(self, lanes: slice) -> Lanes:
        key = (lanes.start, lanes.stop)
        if key not in self._views:
            weights = {name: tensor[lanes].detach() for name, tensor in self._weights.items()}
            parameters = {name: weights[name].requires_grad_() for name in self._moments}
            moments = {name: [m[lanes] for m in own] for name, own in self._moments.items()}
            self._views[key] = Lanes(weights, parameters, moments)
        return self._views[key]

    def _step(
        self,
        lanes: slice,
        ragged: bool,
        rows: Tensor,
        labels: Tensor,
        draws: Tensor,
        shares: Tensor,
        *masks: Tensor,
    ) -> Tensor:
        own, training = self._lanes(lanes), self._setup.training
        x = self._setup.inputs(rows.flatten(), shares.dtype, draws)
        x = torch.unflatten(x, 0, rows.shape)
        step = Step(own.weights, masks, shares > 0 if ragged else None)
        differentiate = self._head.step if self._head else self._differentiate
        losses, gradients = differentiate(lanes, x, labels, shares, step, own.parameters)
        optimizer_step(own.parameters, gradients, own.moments, self._lr, training)
        return losses.view(rows.shape)

    def _differentiate(
        self, lanes: slice, x: Tensor, labels: Tensor, shares: Tensor, step: Step, parameters: Tree
    ) -> tuple[Tensor, Tree]:
        """The losses, and what the optimizer gets."""
        lifted = self._lifted
        if lifted and self._has_own_loss:
            losses = lifted.losses(lanes, x, labels, step, self._stacks).flatten().to(shares.dtype)
        else:
            with arithmetic(self._setup.training.precision, x.device):
                scores = self._stack(x, step)
            outputs = scores.flatten(0, 1).to(shares.dtype)
            losses = self._setup.task.losses(outputs, labels.flatten(0, 1))
        gradients = gradients_of(losses, parameters, shares)
        if lifted and self._adjusts:
            gradients = lifted.gradients(lanes, parameters, gradients)
        return losses.detach(), gradients
