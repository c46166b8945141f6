"""Trust-augmented selection, Figure 2 and Table 1: five methods at five edge servers."""

import textwrap
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedreplay.analysis import plots
from fedreplay.analysis.claims import Claim, Order, minus, near
from fedreplay.analysis.measures import final_accuracy, total
from fedreplay.analysis.paper import Experiment
from fedreplay.analysis.reported import legend_of_both, reported_range
from fedreplay.analysis.statistics import estimate, f1_score, precision_recall
from fedreplay.analysis.study import Study
from fedreplay.analysis.tables import shown

from . import pictures
from .methods import (
    IN_WORDS,
    METHODS,
    SELECTION_CONTROLS,
    TRAINING,
    accuracy,
    accuracy_claims,
    control_table,
    edge_accuracies,
)

RANGES = [(97.2, 99.1), (96.4, 99.1), (93, 97.7), (91.6, 94.2), (90.2, 91.6)]
TABLE_1 = pd.DataFrame(
    {
        "precision": [0.915, 0.901, 0.842, 0.798, 0.764],
        "recall": [0.967, 0.946, 0.918, 0.882, 0.821],
        "F1": [0.958, 0.922, 0.878, 0.838, 0.791],
    },
    index=METHODS,
)
RIVALS = {
    **dict.fromkeys(METHODS),
    **dict.fromkeys(("pretrained_only", "centralized"), "tdrft"),
    **dict.fromkeys(("small_tdrft", "small_rs")),
    **dict.fromkeys(("random_without_trust", "random_with_transfer"), "small_rs"),
    **dict.fromkeys(
        (*SELECTION_CONTROLS, "transfer_by_own_loss", "transfer_by_average", "side_64"),
        "small_tdrft",
    ),
}
ARMS = {
    **IN_WORDS,
    "pretrained_only": "the first model, with no federated training",
    "centralized": "all images on one honest machine",
    "small_tdrft": "TDRFT at two edges",
    "small_rs": "RS at two edges",
    "random_without_trust": "at random, among all devices",
    "random_with_transfer": "RS with transfer",
    **SELECTION_CONTROLS,
    "transfer_by_own_loss": "transfer picks by each edge's loss on its own devices",
    "transfer_by_average": "the edges average their models",
    "side_64": "images of 64 by 64 pixels",
}


def detection(kind: str, arm: str, study: Study) -> pd.Series:
    """The first class, COVID-19, against the rest, over all edges' final models."""
    scores = {}
    for seed, counts in study.confusions(arm, "final").items():
        hits = counts.iloc[0, 0]
        rates = precision_recall(hits, counts.iloc[:, 0].sum() - hits, counts.iloc[0].sum() - hits)
        scores[seed] = dict(zip(TABLE_1, (*rates, f1_score(*rates)), strict=True))[kind]
    return pd.Series(scores)


def table_1(study: Study) -> pd.DataFrame:
    """The paper's Table 1 beside ours: how well the first class, COVID-19, is told from the rest.
    By the paper's own definitions of false positives and negatives, precision and recall change
    places; the last two columns give ours that way."""
    rows = []
    for arm in METHODS:
        ours = {kind: shown(estimate(detection(kind, arm, study))) for kind in TABLE_1}
        row = {"method": arm.upper()}
        for kind in TABLE_1:
            row |= {
                f"{kind} (paper)": f"{TABLE_1.loc[arm, kind]}",
                f"{kind} ({study.ours})": ours[kind],
            }
        rows.append(
            row
            | {
                f"precision ({study.ours}, swapped)": ours["recall"],
                f"recall ({study.ours}, swapped)": ours["precision"],
            }
        )
    return pd.DataFrame(rows)


def controls(study: Study) -> pd.DataFrame:
    """Our controls, which show where a gain comes from. From small_tdrft down, they have two
    edges, and change one thing in the arm that they are measured against."""
    return control_table(study, RIVALS, ARMS, "accuracy, %", final_accuracy)


def figure_2(study: Study) -> Figure:
    """Our version of the paper's Figure 2: the final accuracy at each edge."""
    figure, (ax,) = plots.panels(width=7.5, height=4.2)
    for place, (arm, reported) in enumerate(zip(METHODS, RANGES, strict=True)):
        edges = pd.DataFrame({seed: edge_accuracies(c) for seed, c in study.curves(arm).items()})
        each = [estimate(row) for _, row in edges.iterrows()]
        papers = reported_range(ax, place - 0.42, place + 0.42, reported)
        spread = place + np.linspace(-0.4, 0.4, len(each) + 2)[1:-1]
        ours = ax.errorbar(
            spread,
            [e.mean for e in each],
            [e.high - e.mean for e in each],
            **plots.style(0, linestyle=""),
        )
    ax.legend([ours.lines[0]], ["one edge server, with its 95% interval"])
    legend_of_both(ax, {"reported range": papers}, loc="upper right")
    names = [f"{textwrap.fill(IN_WORDS[arm], 14)}\n({arm.upper()})" for arm in METHODS]
    ax.set_xticks(range(len(METHODS)), names, fontsize="small")
    ax.set(xlabel="how devices are picked", ylabel="test accuracy, %")
    return figure


def why_it_falls_short(study: Study) -> str:
    first, centralized = (accuracy(arm, study).mean() for arm in ("pretrained_only", "centralized"))
    return (
        f"The model starts at {first:.1f}%, and training on all images in one honest place "
        f"reaches {centralized:.1f}%, which leaves selection little to win."
    )


def why_trust_counts(study: Study) -> str:
    def share(curve: pd.DataFrame) -> float:
        return 100 * total(curve, "misbehaving_picked") / total(curve, "clients_picked")

    learned, in_turn = (study.by_seed(arm, share).mean() for arm in ("drft", "rr"))
    return f"{learned:.0f}% of its picks misbehave, against {in_turn:.0f}%."


def table_claims() -> list[Claim]:
    claims = [
        Claim(
            f"{arm.upper()} {kind}",
            f"{value}",
            partial(detection, kind, arm),
            near(value, margin=0.02),
            TRAINING,
            headline=kind == "F1",
        )
        for kind in TABLE_1
        for arm, value in TABLE_1[kind].items()
    ]
    for ahead, behind in pairwise(METHODS):
        gap = TABLE_1.loc[ahead, "F1"] - TABLE_1.loc[behind, "F1"]
        measure = minus(partial(detection, "F1", ahead), partial(detection, "F1", behind))
        claims.append(
            Claim(
                f"{ahead.upper()} has a higher F1 than {behind.upper()}",
                f"{gap:.3f}",
                measure,
                Order(gap),
                TRAINING,
            )
        )
    return claims


EXPERIMENT = Experiment(
    "exp5",
    "five methods at five edge servers",
    claims=[*accuracy_claims(RANGES), *table_claims()],
    figures={
        "trust_figure_2": figure_2,
        "exp5_accuracy_over_time": pictures.accuracy_over_time,
        "exp5_trust": pictures.trust_over_time,
        "exp5_picks": pictures.picks,
        "exp5_dqn": pictures.learning_curve,
    },
    tables={"trust_table_1": table_1},
    controls={"exp5_controls": controls},
    about="Five edges have 200 devices each, and each edge picks 50 of them a round, for 100 "
    "rounds. Accuracy is that of the final models on the test images, as the mean over the edges.",
)
