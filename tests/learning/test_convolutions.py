"""The convolution kernels against torch, on shapes drawn at random."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fedreplay.learning.stacked.conv import Conv
from fedreplay.learning.stacked.conv_pool import ConvPool
from fedreplay.learning.stacked.layers import Step
from tests.learning.training import assert_same, made, textbook, train


def layer_of(pad, relu, pools, is_wide, stride=1):
    conv = Conv("weight", "bias", (stride, stride), (pad, pad), (1, 1), 1)
    return ConvPool(conv, 2 if pools else 1, relu, is_wide)


def by_torch(x, weight, bias, pad, relu, pools, stride=1):
    y = F.conv2d(x, weight, bias, stride, pad)
    y = F.max_pool2d(y, 2) if pools else y
    return y.relu() if relu else y


def errors(shape, outputs, side, options, dtype, is_wide=True):
    """Of the result and of each gradient, relative to torch's in float64."""
    draws = torch.Generator().manual_seed(0)
    shapes = (shape, (shape[0], outputs, shape[2], side, side), (shape[0], outputs))
    exact = [torch.randn(s, generator=draws).double().requires_grad_() for s in shapes]
    x, weight, bias = ours = [tensor.detach().to(dtype).requires_grad_() for tensor in exact]
    expected = torch.stack([by_torch(*lane, **options) for lane in zip(*exact, strict=True)])
    found = layer_of(**options, is_wide=is_wide)(x, Step({"weight": weight, "bias": bias}))
    assert found.grad_fn.name() == "_KernelsBackward"
    d_out = torch.randn(expected.shape, generator=draws)
    pairs = zip(
        (expected, *torch.autograd.grad(expected, exact, d_out.double())),
        (found, *torch.autograd.grad(found, ours, d_out.to(dtype))),
        strict=True,
    )
    return [float((a - b).detach().norm() / a.detach().norm()) for a, b in pairs]


@pytest.mark.parametrize("seed", range(40))
def test_kernels_round_like_float32_on_any_shape(seed):
    rng = np.random.default_rng(seed)
    lanes, samples, height, width = rng.integers((1, 1, 8, 8), (4, 6, 20, 20)).tolist()
    is_wide, relu, pools = (rng.random(3) < (0.6, 0.5, 0.5)).tolist()
    inputs, outputs = (16 * rng.integers(1, 4, 2) if is_wide else rng.integers(1, 40, 2)).tolist()
    side = int(rng.choice((3, 5) if is_wide else (1, 2, 3, 4, 5)))
    options = {"pad": int(rng.integers(4)), "relu": relu, "pools": pools or not is_wide}
    found = errors(
        (lanes, samples, inputs, height, width), outputs, side, options, torch.float32, is_wide
    )
    assert max(found) < 3e-6


@pytest.mark.parametrize("seed", range(24))
def test_the_direct_kernel_takes_any_stride_and_any_inputs(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers((1, 1, 1, 16, 16), (4, 4, 35, 30, 30)).tolist()
    vectors, side, pad, stride = rng.integers((1, 1, 0, 1), (4, 8, 4, 4)).tolist()
    options = {"pad": pad, "relu": seed % 2 == 0, "pools": False, "stride": stride}
    assert max(errors(shape, 16 * vectors, side, options, torch.float32, is_wide=False)) < 3e-6


def test_an_image_may_span_several_batches_of_patches():
    options = {"pad": 1, "relu": False, "pools": False}
    assert max(errors((2, 3, 16, 45, 62), 32, 3, options, torch.float32)) < 3e-6


@pytest.mark.parametrize("side", [3, 5])
def test_winograds_method_is_exact_in_float64(side):
    options = {"pad": 1, "relu": True, "pools": True}
    assert max(errors((2, 3, 16, 9, 12), 48, side, options, torch.float64)) < 1e-14


@pytest.mark.parametrize("channels", [3, 16])
def test_a_nan_reaches_its_own_samples_result_and_no_other(channels):
    x = torch.ones(1, 3, channels, 8, 8)
    x[0, 1, 0, 4, 4] = torch.nan
    step = Step({"weight": torch.ones(1, 16, channels, 3, 3), "bias": torch.zeros(1, 16)})
    found = layer_of(pad=1, relu=True, pools=True, is_wide=channels == 16)(x, step)
    assert found.isnan().flatten(2).any(dim=2).tolist() == [[False, True, False]]


def wide_network():
    """The last convolution's images are too small for our kernels."""
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(32, 16, 5, bias=False), nn.MaxPool2d(2), nn.Conv2d(16, 16, 3), nn.Tanh()),
        *(nn.Conv2d(16, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 4)),
    )


@pytest.mark.parametrize(("sizes", "path"), [([9], "fused"), ([9, 6, 3, 8, 5], "lockstep")])
def test_a_wide_network_trains_as_in_the_textbook(sizes, path):
    updates, used = train(made(wide_network), sizes, "auto")
    assert used == {path}
    assert_same([update.weights for update in updates], textbook(wide_network, sizes))
