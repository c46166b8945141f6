"""The check before a fast path: it catches a wrong one, and passes the right ones."""

import pytest
import torch
from torch import nn

from fedreplay import models
from fedreplay.learning import comparison
from fedreplay.learning.aggregation import weighted_mean
from fedreplay.learning.evaluation import Evaluator
from fedreplay.learning.stacked import dense, layers, lockstep
from fedreplay.learning.weights import moved, weights_of
from fedreplay.learning.workers import Workers
from tests.learning.training import (
    SAMPLES,
    SHAPE,
    TASK,
    made,
    one_round,
    textbook,
    train,
    trainer_of,
)
from tests.samples import DEVICES

LINEAR, NORM, STEP = dense.Linear.__call__, layers.Norm._ignoring_padding, lockstep.optimizer_step


def normed():
    return nn.Sequential(
        nn.Conv2d(1, 2, 4, 4), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4)
    )


def wrong_scores(self, x, step):
    return 1.1 * LINEAR(self, x, step)


def wrong_gradient(self, x, step):
    return LINEAR(self, 0.97 * x + 0.03 * x.detach(), step)


def first_clients_weights(self, x, step):
    shared = {name: t[:1].detach() + t - t.detach() for name, t in step.weights.items()}
    return LINEAR(self, x, layers.Step(shared))


def counting_padding(self, x, step, real):
    return NORM(self, x, step, torch.ones_like(real))


def forgetting_momentum(parameters, gradients, moments, *rest):
    torch._foreach_zero_([velocity for (velocity,) in moments.values()])
    STEP(parameters, gradients, moments, *rest)


def failing(*_):
    raise RuntimeError("no kernel\nfor this")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("owner", "name", "fault", "reason"),
    [
        (dense.Linear, "__call__", wrong_scores, "own steps in the loss"),
        (dense.Linear, "__call__", wrong_gradient, "own steps in 0.weight"),
        (dense.Linear, "__call__", first_clients_weights, "own steps in"),
        (layers.Norm, "_ignoring_padding", counting_padding, "own steps in"),
        (layers.BatchCounter, "__call__", lambda _, x, step: x, "in 1.num_batches_tracked"),
        (lockstep, "optimizer_step", forgetting_momentum, "own steps in"),
        (dense.Linear, "__call__", failing, "RuntimeError: no kernel"),
    ],
)
def test_a_wrong_fast_path_is_left(owner, name, fault, reason, device, monkeypatch, caplog):
    monkeypatch.setattr(owner, name, fault)
    updates, used = train(made(normed, torch.float32), [9, 14], "auto", device, momentum=0.5)
    (line,) = caplog.messages
    assert reason in line
    assert "\n" not in line
    assert used == {"plain"}
    torch.testing.assert_close(
        [update.weights for update in updates],
        textbook(normed, [9, 14], momentum=0.5),
        rtol=0,
        atol=1e-5,
        check_dtype=False,
        check_device=False,
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("path", ["fused", "pooled"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_other_paths_are_checked_too(path, precision, device, monkeypatch):
    model = made(normed, torch.float32)
    options = {"only_mean": True, "freeze_norm": True, "precision": precision}
    assert train(model, [3, 4], path, device, **options)[1] == {path}
    monkeypatch.setattr(dense.Linear, "__call__", wrong_gradient)
    assert train(model, [3, 4], path, device, **options)[1] == {"plain"}


@pytest.mark.parametrize("device", DEVICES)
def test_a_wrong_stacked_evaluation_is_left(device, monkeypatch, caplog):
    model, workers = made(normed), Workers(2, device)
    given = (moved(weights_of(model), workers.device), SAMPLES.to(workers.device))
    right = Evaluator(model, TASK, workers).score(*given).loss
    assert not caplog.messages
    monkeypatch.setattr(dense.Linear, "__call__", wrong_scores)
    assert Evaluator(model, TASK, workers).score(*given).loss == pytest.approx(right, abs=1e-9)
    assert "evaluation takes the plain loop" in caplog.text


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("freeze_norm", [False, True])
@pytest.mark.parametrize("network", [models.flamas_cnn, models.mlp, models.xray_cnn])
def test_our_own_models_raise_no_alarm(network, freeze_norm, precision, device, caplog):
    model = made(lambda: network(SHAPE, 4), torch.float32)
    options = {"freeze_norm": freeze_norm, "precision": precision, "momentum": 0.9}
    for path in ("fused", "pooled"):
        updates, used = train(model, [2, 2], path, device, 1, only_mean=True, **options)
        assert "plain" not in used
    workers = Workers(1, device)
    Evaluator(model, TASK, workers).score(weighted_mean(updates), SAMPLES.to(workers.device))
    assert not caplog.messages


def test_a_path_is_checked_once_whatever_the_rate(monkeypatch):
    checked = []
    monkeypatch.setattr(comparison.Comparison, "difference", lambda _, path: checked.append(path))
    model = made(normed)
    trainer = trainer_of(model, Workers(1))
    one_round(trainer, weights_of(model), [9, 14], lr=0.5)
    updates = one_round(trainer, weights_of(model), [9, 14], lr=0.02)
    assert checked == ["lockstep"]
    torch.testing.assert_close([u.weights for u in updates], textbook(normed, [9, 14]))


def test_rounding_that_tips_a_relu_is_no_alarm(monkeypatch):
    """The tipping is made up here, since where it happens depends on the processor."""

    def tipped(self, x, step):
        return (wrong_gradient if x.dtype == torch.float32 else LINEAR)(self, x, step)

    monkeypatch.setattr(dense.Linear, "__call__", tipped)
    assert train(made(normed, torch.float32), [9, 14], "auto")[1] == {"lockstep"}


def test_a_gross_fault_in_float32_alone_is_one(monkeypatch):
    def blocked(self, x, step):
        return LINEAR(self, x.detach() if x.dtype == torch.float32 else x, step)

    monkeypatch.setattr(dense.Linear, "__call__", blocked)
    assert train(made(normed, torch.float32), [9, 14], "auto")[1] == {"plain"}
