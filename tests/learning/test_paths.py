"""Every fast path against the plain loop, and the plain loop against torch's own parts."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedreplay import models
from fedreplay.algorithms.fedprox import FedProx, FedproxSettings
from fedreplay.learning import trainer
from fedreplay.learning.aggregation import weighted_mean
from fedreplay.learning.evaluation import Evaluator
from fedreplay.learning.local import LocalTraining, Participant, batches
from fedreplay.learning.stacked import choice
from fedreplay.learning.weights import sha256
from fedreplay.learning.workers import Workers
from tests.learning.training import SAMPLES, SHAPE, TASK, assert_same, made, train
from tests.samples import DEVICES, seeded


class Functional(nn.Module):
    """Written as tutorials write it."""

    def __init__(self):
        super().__init__()
        self.conv, self.dense = nn.Conv2d(1, 19, 4, bias=False), nn.Linear(19 * 36, 4)

    def forward(self, x):
        x = F.relu(F.max_pool2d(F.dropout2d(self.conv(x), 0.3, self.training), 2))
        x = F.dropout(x.view(x.size(0), -1), training=self.training)
        return F.log_softmax(self.dense(x), dim=1)


class Residual(nn.Module):
    def __init__(self, noisy=False):
        super().__init__()
        self.inner, self.norm = nn.Conv2d(1, 1, 3, padding=1), nn.BatchNorm1d(256)
        self.outer, self.noisy = nn.Linear(256, 4), noisy

    def forward(self, x):
        x = x + self.inner(x) + (torch.randn_like(x) if self.noisy else 0)
        return self.outer(self.norm(x.view(len(x), -1)))


def normed():
    return nn.Sequential(
        *(nn.Conv2d(1, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(inplace=True)),
        *(nn.Conv2d(3, 5, 3, padding="same"), nn.BatchNorm2d(5), nn.ReLU(), nn.MaxPool2d(2)),
        *(
            nn.Flatten(),
            nn.Linear(320, 6),
            nn.BatchNorm1d(6, eps=0.1),
            nn.Dropout(0.2),
            nn.Linear(6, 4),
        ),
    )


def strided():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, (3, 2)), nn.MaxPool2d(2), nn.Tanh(), nn.Dropout(0.1)),
        *(nn.Conv2d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), nn.GELU()),
        *(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 4, bias=False)),
    )


STACKABLE = {
    "flamas": lambda: models.flamas_cnn(SHAPE, 4),
    "mlp": lambda: models.mlp(SHAPE, 4),
    "functional": Functional,
    "normed": normed,
    "strided": strided,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", STACKABLE)
@seeded(8)
@given(
    sizes=st.lists(st.integers(1, 21), min_size=2, max_size=5),
    options=st.fixed_dictionaries(
        {
            "epochs": st.integers(1, 2),
            "batch_size": st.integers(3, 8),
            "momentum": st.sampled_from([0.5, 0.0]),
            "algorithm": st.sampled_from([FedProx(FedproxSettings(0.3)), None]),
            "freeze_norm": st.booleans(),
        }
    ),
)
def test_lockstep_and_fused_match_the_plain_loop(name, device, sizes, options):
    model = made(STACKABLE[name])
    plain, _ = train(model, sizes, "plain", rounds=2, **options)
    for path in ("lockstep", "fused"):
        fast, used = train(model, sizes, path, device, workers=1, rounds=2, **options)
        assert used == {path}
        for ours, theirs in zip(fast, plain, strict=True):
            assert_same(ours.weights, theirs.weights)
            assert (ours.loss, ours.squared_loss) == pytest.approx(
                (theirs.loss, theirs.squared_loss)
            )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", STACKABLE)
@seeded(8)
@given(sizes=st.lists(st.integers(1, 9), min_size=2, max_size=12))
def test_a_pooled_round_is_the_mean_of_the_plain_steps(name, device, sizes):
    model, options = made(STACKABLE[name]), {"batch_size": 9, "freeze_norm": True, "momentum": 0.9}
    plain, _ = train(model, sizes, "plain", rounds=4, **options)
    pooled, used = train(
        model, sizes, "auto", device, workers=1, only_mean=True, rounds=4, **options
    )
    assert used == {"pooled"}
    assert_same(weighted_mean(pooled), weighted_mean(plain))
    assert [u.loss for u in pooled] == pytest.approx([u.loss for u in plain])


@pytest.mark.parametrize("device", DEVICES)
def test_the_xray_network_matches_too(device):
    model = made(lambda: models.xray_cnn(SHAPE, 4))
    options = {"freeze_norm": True, "only_mean": True}
    plain, fast = (
        train(model, [2, 3, 1], path, device, **options)[0] for path in ("plain", "auto")
    )
    assert_same(weighted_mean(fast), weighted_mean(plain))


@pytest.mark.parametrize(
    "change", [{"epochs": 2}, {"batch_size": 2}, {"only_mean": False}, {"freeze_norm": False}]
)
def test_a_round_is_not_pooled_unless_that_is_exact(change):
    options = {"only_mean": True, "freeze_norm": True} | change
    assert "pooled" not in train(made(normed), [3, 3], "auto", **options)[1]


def test_each_epoch_visits_each_sample_once_in_a_new_order():
    rows = batches(Participant(0, 0, np.arange(10), 6), 1, LocalTraining(0, 2, 4)).reshape(2, -1)
    assert [sorted(epoch[epoch >= 0]) for epoch in rows] == [list(range(10))] * 2
    assert rows[0].tolist() != rows[1].tolist()


@pytest.mark.parametrize("factory", [Residual, normed])
@pytest.mark.parametrize(("sizes", "tracked"), [([5, 9], [1, 2]), ([1, 2], [0, 1])])
def test_short_and_lone_batches_train_with_batch_norm(factory, sizes, tracked):
    model = made(factory)
    updates, _ = train(model, sizes, "auto")
    *_, counter = (name for name in model.state_dict() if name.endswith("tracked"))
    first = next(iter(model.state_dict()))
    assert [update.weights[counter].item() for update in updates] == tracked
    assert not any(torch.equal(u.weights[first], model.state_dict()[first]) for u in updates)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("path", ["plain", "fused", "lockstep"])
def test_one_sample_uses_running_statistics_only_where_pytorch_has_no_answer(path, device):
    model = made(lambda: normed()[:-2].append(nn.Linear(6, 4)))
    (ours, _), used = train(model, [1, 3], path, device, workers=1)
    model[9].eval()  # the dense layer's norm, which gets one value a channel
    scores = model((SAMPLES.inputs[:1].double() - 128) / 64)
    F.cross_entropy(scores, SAMPLES.labels[:1]).backward()
    torch.optim.SGD(model.parameters(), 0.02).step()
    assert used == {path}
    assert_same(ours.weights, dict(model.state_dict()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "factory",
    [*STACKABLE.values(), lambda: Residual(noisy=True), lambda: models.resnet18(SHAPE, 4)],
)
def test_the_same_seed_gives_the_same_bits_and_spares_the_global_generator(factory, device):
    model, before = made(factory, torch.float32), torch.get_rng_state()
    runs = [train(model, [8, 9, 12], "auto", device, rounds=2)[0] for _ in range(2)]
    assert sha256(weighted_mean(runs[0])) == sha256(weighted_mean(runs[1]))
    assert torch.equal(torch.get_rng_state(), before)


def test_frozen_parameters_stay():
    model = made(STACKABLE["flamas"])
    model[0].weight.requires_grad_(False)
    for update in train(model, [8, 8], "auto")[0]:
        assert torch.equal(update.weights["0.weight"], model[0].weight)
        assert not torch.equal(update.weights["0.bias"], model[0].bias)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("path", ["plain", "auto"])
def test_bfloat16_is_close_to_float32_and_keeps_float32_weights(path, device):
    model = made(STACKABLE["mlp"], torch.float32)
    full, half = (
        weighted_mean(train(model, [16, 16], path, device, precision=precision)[0])
        for precision in ("float32", "bfloat16")
    )
    torch.testing.assert_close(half, full, rtol=0, atol=3e-3)
    assert sha256(half) != sha256(full)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("factory", [*STACKABLE.values(), Residual])
def test_evaluation_is_the_models_own_forward_pass(factory, device):
    model, workers = made(factory), Workers(2, device)
    (update,), _ = train(model, [30], "auto", device)
    score = Evaluator(model, TASK, workers).score(update.weights, SAMPLES.to(workers.device))
    model.eval().load_state_dict(update.weights)
    scores = model((SAMPLES.inputs.double() - 128) / 64)
    assert score.loss == pytest.approx(F.cross_entropy(scores, SAMPLES.labels).item(), abs=1e-9)
    assert score.headline == (scores.argmax(dim=1) == SAMPLES.labels).sum().item() / 200
    assert score.confusion.sum(axis=1).tolist() == [50] * 4


def test_the_papers_networks_have_the_papers_sizes():
    sizes = [
        sum(p.numel() for p in net().parameters()) for net in (models.flamas_cnn, models.xray_cnn)
    ]
    assert sizes == [21_840, 1_144_161]


@pytest.mark.parametrize(("workers", "path"), [(2, "fused"), (3, "plain")])
def test_a_lone_client_leaves_our_kernels_only_for_more_than_two_cores(workers, path, monkeypatch):
    monkeypatch.setattr(trainer, "THREAD_FLOPS", 1)  # any step is a large one
    monkeypatch.setattr(choice, "KERNEL_FLOPS", 1)
    _, used = train(made(STACKABLE["flamas"]), [12], "auto", workers=workers)
    assert used == {path}
