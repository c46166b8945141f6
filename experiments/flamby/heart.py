"""FLamby's benchmark on the heart disease data of four hospitals."""

import math
from dataclasses import dataclass
from functools import partial

import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from fedreplay.analysis import plots
from fedreplay.analysis.claims import Claim, near
from fedreplay.analysis.measures import PERCENT, final_accuracy
from fedreplay.analysis.paper import Experiment
from fedreplay.analysis.reported import legend_of_both, reported_point
from fedreplay.analysis.statistics import estimate
from fedreplay.analysis.study import Study
from fedreplay.analysis.tables import shown

THEIR_SEEDS = 5
BAND = "The band is one point, or the 95% interval of the authors' five seeds where that is wider."


def accuracy(arm: str, study: Study) -> pd.Series:
    """Of the last model, on the test rows of all hospitals."""
    return study.by_seed(arm, final_accuracy)


@dataclass(frozen=True)
class Reported:
    """The authors' published results."""

    name: str
    mean: float
    deviation: float

    @property
    def margin(self) -> float:
        error = self.deviation / math.sqrt(THEIR_SEEDS)
        return max(1.0, float(stats.t.ppf(0.975, THEIR_SEEDS - 1)) * error)


FEDERATED = {
    "fedavg": Reported("FedAvg", 74.8, 2.7),
    "fedprox": Reported("FedProx", 74.8, 2.7),
    "scaffold": Reported("SCAFFOLD", 74.8, 2.7),
    "fedadam": Reported("FedAdam", 77.9, 1.5),
    "fedyogi": Reported("FedYogi", 77.9, 1.5),
    "fedadagrad": Reported("FedAdagrad", 77.9, 1.5),
}
ARMS = {
    "centralized": Reported("centralized training", 79.5, 0.3),
    **FEDERATED,
    "cleveland": Reported("Cleveland alone", 78.4, 0.7),
    "hungary": Reported("Hungary alone", 72.7, 1.3),
    "switzerland": Reported("Switzerland alone", 48.3, 4.5),
    "long_beach": Reported("Long Beach alone", 61.1, 3.9),
}
# Each control, with the arm from which it differs in one thing, and what that is.
CONTROLS = {
    "fedavg_at_fedadams_rate": ("fedavg", "the clients' rate is FedAdam's 0.01"),
    "weighted_scaffold": ("scaffold", "the server weights the hospitals' corrections by size"),
    "fedavg_own_scale": ("fedavg", "each test row is standardized by its own hospital"),
    "centralized_hospitals_scale": (
        "centralized",
        "each training row is standardized by its own hospital",
    ),
    "centralized_own_scale": ("centralized_hospitals_scale", "and each test row too"),
}


def results(study: Study) -> Figure:
    """Each method's accuracy on the test rows of all hospitals, with its band in gray."""
    figure, (ax,) = plots.panels(height=4.6)
    for place, (arm, theirs) in enumerate(ARMS.items()):
        ours = estimate(accuracy(arm, study))
        band = ax.barh(place, 2 * theirs.margin, 0.7, theirs.mean - theirs.margin, color="0.88")
        star = reported_point(ax, theirs.mean, place - 0.15)
        ends = [ours.low, ours.mean, ours.high]
        (line,) = ax.plot(ends, [place + 0.2] * 3, markevery=[1], **plots.style(1, linestyle="-"))
    ax.set_yticks(range(len(ARMS)), [theirs.name for theirs in ARMS.values()])
    ax.invert_yaxis()
    ax.use_sticky_edges = False
    ax.set_xlabel("test accuracy, %")
    ax.legend([line], [f"mean of {plots.seeds(ours.count)}, and 95% interval"])
    legend_of_both(ax, {"mean of 5 seeds": star, "band": band[0]}, loc="upper left")
    return figure


def curves(study: Study) -> Figure:
    """The federated methods, round by round."""
    figure, (ax,) = plots.panels()
    series = {each.name: 100 * study.metric(a, "test_accuracy") for a, each in FEDERATED.items()}
    plots.bands(ax, series, "round", "test accuracy, %", bounds=PERCENT)
    return figure


def controls(study: Study) -> pd.DataFrame:
    """Our own variants. Each differs in one thing from the arm beside it."""
    rows = [
        {
            "arm": arm,
            "against": base,
            "what differs": change,
            "accuracy, %": shown(estimate(accuracy(arm, study))),
            "gap, points": shown(estimate((accuracy(arm, study) - accuracy(base, study)).dropna())),
        }
        for arm, (base, change) in CONTROLS.items()
    ]
    return pd.DataFrame(rows)


def at_equal_rates(study: Study) -> str:
    ours = accuracy("fedavg_at_fedadams_rate", study).mean()
    return f"With its clients at FedAdam's rate, FedAvg reaches {ours:.1f}%."


def with_weights(study: Study) -> str:
    ours = accuracy("weighted_scaffold", study).mean()
    return f"With its corrections weighted by the hospitals' sizes, it reaches {ours:.1f}%."


EXPERIMENT = Experiment(
    "flamby_heart",
    "four hospitals",
    claims=[
        Claim(
            f"{theirs.name}: accuracy, %",
            theirs.mean,
            partial(accuracy, arm),
            near(theirs.mean, margin=theirs.margin),
            BAND,
        )
        for arm, theirs in ARMS.items()
    ],
    figures={"flamby_results": results, "flamby_curves": curves},
    controls={"flamby_controls": controls},
    about="Logistic regression on 486 patients, in batches of four. The federated methods take 15 "
    "rounds of 100 steps. Centralized training, and each hospital alone, take 50 epochs of Adam. "
    "The last model is scored on the 254 test patients of all hospitals.",
)
