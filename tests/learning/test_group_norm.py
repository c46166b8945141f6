"""The group norm kernel against torch, alone and where a graph is fused around it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fedreplay import models
from fedreplay.learning.stacked.group_norm import NormRelu, NormSum
from fedreplay.learning.stacked.layers import GroupNorm, Step
from fedreplay.learning.stacked.stack import stack_of
from tests.learning.training import SHAPE, TASK, assert_same, made, textbook, train


@pytest.mark.parametrize("seed", range(16))
def test_the_kernel_rounds_like_float32_on_any_shape(seed):
    rng, draws = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    lanes, samples, vectors, height, width = rng.integers((1, 1, 1, 2, 2), (4, 5, 4, 30, 30))
    channels, groups, relu, adds = 16 * vectors, 2 ** int(rng.integers(5)), seed % 2, seed % 4 > 1
    images = (lanes, samples, channels, height, width)
    shapes = [images, (lanes, channels), (lanes, channels), *([images] if adds else [])]
    exact = [torch.randn(shape, generator=draws).add(2).double() for shape in shapes]
    ours = [tensor.requires_grad_().detach().float().requires_grad_() for tensor in exact]
    by_lane = [F.group_norm(x, groups, w, b, 0.01) for x, w, b in zip(*exact[:3], strict=True)]
    expected = torch.stack(by_lane) + sum(exact[3:])
    expected = expected.relu() if relu else expected
    layer = NormRelu(GroupNorm(groups, "weight", "bias", 0.01), bool(relu))
    found = layer(ours[0], Step({"weight": ours[1], "bias": ours[2]}), *ours[3:])
    d_out = torch.randn(images, generator=draws)
    for theirs, own in zip(
        (expected, *torch.autograd.grad(expected, exact, d_out.double())),
        (found, *torch.autograd.grad(found, ours, d_out)),
        strict=True,
    ):
        assert (theirs - own).norm() < 1e-6 * theirs.norm()


class Tangled(nn.Module):
    """Norms and sums whose results have other readers, and a norm of no images."""

    def __init__(self):
        super().__init__()
        self.conv, self.dense = nn.Conv2d(1, 16, 4, 4), nn.Linear(256, 4)
        self.norms = nn.ModuleList(nn.GroupNorm(4, 16) for _ in range(5))

    def forward(self, x):
        x = self.norms[0](self.conv(x))
        x = x + x.tanh()
        x = x + self.norms[1](x)
        x = x.relu() * x
        x = (self.norms[2](x) + self.norms[3](x.tanh())).relu().flatten(2)
        return self.dense((self.norms[4](x) + x).relu().flatten(1))


def resnet():
    return models.resnet8_gn(SHAPE, 4)


def test_each_residual_block_ends_in_one_kernel():
    stack = stack_of(made(resnet, torch.float32), TASK, torch.device("cpu"), "float32")
    assert [x.layer.relu for x in stack.layers if isinstance(x, NormSum)] == [True] * 3
    assert not any(isinstance(layer, GroupNorm) for layer in stack.layers)


@pytest.mark.parametrize("factory", [resnet, Tangled])
def test_fused_graphs_train_as_in_the_textbook(factory):
    updates, used = train(made(factory), [6, 5, 3], "lockstep", workers=1)
    assert used == {"lockstep"}
    assert_same([update.weights for update in updates], textbook(factory, [6, 5, 3]))
