"""The paper's experiment on stragglers, which is the same on each dataset."""

from functools import partial
from itertools import pairwise

import pandas as pd
from matplotlib.figure import Figure

from fedreplay.analysis import plots
from fedreplay.analysis.claims import Claim, Measure, Order, Unjudged, minus
from fedreplay.analysis.measures import PERCENT
from fedreplay.analysis.paper import Experiment
from fedreplay.analysis.statistics import estimate
from fedreplay.analysis.study import Study
from fedreplay.analysis.tables import shown

SHARES = (0, 50, 90)  # of stragglers, in percent
METHODS = {
    "dropped": "FedAvg, stragglers dropped",
    "kept": "FedProx, mu = 0",
    "proximal": "FedProx, mu = 1",
}
LAST_ROUNDS = 20
MEASURE = (
    f"Accuracy is on the test data of all clients together, as the mean of the last {LAST_ROUNDS} "
    "rounds."
)
DATA = "Each seed draws its own data, and a tenth of the training data is set aside for validation."


def arm(method: str, share: int) -> str:
    """Without stragglers, to drop them is to keep them."""
    return "kept_0" if (method, share) == ("dropped", 0) else f"{method}_{share}"


def late_accuracy(curve: pd.DataFrame) -> float:
    accuracy = curve["test_accuracy"].dropna()
    return 100 * float(accuracy[accuracy.index > accuracy.index[-1] - LAST_ROUNDS].mean())


def accuracy(method: str, share: int) -> Measure:
    return partial(Study.by_seed, arm=arm(method, share), value=late_accuracy)


def order(text: str, better: Measure, worse: Measure) -> Claim:
    return Claim(f"{text}, points", "in curves", minus(better, worse), Order(), [MEASURE, DATA])


def claims() -> list[Claim]:
    return [
        *(
            order(
                f"keeping partial work beats dropping it, at {share}% stragglers",
                accuracy("kept", share),
                accuracy("dropped", share),
            )
            for share in SHARES[1:]
        ),
        *(
            order(
                f"mu = 1 beats mu = 0, at {share}% stragglers",
                accuracy("proximal", share),
                accuracy("kept", share),
            )
            for share in SHARES
        ),
        *(
            order(
                f"more stragglers hurt FedAvg more: {fewer}% over {more}%",
                accuracy("dropped", fewer),
                accuracy("dropped", more),
            )
            for fewer, more in pairwise(SHARES)
        ),
        Claim(
            "mu = 1 over FedAvg, at 90% stragglers, points",
            "22 on average",
            minus(accuracy("proximal", 90), accuracy("dropped", 90)),
            Unjudged("the paper's average is over five datasets, of which we have two"),
        ),
    ]


def curves(study: Study) -> Figure:
    """Our version of the paper's curves of test accuracy. Without stragglers, FedAvg is mu = 0."""
    figure, axes = plots.panels(len(SHARES), width=11, height=3.6)
    for ax, share in zip(axes, SHARES, strict=True):
        series = {
            label: 100 * study.metric(arm(method, share), "test_accuracy")
            for method, label in METHODS.items()
        }
        label = "test accuracy, %" if ax is axes[0] else ""
        plots.bands(ax, series, "round", label, legend=ax is axes[-1], bounds=PERCENT)
        ax.set_title(f"{share}% stragglers")
    return figure


def accuracies(study: Study) -> pd.DataFrame:
    """Test accuracy in percent. Seeds differ in their data, so the claims pair them."""
    rows = [
        {"stragglers, %": share}
        | {label: shown(estimate(accuracy(m, share)(study))) for m, label in METHODS.items()}
        for share in SHARES
    ]
    return pd.DataFrame(rows)


def experiment(name: str, title: str, dataset: str, about: str) -> Experiment:
    return Experiment(
        name,
        title,
        claims(),
        figures={f"{name}_curves": curves},
        tables={f"{name}_accuracies": accuracies},
        dataset=dataset,
        about=f"{about} Ten clients a round train logistic regression for 20 epochs; a straggler "
        "does 1 to 19.",
    )
