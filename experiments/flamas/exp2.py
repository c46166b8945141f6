"""FLaMAS, experiment 2: three agents against centralized training, and our variants of it."""

from functools import partial

import pandas as pd
from matplotlib import rcParams
from matplotlib.figure import Figure

from fedreplay.analysis import plots
from fedreplay.analysis.claims import Claim, Order, minus, near
from fedreplay.analysis.measures import PERCENT, final_accuracy, total
from fedreplay.analysis.paper import Experiment
from fedreplay.analysis.statistics import PooledTest, estimate, variance_ratio_then_t
from fedreplay.analysis.study import Study
from fedreplay.analysis.tables import NOTHING, shown

from .figures import agent_curves, first_confusion, mark_reported
from .table_1 import ASSUMED, CENTRALIZED, FEDERATED, ONE_MACHINE

ROUNDS = FEDERATED.epochs
VARIANTS = {
    "paper": "the settings as published",
    "momentum_0": "no momentum",
    "momentum_0.9": "momentum 0.9",
    "authors_optimizer": "the batch and rate of the authors' code",
    "disjoint_thirds": "a third of the data for each client",
    "centralized_same_samples": "one machine, three epochs a round",
}
SIZES = {1: "clients_1", 3: "paper", 5: "clients_5", 10: "clients_10"}


def accuracy(arm: str, study: Study) -> pd.Series:
    return study.by_seed(arm, lambda curve: final_accuracy(curve.loc[:ROUNDS]))


def seconds(arm: str, study: Study) -> pd.Series:
    return study.by_seed(arm, lambda curve: total(curve.loc[:ROUNDS], "round_seconds"))


def papers_test(study: Study) -> PooledTest:
    """Every per-epoch accuracy of one agent, against every one of centralized training."""
    agent = study.metric("paper", "test_accuracy/client_0").loc[:ROUNDS]
    centralized = study.other("exp1").metric("paper", "test_accuracy").loc[: CENTRALIZED.epochs]
    return variance_ratio_then_t(*(100 * table.stack().dropna() for table in (agent, centralized)))


def significance(study: Study) -> pd.DataFrame:
    """Do the agents differ from centralized training? The paper pools the accuracies of all epochs,
    and takes Student's t-test if the two variances are within four to one. Values along one curve
    are not independent, so these numbers are shown, but are no claims. The last row is the sound
    test. Our values are positive where the agents are ahead."""
    test = papers_test(study)
    gap = estimate(minus(FEDERATED.last, CENTRALIZED.last)(study).dropna())
    variances = f"{max(test.variances):.2f} and {min(test.variances):.2f}"
    pooled = f"{study.ours}, by the paper's procedure"
    if test.welch:
        pooled += ", with Welch's test for unequal variances"
    paired = f"{study.ours}, of final accuracies paired by {plots.seeds(gap.count)}"
    ratio, t = f"{test.ratio:.2f}", f"t = {test.t:.2f}"
    rows = [
        ("the paper's, on 211 values", "12.46 and 8.48", "1.46", "t = 2.29", "0.022", "not stated"),
        (pooled, variances, ratio, t, f"{test.p:.2g}", _ahead(test.t)),
        (paired, NOTHING, NOTHING, f"{shown(gap)} points", f"{gap.p:.2g}", _ahead(gap.mean)),
    ]
    return pd.DataFrame(rows, columns=["test", "variances", "their ratio", "result", "p", "ahead"])


def _ahead(lead: float) -> str:
    if lead == 0:
        return "neither"
    return "the agents" if lead > 0 else "centralized"


def controls(study: Study) -> pd.DataFrame:
    """Our variants after five rounds, and their gaps to our runs at the paper's settings."""
    variants = VARIANTS | {"client_leaves": "one client that stops before round 3"}
    rows = []
    for arm in filter(study.has, variants):
        own = accuracy(arm, study)
        gaps = [] if arm == "paper" else (own - accuracy("paper", study)).dropna()
        rows.append((variants[arm], arm, len(own), shown(estimate(own)), shown(estimate(gaps))))
    return pd.DataFrame(rows, columns=["our runs with", "arm", "seeds", "accuracy, %", "gap"])


