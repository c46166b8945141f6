import math
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fedreplay.analysis.catalogue import load_paper
from fedreplay.analysis.claims import (
    Claim,
    NoGrowth,
    Order,
    judge,
    minus,
    near,
    percent_above,
    relative,
)
from fedreplay.analysis.measures import (
    best_accuracy,
    final_accuracy,
    per_round,
    rounds_to,
    running_total,
)
from fedreplay.analysis.statistics import (
    estimate,
    f1_score,
    holm,
    precision_recall,
    projected,
    two_sided_p,
    variance_ratio_then_t,
)
from fedreplay.analysis.study import MissingRunsError, Study
from tests.analysis.made_up_papers import made_up

FLAMAS = load_paper("flamas")
WOBBLE = np.array([-0.2, -0.1, 0, 0.1, 0.2])  # its 95% interval is 0.196 either way


def test_known_values():
    assert two_sided_p(2.29, 420) == pytest.approx(0.0225, abs=5e-5)
    assert f1_score(0.901, 0.946) == pytest.approx(0.923, abs=5e-4)
    assert precision_recall(8, 2, 8) == (0.8, 0.5)
    assert holm([0.01, math.nan, 0.04, 0.03]) == pytest.approx(
        [0.03, math.nan, 0.06, 0.06], nan_ok=True
    )


def test_an_estimate_of_differences_is_scipys_paired_test():
    first, second = np.random.default_rng(0).normal(size=(2, 7))
    ours, theirs = estimate(first - second), stats.ttest_rel(first, second)
    assert (ours.p, ours.low, ours.high) == pytest.approx(
        (theirs.pvalue, *theirs.confidence_interval())
    )


@pytest.mark.parametrize(("scale", "welch"), [(1.9, False), (2.0, True)])
def test_the_papers_procedure_turns_to_welch_at_a_ratio_of_four(scale, welch):
    first, second = np.array([1.0, 2, 3]), scale * np.array([1.0, 1, 2, 3, 3])
    test = variance_ratio_then_t(first, second)
    assert (test.ratio, test.welch) == (pytest.approx(scale**2), welch)
    assert (test.t, test.p) == pytest.approx(
        tuple(stats.ttest_ind(first, second, equal_var=not welch))
    )


def test_measures_of_a_curve():
    curve = pd.DataFrame(
        {"val_accuracy": [0.5, 0.9, 0.8], "test_accuracy": [0.6, 0.85, 0.95], "cost": [1.0, 2, 4]},
        index=[10, 20, 25],
    )
    assert best_accuracy(curve) == 85
    assert (rounds_to(curve, 90), rounds_to(curve, 99)) == (25, math.inf)
    assert running_total(curve, "cost").tolist() == [10, 30, 50]
    assert per_round(curve, "cost") == 2


def judged(*cases, modified=False, **columns):
    runs = pd.DataFrame(
        [
            {"dataset": "mnist", "dataset_note": "", "profile": "standard", "scaled_down": "false"}
            | columns
        ]
    )
    claims = [Claim("", "", lambda _, v=values: pd.Series(v), rule) for values, rule in cases]
    return judge(claims, Study(None, FLAMAS, "exp1", runs, modified))


def verdicts(*cases, **options):
    return [each.verdict for each in judged(*cases, **options)]


@pytest.mark.parametrize(
    ("values", "rule", "verdict"),
    [
        (95.7 + WOBBLE, near(95), "reproduced"),
        (95.9 + WOBBLE, near(95), "undecided"),
        (96.3 + WOBBLE, near(95), "not reproduced"),
        (97.7 + WOBBLE, near(93, 97), "reproduced"),
        (95 + WOBBLE[:4], near(95), "undecided"),
        (1 + WOBBLE, Order(2), "reproduced"),
        (0.7 + WOBBLE, Order(2), "not reproduced"),
        (0.7 + WOBBLE, Order(), "reproduced"),
        (-1 + WOBBLE, Order(), "not reproduced"),
        (0.1 + WOBBLE, Order(), "undecided"),
        (0 * WOBBLE, Order(), "not reproduced"),
        (11 + WOBBLE, NoGrowth(), "not reproduced"),
        (9.7 + WOBBLE, NoGrowth(), "reproduced"),
        (-30 + 50 * WOBBLE, NoGrowth(), "reproduced"),
        (0.1 + 50 * WOBBLE, NoGrowth(), "reproduced"),
        (0.3 + 50 * WOBBLE, NoGrowth(), "undecided"),
        ([1, 1, 1, 1, math.inf], near(1), "undecided"),
    ],
)
def test_the_rule(values, rule, verdict):
    assert verdicts((values, rule)) == [verdict]


