import weakref
from dataclasses import replace

import pytest
import torch

from fedreplay.learning import trainer, waves
from fedreplay.learning.aggregation import Median, weighted_mean
from fedreplay.learning.local import Cohort
from fedreplay.learning.weights import moved, weights_of
from fedreplay.learning.workers import Workers
from fedreplay.settings import AttackSettings
from fedreplay.simulation import simulate
from tests.algorithms.runs import network, small_run
from tests.learning.training import LR, assert_same, made, participants_of, train, trainer_of
from tests.samples import DEVICES

SIZES = [9, 4, 7, 2, 11, 5, 6]


@pytest.fixture
def small_waves(monkeypatch):
    def shrink():
        monkeypatch.setattr(waves, "WAVE_BYTES", 1)
        monkeypatch.setattr(waves, "HOOKED_BYTES", 1)

    return shrink


def masked():
    model = network()
    model.register_buffer("mask", torch.tensor([0.1, -torch.inf, 0.7], dtype=torch.float64))
    return model


@pytest.mark.parametrize("path", ["plain", "auto"])
def test_a_large_round_keeps_only_its_mean(small_waves, path):
    each, _ = train(made(masked), SIZES, path, workers=1, only_mean=True)
    small_waves()
    summed, _ = train(made(masked), SIZES, path, workers=1, only_mean=True)
    assert len({id(update.weights) for update in each}) == len(SIZES)
    assert all(update.weights is summed[0].weights for update in summed)
    assert_same(summed[0].weights, weighted_mean(each))
    assert summed[0].weights["mask"].tolist() == [0.1, -torch.inf, 0.7]
    assert [u.loss for u in summed] == pytest.approx([u.loss for u in each])


@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [
        ("fedavg", {"attack": AttackSettings(0.3, ["free_ride"])}),
        ("fedavg", {"attack": AttackSettings(0.3, ["sign_flip"])}),
        ("fedavg", {"parts": {"aggregator": Median()}, "edges": 2}),
        ("scaffold", {}),
        ("fednova", {}),
    ],
)
def test_waves_change_no_run(small_waves, algorithm, changes):
    whole, in_waves = (small_run(algorithm, clients=7, path="plain", **changes) for _ in range(2))
    simulate(whole)
    small_waves()
    simulate(in_waves)
    assert_same(in_waves.final_weights(), whole.final_weights())


def test_no_update_outlives_its_round():
    seen, alive = [], []

    run = small_run("fedavg", workers=2)
    run.edges[0].aggregator.aggregate = lambda weights, updates: (
        seen.extend(weakref.ref(update.weights["0.weight"]) for update in updates),
        weighted_mean(updates),
    )[1]
    simulate(run, lambda *_: alive.extend(ref() is not None for ref in seen))
    assert len(seen) == 12
    assert not any(alive)


@pytest.mark.parametrize("device", DEVICES)
def test_edges_train_as_lanes_of_one_tile(monkeypatch, device):
    monkeypatch.setattr(trainer, "LANES_OF_EDGES", {device})
    lanes, make_tile = [], trainer.Tile
    monkeypatch.setattr(trainer, "Tile", lambda *a: lanes.append(make_tile(*a)) or lanes[-1])
    model, workers = made(network), Workers(1, device)
    options = {"freeze_norm": True, "batch_size": 20}
    fast, plain = (trainer_of(model, workers, path, **options) for path in ("auto", "plain"))
    everyone, first = (
        participants_of(SIZES, fast.setup.training),
        moved(weights_of(model), workers.device),
    )
    cohort = Cohort(1, LR, first, [], only_mean=True)
    cohorts = [
        replace(cohort, participants=own, weights=first | {"0.weight": first["0.weight"] * scale})
        for own, scale in ((everyone[:2], 1), ([], 1), (everyone[1:], 2), (everyone[3:6], -1))
    ]
    for together, cohort in zip(fast.train_edges(cohorts), cohorts, strict=True):
        alone = plain.train(cohort)
        assert [u.loss for u in together] == pytest.approx([u.loss for u in alone])
        if alone:
            assert_same(weighted_mean(together), weighted_mean(alone))
    assert [tile.lanes for tile in lanes] == [3]
