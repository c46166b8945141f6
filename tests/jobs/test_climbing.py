"""An experiment that tunes its own arms."""

import math
import sys

import pandas as pd
import pytest

from fedreplay.analysis.crossing import rounds_to_reach
from fedreplay.jobs.climbing import _against, around
from fedreplay.jobs.lists import JobList
from fedreplay.jobs.tuning import Trial, best_trial
from fedreplay.tracking.store import Store
from tests.processes import fedreplay, main, runs

CONFIG = """# @package _global_
defaults:
  - override /data: mnist5k
  - override /model: logistic
data: {train_samples: 200}
clients: 2
rounds: 2
pictures: false
replay:
  tune:
    lr: [1.0e-7, 1.0e-6, 1.0e-5, 1.0e-4, 1.0e-3, 0.05, 1.0e+30]
  arms: {only: ""}
  controls: {fixed: lr=0.05}
"""
MODULE = """
from fedreplay.analysis.paper import Experiment, Paper
PAPER = Paper("steep", "Steep", ["mnist5k"], [Experiment("slope", "a slope", [])])
"""


def logged_rounds(run):
    return len(Store("results").client.get_metric_history(run.info.run_id, "val_accuracy"))


def curve(*values, name="val_accuracy", every=1):
    return pd.DataFrame({name: values}, index=range(every, every * len(values) + 1, every))


def test_a_crossing_is_interpolated_from_the_best_value_so_far():
    dipping = curve(0.5, 0.8, 0.6, 1.0, every=10)
    assert rounds_to_reach(dipping, "val_accuracy", 0.9) == pytest.approx(35)
    assert rounds_to_reach(dipping, "val_accuracy", 0.8) == 20
    assert rounds_to_reach(dipping, "val_accuracy", 0.4) == 10
    assert rounds_to_reach(curve(0.5, 0.8), "val_accuracy", 0.9) == math.inf
    assert rounds_to_reach(curve(9, 5, 1, name="val_rmse"), "val_rmse", 2) == 2.75


def test_of_runs_that_stop_the_first_to_arrive_wins_however_high_the_others_end():
    curves = {("slow",): [curve(0.1, 0.2, 0.99)], ("quick",): [curve(0.25, 0.75)]}
    assert best_trial(curves, 0.5) == Trial(("quick",), "rounds_to_target", 1.5)
    assert best_trial(curves, 0.999).point == ("slow",)


def test_neighbours_lie_along_one_ladder_at_a_time():
    assert set(around([("a", "y")], ["abc", "xyz"])) == set(map(tuple, ["ay", "by", "ax", "az"]))


@pytest.fixture
def replay(here, monkeypatch):
    (here / "steep/conf/experiment").mkdir(parents=True)
    (here / "steep/conf/experiment/slope.yaml").write_text(CONFIG)
    (here / "steep/__init__.py").write_text(MODULE)
    yield lambda *more: main(monkeypatch, "replay", "steep", "hydra.launcher.n_jobs=1", *more)
    sys.modules.pop("steep", None)


def test_an_arm_takes_the_rate_that_its_trials_climb_to_and_no_other_run_counts_as_it(replay):
    fedreplay("--config-dir", "steep/conf", "experiment=slope", "arm=only", "lr=0.001")
    replay("--controls")
    params = pd.DataFrame(run.data.params for run in runs()).astype({"lr": float})
    trials, others = params[params["tuning"] == "true"], params[params["tuning"] == "false"]
    assert sorted(trials["lr"]) == [1e-5, 1e-4, 1e-3, 0.05, 1e30]
    assert set(trials["seed"]) == {"1000"}
    assert set(trials["arm"]) == {"null"}
    assert others[["arm", "lr"]].to_numpy().tolist() == [
        ["null", 0.001],
        ["only", 0.05],
        ["fixed", 0.05],
    ]
    with pytest.raises(SystemExit, match=r"lr=0\.05 is the best for arm=only, and an end"):
        replay("replay.tune.lr=[0.0001,0.001,0.05]")


def test_in_a_race_to_a_target_rivals_get_only_the_rounds_that_the_leader_needed(replay):
    replay("replay.tune.lr=[1e-7,0.05,1e-6]", "stop_at=0.5", "replay.arms.only='rounds=50'")
    leader, *rivals, final = runs()
    needed = logged_rounds(leader)
    assert (leader.data.params["lr"], leader.data.params["rounds"]) == ("0.05", "50")
    assert [logged_rounds(rival) for rival in rivals] == [needed, needed]
    assert needed < 50
    assert [final.data.params[key] for key in ("lr", "rounds")] == ["0.05", "50"]


@pytest.mark.parametrize(
    ("setting", "more"),
    [
        ("eval_every=1", ("rounds=44",)),
        ("eval_every=10", ("rounds=50",)),
        ("eval_every=40", ("rounds=60",)),
        ("lr_schedule=cosine", ()),
        ("edges=2 transfer.enabled=true", ()),
    ],
)
def test_a_rival_is_cut_short_only_where_that_changes_none_of_its_scores(here, setting, more):
    jobs = JobList(["rounds=60", *setting.split()], None)
    leader = Trial(("lr=0.1",), "rounds_to_target", 43.2)
    assert _against(leader, [("lr=1",)], jobs, ()) == [("lr=0.1",), ("lr=1", *more)]


@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ("replay.tune.lr=[0.1,1]", "three values or more for lr"),
        ("replay.arms.only='lr=1'", "arm only sets lr, which replay.tune chooses"),
        ("seed=3", "tuning has a seed of its own"),
    ],
)
def test_tuning_that_cannot_work_is_refused_before_any_run(replay, here, override, complaint):
    with pytest.raises(SystemExit, match=complaint):
        replay(override)
    assert not (here / "results").exists()
