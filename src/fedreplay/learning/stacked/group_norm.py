"""The CPU layers that stand in for group norm with the residual sum and the ReLU behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedreplay.learning.stacked import norm_kernels
from fedreplay.learning.stacked.arrays import aligned, channels_first, channels_last
from fedreplay.learning.stacked.layers import GroupNorm, Step


@dataclass(frozen=True)
class NormRelu:
    norm: GroupNorm
    relu: bool

    def __call__(self, x: Tensor, step: Step, shortcut: Tensor | None = None) -> Tensor:
        if x.dim() != 5:  # not images
            x = self.norm(x, step) if shortcut is None else self.norm(x, step) + shortcut
            return x.relu() if self.relu else x
        weight, bias = step.get(self.norm.weight), step.get(self.norm.bias)
        return _Kernels.apply(x, weight, bias, shortcut, self)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class NormSum:
    """It takes the norm's input and the shortcut."""

    layer: NormRelu

    def __call__(self, inputs: Sequence[Tensor], step: Step) -> Sequence[Tensor]:
        x, shortcut = inputs
        return (self.layer(x, step, shortcut),)


class _Kernels(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, shortcut: Tensor | None, layer: NormRelu
    ) -> Tensor:
        images, norm, floor = channels_last(x), layer.norm, 0.0 if layer.relu else -np.inf
        scales, shifts = np.ascontiguousarray(weight.numpy()), np.ascontiguousarray(bias.numpy())
        moments = np.empty((*images.shape[:2], 2, images.shape[4]), images.dtype)
        out = aligned(images.shape, images.dtype)
        ctx.arrays = (images, scales, norm.groups, floor, moments, out)
        added = images[:0] if shortcut is None else channels_last(shortcut)
        norm_kernels.forward(*ctx.arrays, shifts, norm.eps, added)
        return channels_first(out)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> Any:
        images, scales, *_ = ctx.arrays
        d_images, d_affine = (
            aligned(images.shape, images.dtype),
            np.zeros((2, *scales.shape), scales.dtype),
        )
        d_added = aligned(images.shape, images.dtype) if ctx.needs_input_grad[3] else d_images
        norm_kernels.backward(*ctx.arrays, channels_last(d_out), d_images, *d_affine, d_added)
        d_shortcut = channels_first(d_added) if ctx.needs_input_grad[3] else None
        return channels_first(d_images), *map(torch.from_numpy, d_affine), d_shortcut, None


def compile_norm_kernels() -> None:
    context, weight = SimpleNamespace(needs_input_grad=[True] * 4), torch.zeros(1, 16)
    layer = NormRelu(GroupNorm(1, None, None, 1.0), relu=True)
    out = _Kernels.forward(context, torch.zeros(1, 1, 16, 1, 1), weight, weight, None, layer)
    _Kernels.backward(context, out)
