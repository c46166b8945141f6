"""The default path against torch.optim.SGD, on models that are put together at random."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.learning.training import assert_same, made, textbook, train
from tests.samples import DEVICES, seeded

WIDTH = 6


class Residual(nn.Linear):
    def forward(self, x):
        return x + super().forward(x)


class BySize(nn.Linear):
    def forward(self, x):
        return super().forward(x) if x.size(0) % 5 else x


class ByValue(nn.Linear):
    def forward(self, x):
        return super().forward(x) if x[0, 0] > 0 else x


class Centring(nn.Module):
    def __init__(self, persistent):
        super().__init__()
        self.register_buffer("mean", torch.zeros(WIDTH), persistent=persistent)

    def forward(self, x):
        self.mean.lerp_(x.detach().mean(dim=0), 0.3)
        return x - self.mean


class Branches(nn.Module):
    """`join(x, y, weight)` gets two branches' results, and a parameter."""

    def __init__(self, join):
        super().__init__()
        self.left, self.right, self.join = dense(), nn.LayerNorm(WIDTH), join
        self.weight = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x):
        return self.join(self.left(x), self.right(x), self.weight)


class AsSequence(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        y = self.layer(x.view(-1, 3, 2))
        return (y[0] if isinstance(y, tuple) else y).reshape(len(x), -1)


def dense():
    return nn.Linear(WIDTH, WIDTH)


def used_twice():
    layer = dense()
    return nn.Sequential(layer, nn.Tanh(), layer)


def tied():
    first, second = dense(), dense()
    second.weight = first.weight
    return nn.Sequential(first, second)


def hooked(register):
    def block():
        layer = dense()
        register(layer)
        return layer

    return block


def halve(parameter):
    parameter.grad /= 2


STEMS = {
    "dense": lambda: [nn.Flatten(), nn.Linear(256, WIDTH)],
    "pooled": lambda: [nn.Conv2d(1, 2, 5), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, WIDTH)],
    "normed": lambda: [
        nn.Conv2d(1, 2, 4, 4),
        nn.BatchNorm2d(2),
        nn.Flatten(),
        nn.Linear(32, WIDTH),
    ],
}
CHAINS = {
    "dense": dense,
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "frozen": lambda: dense().requires_grad_(False),
    "used twice": used_twice,
}
GRAPHS = {
    "residual": lambda: Residual(WIDTH, WIDTH),
    "gate": partial(Branches, lambda x, y, weight: x.sigmoid() * y + weight),
    "in place": partial(Branches, lambda x, y, weight: x.add_(y, alpha=0.5).mul_(weight)),
    "halves": partial(Branches, lambda x, y, _: torch.cat([x[:, :2], y[:, 2:]], dim=1)),
    "largest": partial(Branches, lambda x, y, _: torch.stack([x, y]).max(dim=0).values),
    "one branch unused": partial(Branches, lambda x, y, weight: (y.T * weight[:, None]).T),
    "positionwise": lambda: AsSequence(nn.Linear(2, 2)),
    "attention": lambda: AsSequence(nn.TransformerEncoderLayer(2, 2, 3, 0.0, batch_first=True)),
}
OTHERS = {
    "tied": tied,
    "less the batch's mean": partial(Branches, lambda x, y, _: x - y.mean(dim=0)),
    "attention over samples": lambda: AsSequence(nn.TransformerEncoderLayer(2, 2, 3, 0.0)),
    "by size": lambda: BySize(WIDTH, WIDTH),
    "by value": lambda: ByValue(WIDTH, WIDTH),
    "buffer": lambda: Centring(persistent=True),
    "unsaved buffer": lambda: Centring(persistent=False),
    "tensor hook": hooked(lambda m: m.weight.register_hook(lambda g: g * (m.weight > 0))),
    "accumulation hook": hooked(lambda m: m.bias.register_post_accumulate_grad_hook(halve)),
    "forward hook": hooked(lambda m: m.register_forward_hook(lambda _, x, y: y * m.bias)),
    "backward hook": hooked(lambda m: m.register_full_backward_pre_hook(lambda _, g: (-g[0],))),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "kinds", [CHAINS, GRAPHS, CHAINS | GRAPHS | OTHERS], ids=["chains", "graphs", "anything"]
)
@seeded(30)
@given(
    data=st.data(),
    stem=st.sampled_from(list(STEMS)),
    sizes=st.lists(st.integers(1, 17), min_size=2, max_size=4),
    options=st.fixed_dictionaries(
        {
            "epochs": st.integers(1, 2),
            "batch_size": st.integers(1, 8),
            "momentum": st.sampled_from([0.8, 0.0]),
        }
    ),
)
def test_the_default_path_is_torchs_sgd(kinds, device, data, stem, sizes, options):
    blocks = data.draw(st.lists(st.sampled_from(list(kinds)), min_size=1, max_size=4))

    def factory():
        return nn.Sequential(*STEMS[stem](), *(kinds[b]() for b in blocks), nn.Linear(WIDTH, 4))

    updates, used = train(made(factory), sizes, "auto", device, **options)
    assert_same([update.weights for update in updates], textbook(factory, sizes, **options))
    if kinds is GRAPHS or (kinds is CHAINS and "used twice" not in blocks):
        assert "plain" not in used
