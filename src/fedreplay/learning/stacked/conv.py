"""A convolution over stacked clients."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from fedreplay.learning.stacked.layers import Norm, Step, grouped, ungrouped


@dataclass(frozen=True)
class Conv:
    """A 2D convolution, with the frozen batch norm behind it folded into its weights."""

    weight: str
    bias: str | None
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    norm: Norm | None = None

    def kernel(self, step: Step) -> tuple[Tensor, Tensor]:
        weight, bias = step.weights[self.weight], step.get(self.bias)
        if bias is None:
            bias = weight.new_zeros(weight.shape[:2])
        if self.norm is None:
            return weight, bias
        mean, variance = step.weights[self.norm.mean], step.weights[self.norm.variance]
        scale, shift = self.norm.affine(mean - bias, variance, step)
        return weight * scale[..., None, None, None], shift

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        weight, bias = self.kernel(step)
        options = (self.stride, self.padding, self.dilation, self.groups * len(x))
        return ungrouped(
            F.conv2d(grouped(x), weight.flatten(0, 1), bias.flatten(), *options), len(x)
        )
