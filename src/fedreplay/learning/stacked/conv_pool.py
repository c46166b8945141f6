"""The CPU layer that stands in for a convolution, 2x2 max pooling and ReLU, in any model."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedreplay.learning.stacked import kernels
from fedreplay.learning.stacked.conv import Conv
from fedreplay.learning.stacked.layers import Step


@dataclass(frozen=True)
class ConvPool:
    conv: Conv
    relu: bool

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        weight, bias = self.conv.kernel(step)
        floor = 0.0 if self.relu else -np.inf
        return _Kernels.apply(x.to(weight.dtype), weight, bias, self.conv.padding[0], floor)  # type: ignore[no-any-return]


class _Kernels(torch.autograd.Function):
    """In NumPy, since each small operation of torch's passes the interpreter lock around."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, pad: int, floor: float
    ) -> Tensor:
        images, kernel = _channels_last(x), np.ascontiguousarray(weight.numpy())
        sides = [(images.shape[2 + i] + 2 * pad - kernel.shape[3 + i] + 1) // 2 for i in (0, 1)]
        out = np.empty((*images.shape[:2], *sides, kernel.shape[1]), images.dtype)
        winners = np.empty(out.shape, np.uint8)
        kernels.forward(
            images, kernel, np.ascontiguousarray(bias.numpy()), pad, floor, out, winners
        )
        ctx.arrays = (images, kernel, pad, winners)
        return _channels_first(out)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> Any:
        images, kernel, *_ = ctx.arrays
        d_images = np.empty_like(images if ctx.needs_input_grad[0] else images[:0])
        d_kernel, d_bias = np.empty_like(kernel), np.empty(kernel.shape[:2], kernel.dtype)
        kernels.backward(*ctx.arrays, _channels_last(d_out), d_images, d_kernel, d_bias)
        d_x = _channels_first(d_images) if ctx.needs_input_grad[0] else None
        return d_x, torch.from_numpy(d_kernel), torch.from_numpy(d_bias), None, None


def _channels_last(x: Tensor) -> kernels.Array:
    return np.ascontiguousarray(x.numpy().transpose(0, 1, 3, 4, 2))


def _channels_first(array: kernels.Array) -> Tensor:
    return torch.from_numpy(array.transpose(0, 1, 4, 2, 3))


def compile_kernels() -> None:
    """Compile for float32, or load what an earlier process compiled.

    Without autograd's engine, which on a machine with a GPU would forbid a later fork.
    """
    context, weight = SimpleNamespace(needs_input_grad=[True]), torch.zeros(1, 1, 1, 1, 1)
    out = _Kernels.forward(context, torch.zeros(1, 1, 1, 2, 2), weight, torch.zeros(1, 1), 0, 0.0)
    _Kernels.backward(context, out)
