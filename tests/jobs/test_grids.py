"""An experiment's grid, and the axes that an arm sweeps its own way."""

import itertools

import pytest

from fedreplay.errors import FedreplayError
from fedreplay.jobs.arms import matching_arm
from fedreplay.jobs.configuration import Replay, compose_job
from fedreplay.jobs.launching import composing

EXPERIMENT = """# @package _global_
replay:
  grid:
    stragglers: [0.0, 0.5]
    fedprox: {mu: [0.3]}
    aggregator: [fedavg, median]
  arms:
    plain: algorithm=fedavg
    proximal: algorithm=fedprox fedprox.mu=1e-3,1
"""


def test_a_grid_takes_shares_names_lists_and_nested_keys():
    grid = {"a.b": [0.5, None], "c": {"d": ["x", True]}, "+model.e": [[1, 2]], "f": [1]}
    replay = Replay(arms={"arm": "f=0.1,0.2 g=[1,2] h.i=x,y"}, grid=grid)
    assert replay.overrides("arm") == ["g=[1,2]"]
    assert replay.axes("arm") == {
        "a.b": ["a.b=0.5", "a.b=null"],
        "c.d": ["c.d=x", "c.d=true"],
        "model.e": ["+model.e=[1,2]"],
        "f": ["f=0.1", "f=0.2"],
        "h.i": ["h.i=x", "h.i=y"],
    }


@pytest.mark.parametrize("values", [5, []])
def test_an_axis_needs_a_list(values):
    with pytest.raises(FedreplayError, match="arm a needs a list of values for edges"):
        Replay(arms={"a": ""}, grid={"edges": values}).axes("a")


def test_a_job_is_its_arms_at_the_points_of_the_grid_and_nowhere_else(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/shares.yaml").write_text(EXPERIMENT)

    def job(*overrides):
        return compose_job(
            [f"hydra.searchpath=[file://{tmp_path}]", "experiment=shares", *overrides]
        )

    with composing():
        replay = job().replay
        for arm in replay.arms:
            for point in list(itertools.product(*replay.axes(arm).values()))[::3]:
                assert matching_arm(job(f"arm={arm}", *point)) == arm
        assert (
            matching_arm(job("algorithm=fedprox", "fedprox.mu=0.001", "stragglers=.5"))
            == "proximal"
        )
        assert matching_arm(job("arm=plain", "stragglers=0.4")) is None
        assert matching_arm(job("arm=plain", "aggregator=krum")) is None
