"""Trust-augmented selection, Figures 3 and 7: wall-clock time of each phase, and simulated time."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from fedreplay.analysis import plots
from fedreplay.analysis.claims import (
    Claim,
    Measure,
    NoGrowth,
    Order,
    minus,
    percent_above,
    relative,
)
from fedreplay.analysis.paper import Experiment
from fedreplay.analysis.study import Study

from .methods import WITHOUT_TRANSFER, along, mean_of, ranked_pairs

MILLISECONDS = dict(zip(WITHOUT_TRANSFER, (257, 361, 407, 597), strict=True))
PHASES = ("trust", "selection", "training", "transfer")
AXES = {"edges": "edge servers", "clients_per_edge": "devices"}
CLOCK = (
    "Simulated time comes from our model of the devices' processors and bandwidth. Each edge picks "
    "ten devices, and a round lasts until the slowest edge ends."
)
WALL = "Each edge picks ten devices. Transfer is timed for all edges, and the other phases for one."


def milliseconds(phase: str, arm: str, study: Study, **point: float) -> pd.Series:
    return 1000 * mean_of(f"{phase}_seconds", arm, study, **point)


def ends(phase: str, arm: str, axis: str) -> tuple[Measure, Measure]:
    """The time at the axis's last value, and at its first."""

    def at(end: int, study: Study) -> pd.Series:
        return milliseconds(phase, arm, study, **{axis: study.axis(arm, axis)[end]})

    return partial(at, -1), partial(at, 0)


def round_claim(faster: str, slower: str) -> Claim:
    return Claim(
        f"{faster.upper()}'s rounds are shorter than {slower.upper()}'s in simulated time, %",
        f"{MILLISECONDS[faster]} against {MILLISECONDS[slower]}",
        relative(*(partial(milliseconds, "simulated", arm) for arm in (slower, faster))),
        Order(percent_above(MILLISECONDS[slower], MILLISECONDS[faster])),
        CLOCK,
        headline=True,
    )


def phase_claim(phase: str, axis: str) -> Claim:
    grows = (phase == "transfer") == (axis == "edges")
    times = ends(phase, "phases", axis)
    if grows:
        text = f"{phase} time grows with {AXES[axis]}, ms"
        return Claim(text, "in words", minus(*times), Order(), WALL, headline=True)
    text = f"{phase} time does not grow with {AXES[axis]}, %"
    return Claim(text, "in words", relative(*times), NoGrowth(), WALL)


def figure_3(study: Study) -> Figure:
    """Our version of the paper's Figure 3: the measured time of each phase of TDRFT."""
    counts = study.axis("phases", "edges")
    figure, axes = plots.panels(len(counts), width=2.5 + 2.2 * len(counts), height=3.6)
    for ax, edges in zip(axes, counts, strict=True):
        series = {
            phase: along(
                study, ["phases"], "clients_per_edge", partial(milliseconds, phase), edges=edges
            )["PHASES"]
            for phase in PHASES
        }
        plots.bands(
            ax,
            series,
            "devices an edge",
            "ms a round" if ax is axes[0] else "",
            legend=ax is axes[0],
        )
        ax.set(title=f"{edges} edge servers", yscale="log")
        ax.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    return figure


def figure_7(study: Study) -> Figure:
    """Our version of the paper's Figure 7: the simulated time of a round. Each of our panels is
    a mean over the other's axis."""
    figure, (*ours, papers) = plots.panels(3, width=11, share=False)
    for ax, (axis, name) in zip(ours, AXES.items(), strict=True):
        series = along(study, WITHOUT_TRANSFER, axis, partial(milliseconds, "simulated"))
        plots.bands(ax, series, name, "simulated ms a round", legend=ax is ours[0])
        ax.set(title="ours", ylim=(0, None))
    for place, (arm, reported) in enumerate(MILLISECONDS.items()):
        papers.bar(arm.upper(), reported, color=plots.style(place)["color"])
    papers.set(title="the paper's, on its own scale", ylabel="ms")
    return figure


with_devices = {arm: minus(*ends("simulated", arm, "clients_per_edge")) for arm in WITHOUT_TRANSFER}
EXPERIMENT = Experiment(
    "exp9",
    "execution time",
    claims=[
        *(round_claim(*pair) for pair in ranked_pairs(WITHOUT_TRANSFER)),
        *(
            Claim(
                f"TDRF's time grows less with devices than {arm.upper()}'s, ms",
                "in words",
                minus(with_devices[arm], with_devices["tdrf"]),
                Order(),
                CLOCK,
            )
            for arm in WITHOUT_TRANSFER[1:]
        ),
        *(
            Claim(
                f"{arm.upper()}'s time grows with edge servers, ms",
                "in words",
                minus(*ends("simulated", arm, "edges")),
                Order(),
                CLOCK,
            )
            for arm in WITHOUT_TRANSFER
        ),
        *(phase_claim(phase, axis) for phase in PHASES for axis in AXES),
    ],
    figures={"trust_figure_3": figure_3, "trust_figure_7": figure_7},
    about="Two kinds of time, as edges and devices grow in number: the simulated time of a round, "
    "and the measured time of its phases (scoring trust, selection, training, transfer). The "
    "paper's times have no stated scale, so we judge only their ratios and trends. The gap of "
    "a trend is from the fewest edges or devices to the most.",
    remark=lambda _: (
        "The paper's times have no stated scale: only their ratios and trends are judged."
    ),
)
