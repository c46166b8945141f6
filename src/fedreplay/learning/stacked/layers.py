"""Layers over activations of [client, sample, ...] and weights of [client, ...].

A layer holds the names of its weights, as in the model's `state_dict`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fedreplay.learning.weights import Weights


@dataclass(frozen=True)
class Step:
    """What the layers read in one forward pass."""

    weights: Weights
    masks: Sequence[Tensor] = ()
    real: Tensor | None = None  # [client, sample], if a batch is padded or has one sample

    def get(self, name: str | None) -> Tensor | None:
        return None if name is None else self.weights[name]


Layer = Callable[[Tensor, Step], Tensor]


def grouped(x: Tensor) -> Tensor:
    """[client, sample, channel, ...] as [sample, client * channel, ...], channels last."""
    if x.dim() != 5:
        return x.transpose(0, 1).flatten(1, 2)
    if len(x) == 1:  # the same in fewer calls; `to` sets the strides even for one channel
        return x.squeeze(0).to(memory_format=torch.channels_last)
    return x.permute(1, 3, 4, 0, 2).flatten(3).contiguous().permute(0, 3, 1, 2)


def ungrouped(x: Tensor, clients: int) -> Tensor:
    if clients == 1:
        return x.unsqueeze(0)
    return torch.unflatten(x, 1, (clients, -1)).transpose(0, 1)


def empty_stack(like: Tensor, clients: int) -> Tensor:
    """Matrices lie transposed in memory, as the gradients of `bmm` do."""
    if like.dim() == 2:
        return like.new_empty(clients, *like.mT.shape).mT
    return like.new_empty(clients, *like.shape)


def stacked(tensors: Sequence[Tensor]) -> Tensor:
    stack = empty_stack(tensors[0], len(tensors))
    for lane, tensor in zip(stack, tensors, strict=True):
        lane.copy_(tensor)
    return stack


def _flat(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.flatten()


def _values_a_channel(x: Tensor, real: Tensor) -> Tensor:
    """For each client. One value has no statistics, so the running ones normalize it."""
    return real.sum(dim=1) * x.shape[3:].numel()


@dataclass(frozen=True)
class Norm:
    mean: str
    variance: str
    weight: str | None
    bias: str | None
    training: bool
    momentum: float
    eps: float

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        if self.training and step.real is not None:
            return self._ignoring_padding(x, step, step.real)
        names = (self.mean, self.variance, self.weight, self.bias)
        mean, variance, weight, bias = (_flat(step.get(name)) for name in names)
        options = (self.training, self.momentum, self.eps)
        return ungrouped(F.batch_norm(grouped(x), mean, variance, weight, bias, *options), len(x))

    def affine(self, mean: Tensor, variance: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        """The scale and shift, [client, channel], that normalize by these statistics."""
        scale = torch.rsqrt(variance + self.eps)
        if self.weight:
            scale = scale * step.weights[self.weight]
        shift = -mean * scale
        return scale, shift + step.weights[self.bias] if self.bias else shift

    def _ignoring_padding(self, x: Tensor, step: Step, real: Tensor) -> Tensor:
        running_mean, running_variance = step.weights[self.mean], step.weights[self.variance]
        values = x.reshape(*x.shape[:3], -1).to(running_mean.dtype)
        count = _values_a_channel(x, real)[:, None]
        mean = (values.sum(dim=3) * real[..., None]).sum(dim=1) / count
        squares = (values - mean[:, None, :, None]).square().sum(dim=3)
        variance = (squares * real[..., None]).sum(dim=1) / count
        scale, shift = self.affine(
            torch.where(count > 1, mean, running_mean),
            torch.where(count > 1, variance, running_variance),
            step,
        )
        with torch.no_grad():
            rate = (count > 1).to(mean.dtype) * self.momentum
            running_mean.lerp_(mean, rate)
            running_variance.lerp_(variance * count / (count - 1).clamp(min=1), rate)
        return (values * scale[:, None, :, None] + shift[:, None, :, None]).reshape(x.shape)


@dataclass(frozen=True)
class GroupNorm:
    groups: int
    weight: str | None
    bias: str | None
    eps: float

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        weight, bias = _flat(step.get(self.weight)), _flat(step.get(self.bias))
        normed = F.group_norm(grouped(x), self.groups * len(x), weight, bias, self.eps)
        return ungrouped(normed, len(x))


@dataclass(frozen=True)
class LayerNorm:
    shape: tuple[int, ...]
    weight: str | None
    bias: str | None
    eps: float

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        rows = F.layer_norm(x.reshape(len(x), -1, *self.shape), self.shape, eps=self.eps)
        if self.weight:
            rows = rows * step.weights[self.weight].unsqueeze(1)
        if self.bias:
            rows = rows + step.weights[self.bias].unsqueeze(1)
        return rows.view(x.shape)


@dataclass(frozen=True)
class Positionwise:
    """A dense layer, on the features at each position of a sequence."""

    dense: Layer

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        return self.dense(x.flatten(1, -2), step).view(*x.shape[:-1], -1)


@dataclass(frozen=True)
class BatchCounter:
    """Batch norm's count of the batches that it has tracked."""

    name: str

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        tracked = 1 if step.real is None else _values_a_channel(x, step.real) > 1
        step.weights[self.name].add_(tracked)
        return x


@dataclass(frozen=True)
class Dropout:
    index: int
    shape: tuple[int, ...]
    p: float

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        return x * step.masks[self.index].to(x.dtype)


class InnerDropout(Dropout):
    """On a tensor whose first axis is not one of samples.

    `shape` counts a sample's values along the axes before that of the samples, and from it on.
    """

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        return x * step.masks[self.index].transpose(1, 2).reshape(x.shape).to(x.dtype)


@dataclass(frozen=True)
class Elementwise:
    function: Callable[..., Tensor]
    args: tuple[Any, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        return self.function(x, *self.args, **dict(self.options))


@dataclass(frozen=True)
class Pool:
    """Any function of each channel's own picture."""

    function: Layer
    halves_by_maximum: bool

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        return ungrouped(self.function(grouped(x), step), len(x))


@dataclass(frozen=True)
class Reshape:
    shape: tuple[int, ...]

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        return x.reshape(*x.shape[:2], *self.shape)


RELU = Elementwise(torch.relu)
