"""Plots that read in gray: each series has a line and a marker of its own, not only a colour.

A figure takes its look from matplotlib's rcParams at the time it is drawn, so a user's own style
applies. Whatever writes a report draws and saves inside `report_style()`.
"""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib import rcParams, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from fedreplay.analysis.figure_files import save as save
from fedreplay.analysis.measures import Curves, by_round, running_total
from fedreplay.analysis.metrics import UNBOUNDED, Metric, metric_named
from fedreplay.analysis.statistics import estimate, intervals

COLOURS = (
    *("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#882255", "#999933", "#332288", "#888888", "#8c510a"),
)
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^vPX<>*hpd"
LUMINANCE = (0.299, 0.587, 0.114)  # of red, green and blue
MOST_BANDS, MOST_SERIES = 6, 16  # in one panel
TEST_ACCURACY = metric_named("test_accuracy")
LONGEST_REMARKS = 600  # characters; more would leave the panels no room
MOST_LABELS = 20  # classes that a picture names
STYLE: dict[str, Any] = {  # the reports'; `plt.style.use(STYLE)` gives it to any figure
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "image.cmap": "Greys",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "savefig.dpi": 130,
}


@contextmanager
def report_style() -> Iterator[None]:
    """The reports' look, whatever the user's style is. It also works as a decorator."""
    with matplotlib.style.context(["default", STYLE]):
        yield


def panels(
    count: int = 1, width: float = 6.0, height: float = 3.8, share: bool = True, rows: int = 1
) -> tuple[Figure, list[Axes]]:
    """The size gives way to one that the user's style sets."""
    is_set = rcParams["figure.figsize"] != rcParamsDefault["figure.figsize"]
    figure = Figure(None if is_set else (width, height), layout="constrained")
    return figure, list(figure.subplots(rows, count, sharey=share, squeeze=False).flat)


def style(index: int, **changes: Any) -> dict[str, Any]:
    """Of the series at this place: the style's cycle, and a line and a marker if that has none."""
    cycle = list(rcParams["axes.prop_cycle"])
    return {
        "color": rcParams["lines.color"],
        "linestyle": DASHES[index % len(DASHES)],
        "marker": MARKERS[index % len(MARKERS)],
        **cycle[index % len(cycle)],
        **changes,
    }


def bands(
    ax: Axes,
    series: Mapping[str, pd.DataFrame],
    x: str,
    y: str,
    legend: bool = True,
    bounds: tuple[float, float] = UNBOUNDED,
) -> None:
    """Each table has a column for each seed. Draws its mean by row, and the 95% interval as far as
    it lies within `bounds`, the values that are possible."""
    shade = min(0.15, 0.3 / max(1, len(series)))
    lines = [
        band(ax, table, style(index), shade, bounds) for index, table in enumerate(series.values())
    ]
    name_axes(ax, x, y)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if legend:
        beside: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        as_text(ax.legend(lines, list(series), **beside if len(lines) > MOST_BANDS else {}))


