"""The CPU layer that stands in for a convolution with its max pooling and ReLU, in any model."""

from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedreplay.learning.stacked import direct, kernels, winograd
from fedreplay.learning.stacked.arrays import aligned, channels_first, channels_last
from fedreplay.learning.stacked.conv import Conv
from fedreplay.learning.stacked.group_norm import compile_norm_kernels
from fedreplay.learning.stacked.layers import Step

# Each step rearranges every filter, which smaller results do not repay. The batch's size has no
# say, so that the guard's small batches take the same kernels as the run.
FEWEST_PIXELS = 16


@dataclass(frozen=True)
class ConvPool:
    conv: Conv
    window: int  # the side of a pooling window: 2, or 1 for no pooling
    relu: bool
    is_wide: bool  # enough for Winograd's method

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        (pad, _), (stride, _) = self.conv.padding, self.conv.stride
        pairs = zip(x.shape[3:], step.weights[self.conv.weight].shape[3:], strict=True)
        rows, columns = ((side + 2 * pad - reach) // stride + 1 for side, reach in pairs)
        is_large = rows * columns >= FEWEST_PIXELS
        if self.window == 1 and not is_large:
            x = self.conv(x, step)
            return x.relu() if self.relu else x
        method = kernels if self.window == 2 else direct
        if self.is_wide and is_large:
            method = winograd
        weight, bias = self.conv.kernel(step)
        sides = (rows // self.window, columns // self.window)
        options = (method, (pad, stride, self.window), sides, self.relu)
        return _Kernels.apply(x.to(weight.dtype), weight, bias, *options)  # type: ignore[no-any-return]


class _Kernels(torch.autograd.Function):
    """In NumPy, since each small operation of torch's passes the interpreter lock around."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        method: ModuleType,
        geometry: tuple[int, int, int],
        sides: tuple[int, int],
        relu: bool,
    ) -> Tensor:
        images, kernel = channels_last(x), np.ascontiguousarray(weight.numpy())
        shape = (*images.shape[:2], *sides, kernel.shape[1])
        out, winners = aligned(shape, images.dtype), np.empty(shape, np.uint8)
        ctx.method, ctx.arrays = method, (images, kernel, geometry, winners)
        shift, floor = np.ascontiguousarray(bias.numpy()), 0.0 if relu else -np.inf
        ctx.method.forward(*ctx.arrays, shift, floor, out)
        return channels_first(out)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> Any:
        images, kernel, *_ = ctx.arrays
        d_images = aligned((images if ctx.needs_input_grad[0] else images[:0]).shape, images.dtype)
        d_kernel, d_bias = np.empty_like(kernel), np.empty(kernel.shape[:2], kernel.dtype)
        ctx.method.backward(*ctx.arrays, channels_last(d_out), d_images, d_kernel, d_bias)
        d_x = channels_first(d_images) if ctx.needs_input_grad[0] else None
        return d_x, torch.from_numpy(d_kernel), torch.from_numpy(d_bias), *[None] * 4


def compile_kernels() -> None:
    """Compile for float32, or load what an earlier process compiled.

    Without autograd's engine, which on a machine with a GPU would forbid a later fork.
    """
    context = SimpleNamespace(needs_input_grad=[True])
    tensors = (torch.zeros(1, 1, 16, 4, 4), torch.zeros(1, 16, 16, 3, 3), torch.zeros(1, 16))
    for method, window in ((kernels, 2), (winograd, 2), (direct, 1)):
        sides = (2 // window, 2 // window)
        out = _Kernels.forward(context, *tensors, method, (0, 1, window), sides, relu=True)
        _Kernels.backward(context, out)
    compile_norm_kernels()
