"""exp7 has only some points of its grid."""

import pytest

from fedreplay.analysis.claims import judge
from fedreplay.analysis.study import Study
from fedreplay.commands.replay import _cells
from fedreplay.experiments.trust_selection.exp7 import STAND_IN, figure_5
from fedreplay.jobs.lists import JobList
from tests.analysis.made_up import results_of, seeds_of

ACCURACY = {
    "tdrft": {(10, 50): 90, (10, 150): 92, (20, 150): 93, (30, 150): 94, (40, 150): 95},
    "drft": {(10, 50): 89, (10, 150): 90, (50, 150): 87},
    "tdrf": {(10, 50): 89, (10, 150): 88},
    "rr": {(10, 50): 86, (10, 150): 86},
    "rs": {(10, 50): 84, (10, 150): 87},
}
ACCURACY["tdrft"][50, 150] = 96
POINTS = [(arm, *point) for arm, points in ACCURACY.items() for point in points]


def study_of(points):
    made = []
    for arm, edges, devices in points:
        finals = [ACCURACY[arm][edges, devices] / 100 + (seed - 2) / 500 for seed in range(5)]
        place = {"arm": arm, "edges": str(edges), "clients_per_edge": str(devices)}
        made += seeds_of(finals, experiment="exp7", scaled_down="false", profile="paper", **place)
    results = results_of(made)
    results.runs["dataset"] = "covid_xray"
    return Study.best(results, "exp7")


def judged(study):
    return {each.claim.text: each for each in judge(study.declared.claims, study)}


def test_the_papers_profile_runs_these_points():
    replay = JobList(["experiment=exp7", "profile=paper"]).base.replay
    wanted = [(f"arm={arm}", f"edges={e}", f"clients_per_edge={d}") for arm, e, d in POINTS]
    assert sorted(dict(_cells(replay, set()))) == sorted(wanted)


def test_orders_take_the_shared_points_and_ten_independent_edges_stand_for_fifty():
    claims = judged(study_of(POINTS))
    expected = {
        "TDRFT accuracy at 10 edges, %": 91,
        "TDRFT accuracy at 30 edges, %": 94,
        "TDRFT is more accurate than TDRF, points": (1 + 4) / 2,
        "TDRFT is more accurate than DRFT, points": (1 + 2 + 9) / 3,
        "TDRFT holds up better with size than TDRF, points": 6 + 1,
        "TDRFT holds up better with size than DRFT, points": 6 + 2,
    }
    assert {text: claims[text].measured.mean for text in expected} == pytest.approx(expected)
    assert not [each.reason for each in claims.values() if each.obstacle]
    saying = [text.split()[-2] for text, each in claims.items() if STAND_IN[:-1] in each.note]
    assert saying == ["TDRF,", "RR,", "RS,"]


def test_a_part_of_the_runs_decides_its_own_claims_and_is_drawn():
    study = study_of([point for point in POINTS if point[1] < 50])
    claims = judged(study)
    assert claims["TDRFT accuracy at 40 edges, %"].verdict == "undecided"
    assert claims["TDRFT accuracy at 30 edges, %"].verdict == "not reproduced"
    assert "PROFILE=paper" in claims["TDRFT holds up better with size than RS, points"].reason
    tdrft, _, level, *_ = figure_5(study).axes[1].lines
    assert tdrft.get_ydata() == pytest.approx([92, 93, 94, 95])
    assert level.get_ydata() == pytest.approx([88, 88])
    assert list(level.get_xdata()) == [10, 50]