def band(
    ax: Axes, table: pd.DataFrame, look: dict[str, Any], shade: float, bounds: tuple[float, float]
) -> Line2D:
    rows = intervals(table)
    (line,) = ax.plot(table.index, rows["mean"], markevery=max(1, len(rows) // 10), **look)
    low, high = _limits(rows, bounds)
    if shade and len(rows) == 1:  # a band needs two points
        ax.vlines(table.index, low, high, color=look["color"], alpha=0.5)
    elif shade:
        ax.fill_between(table.index, low, high, color=look["color"], alpha=shade, linewidth=0)
    return line


def points(
    ax: Axes, table: pd.DataFrame, look: dict[str, Any], shift: float, bounds: tuple[float, float]
) -> Line2D:
    """As `band`, with a bar at each row. A `shift` to the right, in points, keeps the bars of
    several series apart."""
    rows = intervals(table)
    (line,) = ax.plot(rows.index, rows["mean"], **look)
    low, high = _limits(rows, bounds)
    bars = ax.vlines(rows.index, low, high, color=look["color"], alpha=0.5, linewidth=1)
    moved = ax.transData + ScaledTranslation(shift / 72, 0, ax.figure.dpi_scale_trans)
    line.set_transform(moved)
    bars.set_transform(moved)
    return line


def _limits(rows: pd.DataFrame, bounds: tuple[float, float]) -> list[np.typing.NDArray[Any]]:
    return [rows[end].to_numpy().clip(*bounds) for end in ("low", "high")]


def name_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def as_text(legend: Legend) -> None:
    for text in legend.get_texts():
        text.set_parse_math(False)


def wrapped(label: str, width: int = 38) -> str:
    return textwrap.fill(label, width, break_on_hyphens=False)


def left_out(count: int, what: str) -> str:
    return f"Only {MOST_SERIES} of {count} {what} are drawn." if count > MOST_SERIES else ""


def over_time(methods: Mapping[str, Curves], metric: Metric = TEST_ACCURACY) -> Figure:
    """By round, and by the seeds' mean simulated time. Where bands would hide each other, or a
    method has no curve, a third panel ranks the results with their intervals, and is the legend."""
    scores = {label: metric.scores(curves) for label, curves in methods.items()}
    ranked = sorted(scores, key=lambda label: -(metric.direction or 1) * scores[label].mean())
    ranked = ranked[:MOST_SERIES]
    tables, timed = {}, {}
    for label in filter(ranked.__contains__, methods):
        curves = methods[label]
        table = tables[label] = metric.scale * by_round(curves, metric.name)
        clocks = pd.DataFrame({s: running_total(c, "simulated_seconds") for s, c in curves.items()})
        timed[label] = table.set_axis(clocks.mean(axis="columns").reindex(table.index))
    if len(tables) <= MOST_BANDS and all(len(table) > 1 for table in tables.values()):
        figure, axes = panels(2, width=9)
        bands(axes[0], tables, "round", metric.by_round, legend=False, bounds=metric.bounds)
        bands(axes[1], timed, "simulated seconds", "", bounds=metric.bounds)
        return figure
    lines = sum(wrapped(label).count("\n") + 1.5 for label in ranked)
    figure, axes = panels(3, width=12, height=max(3.8, 1.2 + 0.17 * lines), share=False)
    axes[1].sharey(axes[0])
    axes[1].tick_params(labelleft=False)
    looks = {label: style(index) for index, label in enumerate(tables)}
    for label, look in looks.items():
        band(axes[0], tables[label], look, 0, metric.bounds)
        band(axes[1], timed[label], look, 0, metric.bounds)
    name_axes(axes[0], "round", metric.by_round)
    name_axes(axes[1], "simulated seconds", "")
    axes[0].xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _ranking(axes[2], {label: scores[label] for label in ranked}, looks, metric)
    return figure


def _ranking(
    ax: Axes, scores: Mapping[str, pd.Series], looks: Mapping[str, dict[str, Any]], metric: Metric
) -> None:
    for place, (label, each) in enumerate(scores.items()):
        value = estimate(each)
        low, high = np.clip([value.low, value.high], *metric.bounds)
        ax.plot([low, value.mean, high], [place] * 3, markevery=[1], **looks[label])
    labels = [wrapped(label) for label in scores]
    ax.set_yticks(range(len(scores)), labels, parse_math=False, size=rcParams["legend.fontsize"])
    ax.set_ylim(len(scores) - 0.5, -0.5)
    ax.yaxis.tick_right()
    ax.tick_params(axis="y", length=0)
    name_axes(ax, f"result: {metric.label}", "")


def confusion(counts: pd.DataFrame, title: str) -> Figure:
    figure, (ax,) = panels(width=5.4, height=4.9)
    image = ax.imshow(counts)
    ax.grid(visible=False)
    ax.set(title=title, xlabel="predicted", ylabel="true")
    if len(counts) <= MOST_LABELS:
        slant = 45 if max(map(len, counts.index)) > 3 else 0
        ax.set_xticks(
            range(len(counts)), counts.columns, rotation=slant, ha="right" if slant else "center"
        )
        ax.set_yticks(range(len(counts)), counts.index)
        for (row, column), count in np.ndenumerate(counts.to_numpy()):
            is_dark = np.dot(image.cmap(image.norm(count))[:3], LUMINANCE) < 0.55
            colour, size = "white" if is_dark else "black", _font_size(0.8)
            ax.text(column, row, f"{count:.0f}", ha="center", va="center", color=colour, size=size)
    return figure


def holdings(counts: np.typing.NDArray[Any], classes: Sequence[str], title: str) -> Figure:
    """Who holds what: `counts` is [client, class]."""
    figure, (ax,) = panels(width=7, height=3.2)
    image = ax.imshow(counts.T, aspect="auto", interpolation="nearest", vmin=0)
    ax.grid(visible=False)
    ax.set(title=title, xlabel="client")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(classes) <= MOST_LABELS:
        ax.set_yticks(range(len(classes)), classes)
    figure.colorbar(image, label="samples")
    return figure


def seeds(count: int) -> str:
    return f"{count} seed{'s' * (count != 1)}"


def footnote(figure: Figure, note: str, remarks: Iterable[str] = ()) -> Figure:
    """`note` is never cut short."""
    if note := f"{note} {textwrap.shorten(' '.join(remarks), LONGEST_REMARKS)}".strip():
        size = _font_size(0.7)
        lines = textwrap.fill(note, int(figure.get_figwidth() * 126 / size))
        figure.supxlabel(lines, fontsize=size, alpha=0.7, parse_math=False)
    return figure


def _font_size(share: float) -> float:
    return share * float(rcParams["font.size"])
