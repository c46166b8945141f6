"""In lockstep, the dense layers at a model's end are trained by a kernel."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedreplay.algorithms.fedprox import FedProx, FedproxSettings
from fedreplay.learning.stacked import dense, head
from tests.learning.test_compiled import Hooked, assert_as_plain, every_operator
from tests.learning.training import made, train
from tests.samples import seeded


class Branched(nn.Module):
    def __init__(self, again=False):
        super().__init__()
        self.conv, self.unused = nn.Conv2d(1, 4, 2, 2), nn.Parameter(torch.ones(3))
        self.wide, self.again = nn.Linear(256, 45), again
        self.rest = nn.Sequential(nn.Dropout(0.2), nn.ReLU(), nn.Linear(45, 4))

    def forward(self, x):
        features = self.conv(x).flatten(1) + x.flatten(1)
        if self.again:
            features = features + self.wide(features).mean(dim=1, keepdim=True)
        return self.rest(self.wide(features))


def frozen_body():
    model = Branched()
    model.conv.requires_grad_(False)
    return model


@pytest.mark.parametrize("factory", [Branched, frozen_body])
@seeded(8)
@given(
    sizes=st.lists(st.integers(1, 14), min_size=2, max_size=4),
    momentum=st.sampled_from([0.5, 0.0]),
    weight_decay=st.sampled_from([0.1, 0.0]),
    algorithm=st.sampled_from([FedProx(FedproxSettings(0.3)), Hooked(every_operator), None]),
)
def test_it_matches_the_plain_loop_without_autograd(factory, sizes, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dense.Linear, "__call__", None)
        assert_as_plain(made(factory), sizes, {"lockstep"}, workers=1, **options)


def test_a_layer_that_the_body_uses_too_stays_with_it():
    assert_as_plain(made(lambda: Branched(again=True)), [9, 6], {"lockstep"}, workers=1)


def test_a_hook_may_be_affine_in_one_round_and_not_in_the_next():
    algorithm = Hooked(lambda g, p, client, name: g.tanh() if client.round == 2 else g + p)
    assert_as_plain(made(Branched), [9, 6], {"lockstep"}, workers=1, algorithm=algorithm, rounds=3)


@pytest.mark.parametrize(
    ("owner", "name", "options"),
    [
        (head.Head, "step", {}),
        (dense.Linear, "__call__", {"optimizer": "adam"}),
        (dense.Linear, "__call__", {"precision": "bfloat16"}),
    ],
)
def test_the_guard_checks_the_steps_that_the_run_will_take(owner, name, options, monkeypatch):
    right = getattr(owner, name)

    def wrong(self, *arguments):
        if owner is head.Head:
            losses, gradients = right(self, *arguments)
            return losses, {name: 0.4 * gradient for name, gradient in gradients.items()}
        x, step = arguments
        return right(self, 0.4 * x + 0.6 * x.detach(), step)

    model = made(Branched, torch.float32)
    assert train(model, [9, 6], "auto", workers=1, **options)[1] == {"lockstep"}
    monkeypatch.setattr(owner, name, wrong)
    assert train(model, [9, 6], "auto", workers=1, **options)[1] == {"plain"}
