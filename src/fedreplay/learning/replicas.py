"""The modules that the plain loop runs: a copy for each worker, or else the user's own."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from fedreplay.data.task import Task
from fedreplay.learning.habits import Habits
from fedreplay.learning.replayed import Replayed, replayed_for
from fedreplay.learning.workers import Spares, single_threaded
from fedreplay.models.probing import Mode, made_up_inputs, measure, try_out
from fedreplay.models.snapshot import Snapshot, borrowed
from fedreplay.randomness import seeded_globals, watched_globals

# FLOPs a weight and sample, below which channels-last spends its gain reordering weights.
REUSE = 20


@dataclass(frozen=True)
class Replica:
    model: nn.Module
    first_state: Snapshot
    has_dropout: bool
    channels_last: bool = False
    replayed: Replayed | None = None

    def arrange(self, x: Tensor) -> Tensor:
        # Unlike `contiguous`, `to` sets the strides that torch looks at even for one channel.
        return x.to(memory_format=torch.channels_last) if self.channels_last else x


# Lends a replica, and seeds whatever it draws from.
Lender = Callable[[np.random.Generator], AbstractContextManager[Replica]]


@contextmanager
def own_module(model: nn.Module, device: torch.device, has_dropout: bool) -> Iterator[Replica]:
    with borrowed(model) as snapshot:
        model.to(device)
        yield Replica(model, snapshot, has_dropout)


class Replicas:
    """Each is lent as the model was made, so nothing passes from one client to the next."""

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        device: torch.device,
        mode: Mode,
        habits: Habits,
    ) -> None:
        self._model, self._task, self._device, self._mode = model, task, device, mode
        self._habits = habits
        self._copies = Spares(lambda: self._copy(self._channels_last))

    def run[Result](
        self, work: Callable[[Lender, bool], Result], may_overlap: bool = True
    ) -> Result:
        """`work(lend, together)`: together if threads share neither a module nor a generator."""
        habits, drawn = self._habits, self._habits.drawn
        if habits.copyable:
            with self._copies.lend():  # the first is made in this thread, as that takes a trial
                pass
        if may_overlap and self.may_overlap:
            with watched_globals(self._device) as drawn:
                result = work(self.lend_unseeded, True)
            if not drawn:  # some batches may draw, though the trial's did not
                return result
        return work(partial(self._lend, drawn=drawn, seeds_globals=True), False)

    @property
    def may_overlap(self) -> bool:
        return self._habits.copyable and not self._habits.drawn

    def lend_unseeded(self, rng: np.random.Generator) -> AbstractContextManager[Replica]:
        """For a caller that watches the global generators."""
        return self._lend(rng, drawn=[], seeds_globals=False)

    @contextmanager
    def _lend(
        self, rng: np.random.Generator, drawn: list[str], seeds_globals: bool
    ) -> Iterator[Replica]:
        habits, device = self._habits, self._device
        with ExitStack() as contexts:
            if seeds_globals:
                contexts.enter_context(seeded_globals(rng, device))
            if habits.keeps_state or set(drawn) - {"torch"}:
                contexts.enter_context(single_threaded())  # the same bits for any `workers`
            replica = contexts.enter_context(
                self._lent_copy()
                if habits.copyable
                else own_module(self._model, device, habits.has_dropout)
            )
            replica.first_state.reseed(rng)
            yield replica

    @contextmanager
    def _lent_copy(self) -> Iterator[Replica]:
        with self._copies.lend() as replica:
            try:
                yield replica
            finally:
                replica.first_state.restore()

    def _copy(self, channels_last: bool) -> Replica:
        model = copy.deepcopy(self._model)
        model.to(self._device)
        if channels_last:
            model.to(memory_format=torch.channels_last)
        loaded = model.state_dict(keep_vars=True).values()
        state, replayed = Snapshot(model, loaded), replayed_for(self._habits, self._device)
        return Replica(model, state, self._habits.has_dropout, channels_last, replayed)

    @cached_property
    def _channels_last(self) -> bool:
        if self._device.type != "cpu" or len(self._task.input_shape) != 3:
            return False
        weights = sum(parameter.numel() for parameter in self._model.parameters())
        if measure(self._model, self._task).flops / weights <= REUSE:
            return False
        replica = self._copy(channels_last=True)
        x = replica.arrange(made_up_inputs(replica.model, self._task))
        try:
            try_out(replica.model, x, self._mode)
        except RuntimeError:  # `view` refuses channels-last tensors
            return False
        return True
