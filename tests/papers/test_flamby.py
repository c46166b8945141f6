import numpy as np
import pytest
import torch

from fedreplay.analysis.claims import judge
from fedreplay.analysis.study import Study
from fedreplay.experiments.flamby import PAPER
from fedreplay.experiments.flamby.heart import ARMS
from fedreplay.experiments.flamby.hospitals import only
from fedreplay.experiments.flamby.weighted_scaffold import WeightedScaffold
from fedreplay.learning.local import Update
from tests.analysis.made_up import results_of, run


def test_a_band_is_one_point_or_the_authors_wider_interval():
    assert ARMS["centralized"].margin == 1
    assert ARMS["fedavg"].margin == pytest.approx(2.776 * 2.7 / 5**0.5, abs=1e-3)


def test_the_last_model_is_judged_and_not_the_best():
    facts = {"experiment": "flamby_heart", "dataset": "heart_disease", "scaled_down": "false"}
    made = [
        run([0.748, last + seed / 1000], seed, arm=arm, profile="standard", **facts)
        for arm, last in (("fedavg", 0.77), ("fedprox", 0.79))
        for seed in range(5)
    ]
    study = Study.best(results_of(made), "flamby_heart")
    verdicts = {j.claim.text: j.verdict for j in judge(PAPER.experiments[0].claims, study)}
    assert verdicts["FedAvg: accuracy, %"] == "reproduced"
    assert verdicts["FedProx: accuracy, %"] == "not reproduced"


def test_a_hospital_alone_is_one_client_with_its_own_rows():
    assert [rows.tolist() for rows in only(np.array([0, 2, 1, 2]), hospital=2)] == [[1, 3]]


def test_the_weighted_control_is_the_mean_by_size():
    zero = {"w": torch.zeros(1)}
    scaffold = WeightedScaffold(clients=2, parameters=zero)
    updates = [Update(0, zero, 1, extras=zero), Update(1, zero, 3, extras={"w": torch.ones(1)})]
    scaffold.aggregate(zero, updates)
    assert scaffold.control["w"].item() == pytest.approx(0.75)
