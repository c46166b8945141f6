"""Composing once gives what Hydra itself gives, and a repeated sweep starts no workers."""

import pytest
from hydra import compose
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from omegaconf import OmegaConf

from fedreplay.jobs import compositions
from fedreplay.jobs.configuration import register_configs
from fedreplay.jobs.launching import composing
from fedreplay.jobs.sweeps import SweepError
from tests.processes import SMALL, fedreplay, hashes, runs

SWEEP = ["-m", *SMALL, "model=logistic", "hydra.launcher.n_jobs=1"]
LINES = [
    ["lr=0.3", "experiment=exp6", "+model.width=3", "seed=2", "replay.grid.edges=[2]"],
    ["experiment=exp6", "edges=2", "~lr", "++selector.x={a:1}", "hydra.job.name=mine"],
    ["experiment=exp6", "+optimizer=quick", "data={side:32}", "rounds=${seed}"],
]


def test_each_job_gets_the_config_that_hydra_would_compose(tmp_path, monkeypatch):
    (tmp_path / "optimizer").mkdir()  # a group that is named like a setting
    (tmp_path / "optimizer/quick.yaml").write_text("# @package _global_\nmomentum: 0.7\n")
    register_configs([])

    def composed():
        lines = ([*line, f"hydra.searchpath=[file://{tmp_path}]"] for line in LINES)
        with composing():
            return [OmegaConf.to_container(compose("config", line, True)) for line in lines]

    ours = composed()
    monkeypatch.setattr(ConfigLoaderImpl, "_load_configuration_impl", compositions._compose)
    assert ours == composed()
    assert ours[2]["momentum"] == 0.7


def test_a_longer_sweep_composes_no_more_often(here, monkeypatch):
    calls, original = [], compositions._compose
    monkeypatch.setattr(
        compositions, "_compose", lambda *a, **k: calls.append(a) or original(*a, **k)
    )
    counts = []
    for rates in ("lr=-1,-2", "lr=-1,-2,-3,-4,-5"):
        with pytest.raises(SweepError, match="above 0"):
            fedreplay(*SWEEP, rates)
        counts.append(len(calls))
    assert counts[1] == 2 * counts[0]


def test_a_repeated_sweep_says_the_same_without_workers(here, monkeypatch, capsys):
    def sweep(*overrides):
        with pytest.raises(SweepError, match=r"1 of the jobs failed\n.*lr=1e.*\n.*diverged"):
            fedreplay(*SWEEP, *overrides)
        return capsys.readouterr().out.splitlines()

    (first,) = sweep("lr=0.1,1e30")
    with monkeypatch.context() as patch:
        patch.setattr(BasicSweeper, "sweep", None)
        assert sweep("lr=0.1,1e30") == [f"{first} (finished before; force=true repeats it)"]
    assert len(runs()) == 2

    again = ["finished before" in line for line in sweep("lr=0.1,0.2,1e30")]
    assert again == [True, False]
    assert not any(
        "finished before" in line for line in sweep("lr=0.1,1e30", "data.train_samples=301")
    )
    assert len(set(hashes())) == 3


def test_an_edited_config_counts_from_the_next_command(here):
    (here / "mine/condition").mkdir(parents=True)
    for rate in (0.1, 0.2):
        (here / "mine/condition/own.yaml").write_text(f"# @package _global_\nlr: {rate}\n")
        fedreplay("--config-dir", "mine", *SWEEP, "condition=own")
    assert [run.data.params["lr"] for run in runs()] == ["0.1", "0.2"]


def test_an_arm_may_name_a_function_that_no_job_before_it_did(here):
    (here / "halves.py").write_text("def split(labels):\n    return [[0, 1], [2, 3], [4]]\n")
    (here / "mine/experiment").mkdir(parents=True)
    (here / "mine/experiment/two.yaml").write_text(
        "# @package _global_\nreplay: {arms: {usual: lr=0.1, own: partition=halves.split}}\n"
    )
    fedreplay("--config-dir", "mine", *SWEEP, "experiment=two", "arm=usual,own")
    assert {run.data.params["partition"] for run in runs()} == {"iid", "halves.split"}


def test_arms_that_are_typed_run_without_an_experiment(here):
    fedreplay(*SWEEP, "+replay.arms.slow='lr=0.1'", "+replay.arms.fast='lr=0.2'", "arm=slow,fast")
    assert [run.data.params["lr"] for run in runs()] == ["0.1", "0.2"]