def client_sweep(study: Study) -> pd.DataFrame:
    """Our runs with more and more clients that all hold the same data, after five rounds."""
    rows = [
        (
            count,
            len(accuracy(arm, study)),
            *(shown(estimate(m(arm, study))) for m in (accuracy, seconds)),
        )
        for count, arm in SIZES.items()
    ]
    return pd.DataFrame(rows, columns=["clients", "seeds", "accuracy, %", "seconds"])


def figure_8(study: Study) -> Figure:
    """Our version of the paper's Figure 8: one client's own model after the fifth round."""
    return first_confusion(study, "client", "Our client 0")


def curves(study: Study) -> Figure:
    """Each client's model before the average, and the average."""
    return agent_curves(study, FEDERATED, "Three agents, one local epoch")


def variants(study: Study) -> Figure:
    """What moves the agents toward the paper's accuracy, and what does not."""
    study.rows("momentum_0.9")
    series = {
        VARIANTS[arm]: 100 * study.metric(arm, "test_accuracy").loc[:ROUNDS]
        for arm in filter(study.has, VARIANTS)
    }
    figure, (ax,) = plots.panels(width=8.2, height=3.8)
    plots.bands(ax, series, "round", "test accuracy, %", bounds=PERCENT)
    mark_reported(ax, FEDERATED, loc="lower left", bbox_to_anchor=(1, 0))
    ours = series[VARIANTS["paper"]].iloc[-1].mean()
    ends = sorted([(FEDERATED.reported_accuracy, "the paper's"), (ours, "ours")])
    line = {"arrowstyle": "-", "relpos": (0, 0.5), "shrinkB": 6, "color": rcParams["text.color"]}
    for (value, whose), shift in zip(ends, (-8, 8), strict=True):  # close values stay apart
        ax.annotate(
            f"{whose}: {value:.1f}%",
            (ROUNDS, value),
            (26, shift),
            textcoords="offset points",
            va="center",
            arrowprops=line,
        )
    ax.set_title("Federated training on handwritten digits")
    return figure


def why_it_falls_short(study: Study) -> str:
    one, ten, authors = (
        accuracy(arm, study).mean() for arm in ("clients_1", "clients_10", "authors_optimizer")
    )
    return (
        "Clients with the same data take nearly the same steps: "
        f"one client reaches {one:.1f}%, and ten {ten:.1f}%. With the batch size and learning "
        f"rate of the authors' code, in place of the paper's, three reach {authors:.1f}%."
    )


def remark(study: Study) -> str:
    if study.first("dataset") != "mnist" or study.modified:
        return ""
    return (
        "96.5% is not expected: clients with the same data learn like one, and five epochs at the "
        "paper's rate are too few. To come near it: make exp2 ARGS=momentum=0.9"
    )


EXPERIMENT = Experiment(
    "exp2",
    "three agents, one local epoch",
    claims=[
        *FEDERATED.claims(),
        FEDERATED.passes_90(),
        Claim(
            "FLaMAS ends higher than centralized training, points",
            "1.5",
            minus(FEDERATED.accuracy, CENTRALIZED.accuracy),
            Order(1.5),
            ASSUMED,
        ),
        Claim(
            "FLaMAS passes 90% in fewer epochs than centralized training",
            "5 against 20",
            minus(CENTRALIZED.epochs_to_90, FEDERATED.epochs_to_90),
            Order(20 - 5),
            ASSUMED,
        ),
        Claim(
            "more clients improve the result: 10 over 1, points",
            "in words",
            minus(partial(accuracy, "clients_10"), partial(accuracy, "clients_1")),
            Order(),
            ASSUMED,
            controls=True,
        ),
        Claim(
            "more clients lengthen training: 10 over 1, seconds",
            "in words",
            minus(partial(seconds, "clients_10"), partial(seconds, "clients_1")),
            Order(),
            ONE_MACHINE,
            controls=True,
        ),
        Claim(
            "a failing client does not stop or harm the run: change, points",
            "in words",
            minus(partial(accuracy, "client_leaves"), partial(accuracy, "paper")),
            near(0),
            "A failure is one of three clients stopping before round 3.",
            controls=True,
        ),
    ],
    figures={"exp2_curves": curves, "exp2_variants": variants, "flamas_figure_8": figure_8},
    tables={"exp2_significance": significance},
    controls={"exp2_controls": controls, "exp2_client_controls": client_sweep},
    about="Three clients each train on all the images for one epoch a round. Accuracy is judged "
    "after the paper's five rounds; we run ten, to see when it passes 90%.",
    remark=remark,
)
