"""The compiled loop against the plain one, and what it must leave to other paths."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedreplay import models
from fedreplay.algorithms import Algorithm
from fedreplay.algorithms.fedprox import FedProx, FedproxSettings
from fedreplay.data.dataset import Samples
from fedreplay.data.task import Task
from fedreplay.learning.aggregation import weighted_mean
from fedreplay.learning.client import Setup
from fedreplay.learning.hooks import hooks_of
from fedreplay.learning.local import LocalTraining
from fedreplay.learning.stacked import compiled, dense_kernels
from fedreplay.learning.stacked.dense_chain import compile_dense_kernels
from fedreplay.learning.trainer import Trainer
from fedreplay.learning.weights import sha256, weights_of
from fedreplay.learning.workers import Workers
from tests.learning.training import SHAPE, assert_same, made, one_round, train
from tests.samples import seeded


class Tutorial(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(256, 47, bias=False), nn.Linear(47, 32)
        self.third = nn.Linear(32, 4)
        self.register_buffer("unused", torch.ones(2))

    def forward(self, x):
        x = F.dropout(x.flatten(1), 0.1, self.training)
        x = F.relu(F.dropout(self.first(x), 0.3, self.training))
        return F.log_softmax(self.third(F.dropout(self.second(x), 0.2, self.training)), dim=1)


class Hooked(Algorithm):
    def __init__(self, hook):
        self.hook = hook

    def first_memory(self, parameters):
        return {name: parameter.flip(0) for name, parameter in parameters.items()}

    def gradients(self, client, parameters, gradients):
        return {n: self.hook(g, parameters[n], client, n) for n, g in gradients.items()}


def logistic():
    return models.logistic(SHAPE, 4)


def every_operator(g, p, client, name):
    return (client.memory[name] - p) / client.samples - torch.tensor(0.5) * -g + 0.01 * client.id


def assert_as_plain(model, sizes, expected, **options):
    (plain, _), (fast, used) = (train(model, sizes, path, **options) for path in ("plain", "auto"))
    assert used == expected
    for ours, theirs in zip(fast, plain, strict=True):
        assert_same(ours.weights, theirs.weights)
        assert (ours.loss, ours.squared_loss) == pytest.approx((theirs.loss, theirs.squared_loss))


@pytest.mark.parametrize("factory", [logistic, Tutorial])
@seeded(10)
@given(
    sizes=st.lists(st.integers(1, 50), min_size=1, max_size=4),
    options=st.fixed_dictionaries(
        {
            "epochs": st.integers(1, 2),
            "batch_size": st.sampled_from([4, 7, 11, 45]),
            "momentum": st.sampled_from([0.5, 0.0]),
            "weight_decay": st.sampled_from([0.1, 0.0]),
            "algorithm": st.sampled_from(
                [FedProx(FedproxSettings(0.3)), Hooked(every_operator), None]
            ),
        }
    ),
)
def test_it_matches_the_plain_loop(factory, sizes, options):
    assert_as_plain(made(factory), sizes, {"compiled"}, **options)


@pytest.mark.parametrize(("classes", "outputs"), [(0, 1), (2, 1), (2, 2)])
def test_numbers_and_two_classes_match_too(classes, outputs):
    values = torch.randn(30, 6, generator=torch.Generator().manual_seed(0))
    samples = Samples(values[:, 1:].clone(), values[:, 0].gt(0).long() if classes else values[:, 0])
    task, model = Task((5,), classes), made(lambda: nn.Linear(5, outputs), torch.float32)
    hooks = hooks_of(Algorithm(), model, task, weights_of(model), 3, message={})
    setup = Setup(task, samples, LocalTraining(3, 2, 4), Workers(1), hooks)
    trainers = [Trainer(model, setup, path) for path in ("auto", "plain")]
    fast, plain = (one_round(trainer, weights_of(model), [13, 17]) for trainer in trainers)
    assert trainers[0].used == {"compiled"}
    torch.testing.assert_close([u.weights for u in fast], [u.weights for u in plain])
    assert [u.loss for u in fast] == pytest.approx([u.loss for u in plain], rel=1e-5)


def test_the_bits_depend_neither_on_workers_nor_on_how_steps_are_divided(monkeypatch):
    def bits(workers):
        updates, used = train(made(Tutorial), [30, 9, 21], "auto", workers=workers, momentum=0.5)
        assert used == {"compiled"}
        return sha256(weighted_mean(updates))

    usual = bits(1)
    monkeypatch.setattr(compiled, "CALL_WORK", 1)
    monkeypatch.setattr(compiled, "GROUP_WORK", 1)
    assert bits(3) == usual


def in_place(g, p, client, name):
    same = g
    same += 0.1 * p
    return g


@pytest.mark.parametrize(
    "hook",
    [
        lambda g, p, client, name: g.clamp(-1000, 1000),  # affine wherever one would try it
        lambda g, p, client, name: g * client.memory[name],
        lambda g, p, client, name: g + 0.1 * p * p,
        lambda g, p, client, name: g * (p != 0),
        lambda g, p, client, name: g + p if "bias" in name else g,
        in_place,
    ],
)
def test_other_hooks_stay_in_lockstep(hook):
    assert_as_plain(made(logistic), [9, 6], {"lockstep"}, algorithm=Hooked(hook))


def test_a_hook_that_is_affine_only_at_first_ends_on_the_plain_loop():
    algorithm = Hooked(lambda g, p, client, name: g.sign() if client.round > 1 else g)
    assert_as_plain(made(logistic), [9, 6], {"compiled", "plain"}, algorithm=algorithm, rounds=2)


def twice():
    shared = nn.Linear(4, 4)
    return logistic().extend([shared, nn.ReLU(), shared])


def partly_frozen():
    return logistic().requires_grad_(False).append(nn.Linear(4, 4))


@pytest.mark.parametrize(
    ("factory", "options"),
    [
        (twice, {}),
        (partly_frozen, {}),
        (lambda: logistic().append(nn.Tanh()), {}),
        (logistic, {"clip_norm": 0.1}),
        (logistic, {"optimizer": "adam"}),
    ],
)
def test_what_the_loop_cannot_do_is_not_offered_to_it(factory, options, caplog):
    assert "compiled" not in train(made(factory), [9, 6], "auto", **options)[1]
    assert not caplog.messages


def test_a_wrong_loop_is_left(monkeypatch, caplog):
    right = dense_kernels.take_steps

    def without_momentum(*parts):
        _, velocity, *_ = parts[-2]
        velocity[:] = 0
        right(*parts)

    monkeypatch.setattr(compiled, "CALL_WORK", 1)
    monkeypatch.setattr(dense_kernels, "take_steps", without_momentum)
    assert_as_plain(made(logistic), [9, 6], {"plain"}, momentum=0.5)
    assert "the compiled path differs" in caplog.text


def test_what_is_compiled_at_installation_is_what_runs():
    compile_dense_kernels()
    signatures = dense_kernels.take_steps.signatures
    for path in ("auto", "lockstep"):
        assert "plain" not in train(made(Tutorial, torch.float32), [9, 6], path)[1]
    assert dense_kernels.take_steps.signatures == signatures


def test_divergence_shows():
    updates, used = train(made(Tutorial, torch.float32), [30, 30], "auto", lr=1e12)
    assert used == {"compiled"}
    assert not weighted_mean(updates)["first.weight"].isfinite().all()
