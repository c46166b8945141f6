"""The nodes of a stacked graph. Each value is the model's own tensor, behind an axis of clients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fedreplay.learning.composites import attend
from fedreplay.learning.stacked.layers import Layer, Step
from fedreplay.learning.stacked.recording import PerSample, Value, leaves, mapped
from fedreplay.learning.stacked.vmap import vmapped

Operation = Callable[[Sequence[Tensor], Step], Sequence[Tensor]]


@dataclass(frozen=True)
class Chain:
    """Layers, of which each takes the result of the one before."""

    layers: list[Layer]


@dataclass(frozen=True)
class Node:
    operation: Chain | Operation
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Weight:
    name: str

    def __call__(self, inputs: Sequence[Tensor], step: Step) -> Sequence[Tensor]:
        return (step.weights[self.name],)


@dataclass(frozen=True)
class Join:
    """A function of values of one shape, number by number, such as a residual connection's sum."""

    function: Callable[..., Tensor]

    def __call__(self, inputs: Sequence[Tensor], step: Step) -> Sequence[Tensor]:
        return (self.function(*inputs),)


@dataclass(frozen=True)
class Embedding:
    """It takes tokens and a table. Under `vmap`, only one client's padding would stay untrained."""

    padding: int | None

    def __call__(self, inputs: Sequence[Tensor], step: Step) -> Sequence[Tensor]:
        tokens, tables = inputs
        lanes = torch.arange(len(tables), device=tokens.device).view(-1, *[1] * (tokens.dim() - 1))
        found = F.embedding(tokens * len(tables) + lanes, tables.transpose(0, 1).flatten(0, 1))
        if self.padding is None:
            return (found,)
        is_padding = (tokens == self.padding % tables.shape[1]).unsqueeze(-1)
        return (torch.where(is_padding, found.detach(), found),)


@dataclass(frozen=True)
class Attention:
    """For all clients' samples at once. It takes queries, keys, values and any mask."""

    is_causal: bool
    scale: float | None

    def __call__(self, inputs: Sequence[Tensor], step: Step) -> Sequence[Tensor]:
        batch = inputs[0].shape[:2]
        rows = [
            (x if x.shape[:2] == batch else x.expand(*batch, -1, -1, -1)).flatten(0, 1)
            for x in inputs
        ]
        mixed = attend(*rows, is_causal=self.is_causal, scale=self.scale)
        return (mixed.unflatten(0, batch),)


@dataclass(frozen=True)
class Call:
    """Any other call, under `vmap`. Its first input is the model's, which tells the batch size."""

    function: Callable[..., Any]
    args: tuple[Any, ...]  # a `Value` counts among the inputs
    kwargs: dict[str, Any]
    in_place: bool = False

    def __call__(self, inputs: Sequence[Tensor], step: Step) -> Sequence[Tensor]:
        clients, samples = inputs[0].shape[:2]
        with vmapped(clients) as axis:

            def filled(leaf: Any) -> Any:
                if isinstance(leaf, Value):
                    return axis.hide(inputs[leaf.index])
                return leaf.count * samples if isinstance(leaf, PerSample) else leaf

            args, kwargs = mapped(filled, (self.args, self.kwargs))
            if self.in_place:
                results = args[0].clone()
                self.function(results, *args[1:], **kwargs)
            else:
                results = self.function(*args, **kwargs)
            return [axis.show(result) for result in leaves(results)]
