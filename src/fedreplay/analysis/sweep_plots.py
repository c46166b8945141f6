"""The result against a number that was swept."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedreplay.analysis import plots
from fedreplay.analysis.groups import (
    METHOD_NAMES,
    Group,
    Names,
    as_number,
    data_note,
    split,
    unlogged_remarks,
    varied,
)
from fedreplay.analysis.layout import (
    PROBLEM_NAMES,
    Layout,
    Place,
    differences,
    in_reading_order,
    joined,
    lay_out,
    method_label,
    problem_keys,
    words,
)
from fedreplay.analysis.metrics import Metric
from fedreplay.analysis.statistics import estimate

PANELS_A_ROW, MOST_TICKS = 4, 8


def sweeps(groups: Sequence[Group], metric: Metric) -> Iterator[tuple[str, Layout]]:
    """Each number of which one method took several values, and the layout to draw it by."""
    keys, of_problems = varied(groups), problem_keys(groups)
    methods = [key for key in keys if key in METHOD_NAMES]
    problems = [key for key in keys if key in PROBLEM_NAMES]
    drawn: list[str] = []
    for key in sorted(keys, key=lambda key: key not in of_problems):
        # As clients_per_round follows clients, unless it is set.
        follows = any(_follows(groups, key, leader) for leader in drawn)
        if _is_number(groups, key) and not follows:
            layout = lay_out(groups, methods, [*problems, key])
            if _has_line(layout, key, metric):
                drawn.append(key)
                yield key, layout


def swept_numbers(layout: Layout, metric: Metric) -> list[str]:
    places = (*layout.problems.values(), *layout.methods.values())
    keys = dict.fromkeys(key for place in places for key, _ in place)
    return [
        key for key in keys if _is_number(layout.groups, key) and _has_line(layout, key, metric)
    ]


def against(layout: Layout, key: str, metric: Metric, names: Names) -> Figure:
    """A panel for each problem, and a line for each method, with 95% intervals. A method that has
    no use for the number is a level line."""
    rest = _without(layout, key)
    is_problem = key in problem_keys(layout.groups)
    groups = [g for g in layout.groups if g.uses(key) or not is_problem]
    groups = [group for group in groups if group.logged(metric)]
    lines = {rest.cell(same[0]): same for same in split(groups, rest.cell)}
    # Where no method has two values, there is nothing to see.
    swept = {problem for (_, problem), same in lines.items() if len(same) > 1}
    groups = [group for group in groups if rest.problems[group] in swept]
    methods = in_reading_order({group: rest.methods[group] for group in groups}, names)
    problems = in_reading_order({g: rest.problems[g] for g in groups if g.uses(key)}, names)
    values = sorted({float(group.value(key)) for group in groups if group.uses(key)})
    drawn = list(methods)[: plots.MOST_SERIES]
    figure, axes = _panels(min(len(problems), plots.MOST_SERIES), len(drawn))
    for ax, (problem, example) in zip(axes, problems.items(), strict=False):
        _scale(ax, values)
        for index, method in enumerate(drawn):
            if same := lines.get((method, problem)):
                # Side by side, so that the intervals do not hide each other.
                shift = (index - (len(drawn) - 1) / 2) * min(3, 24 / len(drawn))
                _line(ax, same, key, metric, plots.style(index), shift)
        ax.set_title(plots.wrapped(joined(words(problem, example, names)), 28), parse_math=False)
        is_first = ax.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        plots.name_axes(ax, names.get(key, key), metric.label if is_first else "")
    labels = [plots.wrapped(method_label(place, methods[place], names)) for place in drawn]
    handles = [Line2D([], [], **plots.style(index)) for index in range(len(drawn))]
    plots.as_text(figure.legend(handles, labels, loc="outside right center", handlelength=3))
    named = [replace(g, label=method_label(layout.methods[g], g, names)) for g in layout.groups]
    remarks = (
        plots.left_out(len(methods), "methods"),
        plots.left_out(len(problems), "problems"),
        *differences(layout, names),
        *unlogged_remarks(named, metric),
        *_failures(named, key),
    )
    return plots.footnote(figure, data_note(named), remarks)


def _failures(groups: Sequence[Group], key: str) -> Iterator[str]:
    failed = [
        f"{group.failed} of {group.label}" + (f" at {group.value(key)}" if group.uses(key) else "")
        for group in groups
        if group.failed
    ]
    if failed:
        yield f"Failed runs are in no mean: {'; '.join(failed)}."


def _is_number(groups: Sequence[Group], key: str) -> bool:
    values = {group.value(key) for group in groups if group.uses(key)}
    is_digest = key in ("setting", "fingerprint")
    return len(values) > 1 and not is_digest and all(as_number(v) is not None for v in values)


def _follows(groups: Sequence[Group], key: str, leader: str) -> bool:
    return not any(varied(same, [key]) for same in split(groups, lambda g: g.value(leader)))


def _without(layout: Layout, key: str) -> Layout:
    def rest(place: Place) -> Place:
        return tuple(item for item in place if item[0] != key)

    methods = {group: rest(place) for group, place in layout.methods.items()}
    problems = {group: rest(place) for group, place in layout.problems.items()}
    return replace(layout, methods=methods, problems=problems)


def _has_line(layout: Layout, key: str, metric: Metric) -> bool:
    points = [g for g in layout.groups if g.uses(key) and g.logged(metric)]
    return any(len(same) > 1 for same in split(points, _without(layout, key).cell))


def _panels(count: int, methods: int) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / PANELS_A_ROW)
    columns = math.ceil(count / rows)
    width = 3.0 + 3.0 * columns + (1 if methods > plots.MOST_BANDS else 0)
    figure, axes = plots.panels(columns, width, 0.8 + 3.0 * rows, share=False, rows=rows)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def _scale(ax: Axes, values: Sequence[float]) -> None:
    positive = [value for value in values if value > 0]
    # On a linear axis, half of the values would crowd into its first quarter.
    if values[0] >= 0 and median_low(positive) < positive[-1] / 4:
        if values[0] > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=positive[0])
    if len(values) <= MOST_TICKS:
        ax.set_xticks(values, [f"{value:g}" for value in values])
    else:
        ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    ax.set_xmargin(0.1)


def _line(
    ax: Axes, groups: Sequence[Group], key: str, metric: Metric, look: dict[str, Any], shift: float
) -> None:
    """`shift` is in points."""
    if scores := {float(g.value(key)): metric.scores(g.curves) for g in groups if g.uses(key)}:
        plots.points(ax, pd.DataFrame(scores).T.sort_index(), look, shift, metric.bounds)
        return
    level = estimate(metric.scores(groups[0].curves))
    ax.axhline(level.mean, **look)
    if level.count > 1:
        low, high = np.clip([level.low, level.high], *metric.bounds)
        ax.axhspan(low, high, color=look["color"], alpha=0.08, linewidth=0)