@pytest.mark.parametrize("scale", [0.001, 1000])
@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        (1.30 + WOBBLE / 10, "reproduced"),
        (1.19 + WOBBLE / 10, "reproduced"),  # up to 1.21
        (1.17 + WOBBLE / 10, "not reproduced"),  # up to 1.19
        (1.00 + WOBBLE / 10, "not reproduced"),
        (1.05 + WOBBLE, "undecided"),
    ],
)
def test_a_ratio_fails_under_half_as_far_from_one_as_the_papers(scale, ratios, verdict):
    behind = scale * pd.Series([3.0, 1, 4, 1, 5])
    gaps = relative(lambda _: ratios * behind, lambda _: behind)(None)
    assert verdicts((gaps, Order(percent_above(70, 50)))) == [verdict]


@pytest.mark.parametrize("pair", [minus, relative])
@pytest.mark.parametrize(
    ("slower", "faster", "verdict", "seeds"),
    [
        (200, math.inf, "undecided", 6),
        (math.inf, math.inf, "undecided", 6),
        (math.nan, math.inf, "reproduced", 5),
    ],
)
def test_a_seed_that_never_arrives_stays_in_its_claim(pair, slower, faster, verdict, seeds):
    first, second = pd.Series([*(200 + WOBBLE), slower]), pd.Series([*[100] * 5, faster])
    (found,) = judged((pair(lambda _: first, lambda _: second)(None), Order()))
    assert (found.verdict, found.measured.count) == (verdict, seeds)


def test_the_higher_of_two_negative_rewards_is_ahead():
    assert percent_above(-1, -2) == 50


def test_a_projection_is_the_estimate_of_more_values_with_that_mean_and_deviation():
    few, many = (stats.zscore(np.arange(count) ** 2, ddof=1) + 0.3 for count in (5, 40))
    assert astuple(projected(estimate(few), 40)) == pytest.approx(astuple(estimate(many)))


def test_an_undecided_claim_says_how_many_seeds_would_decide_it():
    """With a deviation of 1, the interval of n seeds is t(n - 1) / sqrt(n) either way: 0.55 at 15,
    0.47 at 20, 0.41 at 25, 0.23 at 70 and 0.198 at 100. At Holm's level for two, 0.54 at 20."""
    unit = stats.zscore(WOBBLE, ddof=1)

    def needed(*cases, **options):
        return [each.reason.rpartition("; ")[2] for each in judged(*cases, **options)]

    half = (0.5 + unit, Order())
    assert needed(half) == needed((unit, Order(1))) == ["about 20 seeds would decide it"]
    assert needed(half, (unit, Order())) == [
        "about 25 seeds would decide it",
        "over 1000 seeds would decide it",
    ]
    assert needed((95.8 + unit, near(95))) == ["about 100 seeds would decide it"]
    assert needed(half, scaled_down="true") == ["about 20 seeds at full size would decide it"]


@pytest.mark.parametrize(
    ("small", "verdicts"),
    [("exp1", ["not reproduced", "undecided"]), ("exp2", ["undecided", "not reproduced"])],
)
def test_a_claim_is_at_full_size_if_the_runs_that_it_uses_are(small, verdicts):
    results = made_up(("exp1", "a", "mnist", 0.1, 0.8), ("exp2", "a", "mnist", 0.1, 0.8))
    results.runs.loc[results.runs["experiment"] == small, "scaled_down"] = "true"
    claims = [
        Claim("", "", lambda s, name=name: s.other(name).by_seed("a", final_accuracy), near(95))
        for name in ("exp2", "exp1")
    ]
    assert [each.verdict for each in judge(claims, Study.best(results, "exp2"))] == verdicts


def test_orders_are_corrected_together():
    barely = (0.21 + WOBBLE, Order())
    assert verdicts(barely) == ["reproduced"]
    assert verdicts(barely, barely) == ["undecided"] * 2
    assert verdicts(barely, ([], Order())) == ["undecided"] * 2


def test_only_the_papers_own_runs_decide():
    cases = ((95 + WOBBLE, near(95)), (80 + WOBBLE, near(95)))
    assert verdicts(*cases, scaled_down="true") == ["reproduced", "undecided"]
    assert (
        verdicts(*cases, dataset="mnist5k") == verdicts(*cases, modified=True) == ["undecided"] * 2
    )


def test_the_other_papers_data_and_doubtful_runs_decide_nothing():
    case = (95 + WOBBLE, near(95))
    assert verdicts(case, dataset="covid_xray") == verdicts(case, flaw="Doubtful.") == ["undecided"]


def test_missing_runs_name_their_command():
    def measure(_):
        raise MissingRunsError("exp3")

    study = Study(None, FLAMAS, "exp3", pd.DataFrame())
    (judged,) = judge([Claim("", "", measure, near(1))], study)
    assert (judged.verdict, judged.note) == ("undecided", "runs are missing: make exp3 SEEDS=5")
