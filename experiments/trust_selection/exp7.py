"""Trust-augmented selection, Figure 5: more edge servers and more devices at once."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from fedreplay.analysis import plots
from fedreplay.analysis.claims import Claim, Order, minus
from fedreplay.analysis.measures import PERCENT
from fedreplay.analysis.paper import Experiment
from fedreplay.analysis.reported import legend_of_both, reported_range
from fedreplay.analysis.statistics import estimate
from fedreplay.analysis.study import MissingRunsError, Study

from .methods import METHODS, TRAINING, accuracy, range_claim

RANGES = {10: (94.2, 96.4), 20: (96.3, 98.1), 30: (96.6, 97.9), 40: (96.3, 97.6), 50: (96.5, 97.7)}
INDEPENDENT = ("tdrf", "rr", "rs")  # they have no transfer
STAND_IN = (
    "Without transfer the edges are independent, so TDRF, RR and RS run at 10 edges only, and "
    "those stand for 50."
)


def lead(rival: str, study: Study) -> pd.Series:
    """TDRFT's, as the mean over the points at which both were run."""
    gaps = [
        accuracy("tdrft", study, **point) - accuracy(rival, study, **point)
        for edges in study.axis(rival, "edges")
        for point in study.points(rival, edges=edges)
        if study.has("tdrft", **point)
    ]
    if not gaps:
        raise MissingRunsError(study.experiment, "tdrft", study.has_papers_profile)
    return pd.concat(gaps, axis="columns").mean(axis="columns", skipna=False)


def change_with_size(arm: str, study: Study) -> pd.Series:
    large = accuracy(arm, study, edges=10 if arm in INDEPENDENT else 50, clients_per_edge=150)
    return large - accuracy(arm, study, edges=10, clients_per_edge=50)


def figure_5(study: Study) -> Figure:
    """Our version of the paper's Figure 5: final accuracy as the mean over the edges, with 95%
    intervals, at each point that we ran. Without transfer the edges are independent, so on the
    right the fewest edges stand for more, as a level line."""
    edges = study.axis("tdrft", "edges")
    devices = study.axis("tdrft", "clients_per_edge")
    ticks = sorted({*edges, *RANGES})
    figure, (left, right) = plots.panels(2, width=10, height=4)
    lines = []
    for index, arm in enumerate(METHODS):
        look, offset = plots.style(index), index - (len(METHODS) - 1) / 2
        ran = partial(_ran, arm, study)
        by_devices = ran("clients_per_edge", devices, edges=edges[0])
        by_edges = ran("edges", edges, clients_per_edge=devices[-1])
        lines.append(plots.points(left, by_devices, look, 5 * offset, PERCENT))
        plots.points(right, by_edges, look, 5 * offset, PERCENT)
        if arm in INDEPENDENT and len(by_edges) == 1:
            level = estimate(by_edges.iloc[0].dropna()).mean
            faint = plots.style(index, marker="", alpha=0.5)
            right.plot([edges[0], ticks[-1]], [level] * 2, **faint)
            figure.supxlabel(f"Level lines: without transfer, {edges[0]} edges stand for more.")
    left.set(title=f"{edges[0]} edge servers", xlabel="devices an edge", xticks=devices)
    left.set(ylabel="test accuracy, %", xmargin=0.2)
    right.set(title=f"{devices[-1]} devices an edge", xlabel="edge servers")
    right.set_xticks(ticks)
    ranges = [reported_range(right, n - 2, n + 2, reported) for n, reported in RANGES.items()]
    right.legend(lines, [arm.upper() for arm in METHODS])
    papers = {"TDRFT, over\n50 to 150 devices": ranges[0]}
    legend_of_both(right, papers, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=3)
    return figure


def _ran(arm: str, study: Study, axis: str, values: list[int], **fixed: int) -> pd.DataFrame:
    """A row for each of the values at which the arm was run, and a column for each seed."""
    points = {value: {axis: value, **fixed} for value in values}
    found = {v: accuracy(arm, study, **at) for v, at in points.items() if study.has(arm, **at)}
    return pd.DataFrame(found).T


EXPERIMENT = Experiment(
    "exp7",
    "edge servers and devices together",
    claims=[
        *(
            range_claim(f"TDRFT accuracy at {n} edges, %", reported, "tdrft", edges=n)
            for n, reported in RANGES.items()
        ),
        *(
            Claim(
                f"TDRFT is more accurate than {arm.upper()}, points",
                "in words",
                partial(lead, arm),
                Order(),
                TRAINING,
                headline=True,
            )
            for arm in METHODS[1:]
        ),
        *(
            Claim(
                f"TDRFT holds up better with size than {arm.upper()}, points",
                "in words",
                minus(partial(change_with_size, "tdrft"), partial(change_with_size, arm)),
                Order(),
                (*TRAINING, STAND_IN) if arm in INDEPENDENT else TRAINING,
            )
            for arm in METHODS[1:]
        ),
    ],
    figures={"trust_figure_5": figure_5},
    about="10 to 50 edges each draw 50 to 150 of the devices, and pick 10 a round, for 1,000 "
    "rounds. At full size we run all methods at 10 edges with 50 and 150 devices, and with 150 "
    "also TDRFT at 20 to 50 edges and DRFT at 50. One method's lead over another is the mean over "
    "the points that both have. A method holds up better if it loses less accuracy from 10 edges "
    f"of 50 devices to 50 edges of 150. {STAND_IN}",
)
