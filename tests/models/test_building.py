"""A model is made ready, or refused in one line."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn

from fedreplay.data.task import Task
from fedreplay.errors import FedreplayError
from fedreplay.learning.weights import sha256, weights_of
from fedreplay.models.building import build_model

SHAPE = (1, 8, 8)


class Ending(nn.Linear):
    def __init__(self, end):
        super().__init__(64, 4)
        self.end = end

    def forward(self, x):
        return self.end(self, super().forward(x.flatten(1)))


class WithExtraState(nn.Linear):
    def get_extra_state(self):
        return {"version": 1}


def lazy():
    return nn.Sequential(nn.LazyConv2d(2, 3), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(4))


def drawing():
    model = Ending(lambda _, y: y)
    model.bias.data[:2] = torch.tensor([random.random(), np.random.rand()])  # noqa: NPY002
    return model


def growing(model, y):
    if model.training and not hasattr(model, "scale"):
        model.scale = nn.Parameter(torch.ones(1))
    return y


def build(name, seed=0):
    return build_model({"_target_": f"{__name__}.{name}"}, seed, Task(SHAPE, 4))


@pytest.mark.parametrize("name", ["lazy", "drawing"])
def test_first_weights_follow_the_seed_alone(name):
    before = (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002
    first, again, other = (sha256(weights_of(build(name, seed))) for seed in (0, 0, 1))
    assert first == again != other
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before  # noqa: NPY002


def test_pythons_and_numpys_draws_differ_by_seed_and_from_each_other():
    draws = [build("drawing", seed).bias[:2].tolist() for seed in (0, 1)]
    assert len({*draws[0], *draws[1]}) == 4


def test_lazy_layers_get_their_sizes_and_no_statistics():
    model = build("lazy")
    assert model[3].weight.shape == (4, 72)
    assert model[1].num_batches_tracked == 0


CALLS = itertools.count(1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Ending(lambda _, y: y.softmax(dim=1)), "ends in a softmax"),
        (Ending(lambda _, y: y.exp() / y.exp().sum(dim=1, keepdim=True)), "ends in a softmax"),
        (Ending(lambda m, y: y if m.training else y.softmax(dim=1)), "ends in a softmax"),
        (Ending(lambda m, y: (y, y) if m.training else y), "returns a tuple"),
        (Ending(lambda m, y: {"logits": y}), "one score for each of the 4 classes"),
        (Ending(lambda m, y: y.repeat(1, 2) if m.training else y), "in training too.*4 classes"),
        (Ending(lambda _, y: y.detach()), "fails in training"),
        (Ending(lambda _, y: y / 0), "not finite"),
        (Ending(lambda _, y: y * next(CALLS)), "two results for one seed"),
        (Ending(lambda _, y: y * np.random.default_rng().random()), "two results for one seed"),
        (Ending(growing), "makes scale in its forward pass"),
        (WithExtraState(64, 4), "_extra_state is no tensor"),
        (lazy(), "lazy 0.weight has no size yet"),
    ],
)
def test_what_cannot_train_rightly_is_refused_in_one_line(model, message):
    with pytest.raises(FedreplayError, match=message) as refusal:
        build_model(model, 0, Task(SHAPE, 4))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("end", [torch.log_softmax, lambda y, _: y.sigmoid()])
def test_other_endings_pass(end):
    model = Ending(lambda _, y: end(y, 1))
    assert build_model(model, 0, Task(SHAPE, 4)) is model


def test_torchscript_is_refused():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 4), torch.jit.ScriptModule())
    with pytest.raises(FedreplayError, match="unscripted"):
        build_model(model, 0, Task(SHAPE, 4))


def test_googlenet_is_refused_with_a_way_out_that_works():
    node = {"_target_": "torchvision.models.GoogLeNet", "init_weights": False}
    with pytest.raises(FedreplayError, match=r"GoogLeNetOutputs.*aux_logits=false"):
        build_model(node, 0, Task((3, 32, 32), 4))
    assert build_model(node | {"aux_logits": False}, 0, Task((3, 32, 32), 4)).aux1 is None


def test_a_module_that_is_passed_in_stays_as_it_is():
    def remember(model, y):
        model.seen.append(len(y))
        model.last = y
        return model.norm(y)

    model = Ending(remember)
    model.norm, model.seen = nn.BatchNorm1d(4), []
    model.norm.eval()
    model.bias.grad = gradient = torch.ones(4)
    before, memory = sha256(weights_of(model)), model.weight.data_ptr()
    build_model(model, 0, Task(SHAPE, 4))
    assert (sha256(weights_of(model)), model.weight.data_ptr()) == (before, memory)
    assert (model.training, model.norm.training, model.seen) == (True, False, [])
    assert not hasattr(model, "last")
    assert not model._forward_hooks
    assert model.bias.grad is gradient
    assert gradient.tolist() == [1] * 4
