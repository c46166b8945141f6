"""A dense layer over stacked clients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedreplay.learning.stacked.layers import Step


@dataclass(frozen=True)
class Linear:
    weight: str
    bias: str | None

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        weight, bias = step.weights[self.weight], step.get(self.bias)
        if bias is None:
            return torch.bmm(x, weight.mT)
        return torch.baddbmm(bias.unsqueeze(1), x, weight.mT)
