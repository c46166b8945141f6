"""The plain loop's steps as CUDA graphs, for a module that does nothing but compute its scores."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from fedreplay.learning.habits import Habits
from fedreplay.learning.optimizer import Moments
from fedreplay.learning.stacked.graphs import Graphs, has_graphs

Step = Callable[[Tensor, Tensor], Tensor]  # from inputs and targets to losses


class Replayed:
    """What one module keeps from client to client, since its graphs hold the addresses."""

    def __init__(self) -> None:
        self._graphs = Graphs()
        self._addresses: list[int] = []
        self._moments: Moments = {}

    def start(
        self, step_with: Callable[..., Tensor], weights: list[Tensor], moments: Moments, lr: float
    ) -> Step:
        """A new client's step. Its moments and its rate take the place of the last one's."""
        addresses = [tensor.data_ptr() for tensor in weights]
        if addresses != self._addresses or moments.keys() != self._moments.keys():
            self._graphs.forget()
            self._addresses, self._moments = addresses, moments
            self._rate = weights[0].real.new_zeros(())
        kept = [moment.zero_() for own in self._moments.values() for moment in own]
        step = partial(step_with, self._moments, self._rate.fill_(lr))
        return lambda *batch: self._graphs.call(step, None, batch, weights + kept).clone()


def replayed_for(habits: Habits, device: torch.device) -> Replayed | None:
    """Dropout's masks are drawn on the host, which a graph does not repeat."""
    is_steady = not (habits.objection or habits.has_dropout)
    return Replayed() if is_steady and has_graphs(device) else None
