import numpy as np
import pytest

from fedreplay.analysis.claims import judge
from fedreplay.analysis.study import Study
from fedreplay.data.sources import load_dataset
from fedreplay.experiments.fedprox import DIGITS, SYNTHETIC
from fedreplay.experiments.fedprox.digits import deal, standardized
from fedreplay.settings import DataSettings
from tests.analysis.made_up import results_of, run


def test_each_client_has_its_two_digits_five_times_at_least_and_no_image_is_dealt_twice():
    labels = np.arange(70_000) % 10
    clients = deal(labels, np.random.default_rng(0))
    counts = np.array([np.bincount(labels[rows], minlength=10) for rows in clients])
    assert np.flatnonzero(counts[3]).tolist() == [3, 4]
    assert np.flatnonzero(counts[999]).tolist() == [0, 9]
    assert (counts >= 5).sum() == (counts > 0).sum() == 2000
    dealt = np.concatenate(clients)
    assert len(set(dealt)) == len(dealt) == pytest.approx(69_000, abs=200)
    assert counts.max() > 20 * np.median(counts[counts > 0])


def test_each_pixel_has_its_own_scale_and_a_blank_one_stays_zero():
    images = np.array([[0, 10, 7], [200, 12, 7]], np.uint8)
    assert standardized(images)[1] == pytest.approx([100 / 100.001, 1 / 1.001, 0])


def test_every_client_keeps_a_tenth_of_its_images_for_testing(real_data):
    dataset = load_dataset(DataSettings(DIGITS), real_data, seed=0)
    trained = np.bincount(np.r_[dataset.owners, dataset.validation_owners])
    tested = np.bincount(dataset.test_owners)
    assert len(trained) == 1000
    assert (trained == (0.9 * (trained + tested)).astype(int)).all()
    assert (dataset.test.labels.numpy() - dataset.test_owners % 10).tolist().count(0) > 3000


def test_orders_pair_the_seeds_and_read_only_the_last_twenty_rounds():
    facts = {"experiment": SYNTHETIC.name, "dataset": "synthetic", "profile": "standard"}
    ends = {"kept_0": 0.2, "dropped_50": 0.15, "kept_50": 0.16, "dropped_90": 0.17}
    made = [
        run([0.99] * 5 + [end + seed / 7] * 20, seed, arm=arm, scaled_down="false", **facts)
        for arm, end in ends.items()
        for seed in range(5)
    ]
    judged = judge(SYNTHETIC.claims, Study.best(results_of(made), SYNTHETIC.name))
    decided = {
        j.claim.text: (round(j.measured.mean, 6), j.verdict) for j in judged if j.measured.count
    }
    assert decided == {
        "keeping partial work beats dropping it, at 50% stragglers, points": (1, "reproduced"),
        "more stragglers hurt FedAvg more: 0% over 50%, points": (5, "reproduced"),
        "more stragglers hurt FedAvg more: 50% over 90%, points": (-2, "not reproduced"),
    }
