"""Any sweep's methods against a baseline, paired by seed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedreplay.analysis import plots
from fedreplay.analysis.grouping import Table, baselines, refuse_unknown, tables
from fedreplay.analysis.groups import (
    Group,
    Names,
    data_note,
    default_metric,
    groups_of,
    logged_by,
    unlogged_remarks,
    version_remarks,
)
from fedreplay.analysis.measures import Curves, running_total
from fedreplay.analysis.metrics import (
    HIGHER,
    LOWER,
    Metric,
    measure_of,
    metric_named,
    refuse_unlogged,
    result_names,
)
from fedreplay.analysis.results import Results
from fedreplay.analysis.statistics import Estimate, estimate, holm
from fedreplay.analysis.tables import NOTHING, decimals_for, number, p_value, shown
from fedreplay.analysis.targets import Target, target_of
from fedreplay.errors import FedreplayError

MEANS = {"MB": "simulated_bytes", "kJ": "simulated_joules", "fairness": "fairness"}
TO_TARGET = ("reached target", "rounds to it", "seconds to it")
HEADINGS = {"test_accuracy": "accuracy, %", "client_accuracy_worst": "worst tenth, %"}


@dataclass(frozen=True)
class Cell:
    """What a reader sees, and the columns of the CSV that hold the same."""

    heading: str
    text: str
    values: Mapping[str, float | str]


@dataclass(frozen=True)
class Comparison:
    """`table` is in text. `numbers` has the same as numbers, and the runs of each row."""

    title: str
    table: pd.DataFrame
    numbers: pd.DataFrame
    caption: str
    note: str
    metric: Metric
    groups: Sequence[Group]
    names: Names

    @property
    def settings(self) -> set[str]:
        return {group.row["setting"] for group in self.groups}

    @property
    def curves(self) -> dict[str, Curves]:
        """Of the methods that logged its metric."""
        return {g.label: g.curves for g in self.groups if g.logged(self.metric)}

    def figure(self) -> Figure:
        figure = plots.over_time(self.curves, self.metric)
        figure.suptitle(self.title, parse_math=False, wrap=True)
        cut = plots.left_out(len(self.curves), "methods")
        return plots.footnote(figure, self.note, [cut, *unlogged_remarks(self.groups, self.metric)])


def compare(
    results: Results,
    baseline: Mapping[str, str] | None = None,
    target: float | None = None,
    metric: str | None = None,
    names: Names | None = None,
) -> Iterator[Comparison]:
    """One comparison for each problem, of all runs but those made for tuning."""
    runs, wanted, names, matched = results.runs, baseline or {}, names or {}, False
    if runs.empty:
        return
    refuse_unknown(wanted, runs, "the baseline")
    runs = runs[runs["tuning"] == "false"]
    asked = metric_named(metric) if metric else None
    if asked:
        refuse_unlogged(asked, logged_by(groups_of(results, runs)))
    training = set(runs.loc[runs["train"] == "true", "experiment"])
    for (experiment, train), rows in runs.groupby(["experiment", "train"]):
        for table in tables(groups_of(results, rows), wanted, names):
            rivals = baselines(table, wanted)
            matched = matched or any(rivals)
            title = " ".join(filter(None, (experiment, table.title)))
            if train == "false" and experiment in training:
                title += ", train=false"
            tested = (asked or default_metric(table.groups)).renamed(names)
            yield _compare(replace(table, title=title), rivals, target, tested, names)
    if wanted and not matched:
        pairs = " ".join(f"{key}={value}" for key, value in wanted.items())
        raise FedreplayError(f"no run has the baseline's {pairs}")


def _compare(
    table: Table, rivals: Sequence[Group | None], asked: float | None, metric: Metric, names: Names
) -> Comparison:
    groups, known = table.groups, logged_by(table.groups)
    trains = groups[0].value("train") != "false"
    target = target_of([rivals[0] or groups[0], *groups], asked) if trains else None
    scores = {group: metric.scores(group.curves) for group in groups}
    decimals = _decimals(metric, groups)
    gaps = _gaps(scores, rivals, decimals) if table.one_problem else {}
    results = result_names(measure_of(known))
    logged = [metric_named(n).renamed(names) for n in results if n in known - {metric.name}]
    others = {other: _decimals(other, groups) for other in logged}
    rows = [
        [
            Cell("method", group.label, {"method": group.label}),
            _seeds(group),
            _result(_heading(metric, names), estimate(scores[group]), decimals),
            *gaps.get(group, ()),
            *(
                _result(_heading(m, names), estimate(m.scores(group.curves)), places)
                for m, places in others.items()
            ),
            *(() if target is None else _to_target(group, target)),
            *(
                _mean(heading, name, group)
                for heading, name in MEANS.items()
                if name != metric.name
            ),
        ]
        for group in groups
    ]
    numbers = pd.DataFrame([{k: v for cell in row for k, v in cell.values.items()} for row in rows])
    return Comparison(
        table.title,
        pd.DataFrame([{cell.heading: cell.text for cell in row} for row in rows]),
        numbers.assign(runs=[" ".join(group.runs["run"]) for group in groups]),
        " ".join(_caption(table, metric, target)),
        data_note(groups),
        metric,
        groups,
        names,
    )


def _decimals(metric: Metric, groups: Sequence[Group]) -> int | None:
    """One number for a whole column, unless it is of accuracies, whose scale is known."""
    if metric.name in result_names("accuracy"):
        return None
    return decimals_for(pd.concat([metric.scores(group.curves) for group in groups]))


def _heading(metric: Metric, names: Names) -> str:
    return metric.label if metric.name in names else HEADINGS.get(metric.name, metric.label)


def _caption(table: Table, metric: Metric, target: Target | None) -> Iterator[str]:
    yield "Means ± 95% intervals."
    if not table.one_problem:
        yield "The rows solve different problems, so none is tested against another."
    elif metric.name == "test_accuracy" and metric.direction == HIGHER:
        yield "Gaps are paired by seed."
    else:
        better = ", where less is better" if metric.direction == LOWER else ""
        yield f"Gaps are in {metric.name}{better}, and are paired by seed."
    yield from unlogged_remarks(table.groups, metric)
    if target is not None:
        yield f"The target is {target}; a run that misses it counts as endless in the medians."
    if any(group.row.get("stop_at") for group in table.groups):
        yield "Runs end at their stop_at, so compare their rounds, and not their last results."
    yield from version_remarks(table.groups, table.left_out)


def _seeds(group: Group) -> Cell:
    seeds, failed = len(group.curves), group.failed
    text = f"{seeds} and {failed} failed" if failed else str(seeds)
    return Cell("seeds", text, {"seeds": seeds, "failed": failed})


def _result(heading: str, value: Estimate, decimals: int | None = None) -> Cell:
    limits = {f"{heading} low": value.low, f"{heading} high": value.high}
    return Cell(heading, shown(value, decimals), {heading: value.mean, **limits})


def _gaps(
    scores: Mapping[Group, pd.Series], rivals: Sequence[Group | None], decimals: int | None
) -> dict[Group, list[Cell]]:
    gaps = [
        estimate((scores[group] - scores[rival]).dropna() if rival and rival is not group else [])
        for group, rival in zip(scores, rivals, strict=True)
    ]
    cells = {}
    for group, rival, gap, p in zip(scores, rivals, gaps, holm([g.p for g in gaps]), strict=True):
        result = _result("gap", gap, decimals)
        against = rival.label if rival and rival is not group else ""
        cells[group] = [
            replace(result, text="baseline") if rival is group else result,
            Cell("pairs", str(gap.count or NOTHING), {"pairs": gap.count}),
            Cell("Holm p", p_value(p), {"Holm p": p}),
            Cell("against", against or NOTHING, {"against": against}),
        ]
    return cells


def _to_target(group: Group, target: Target) -> list[Cell]:
    if any(target.column(curve) not in curve for curve in group.curves.values()):
        return [Cell(heading, NOTHING, {heading: math.nan}) for heading in TO_TARGET]
    rounds, seconds = [math.inf] * group.failed, [math.inf] * group.failed
    for curve in group.curves.values():
        rounds.append(target.rounds_to(curve))
        seconds.append(running_total(curve, "simulated_seconds").get(rounds[-1], math.inf))
    values = int(np.isfinite(rounds).sum()), float(np.median(rounds)), float(np.median(seconds))
    texts = (
        f"{values[0]} of {len(rounds)}",
        f"{values[1]:g}" if math.isfinite(values[1]) else "never",
        number(values[2]) if math.isfinite(values[2]) else "never",
    )
    columns = zip(TO_TARGET, texts, values, strict=True)
    return [Cell(heading, text, {heading: value}) for heading, text, value in columns]


def _mean(heading: str, name: str, group: Group) -> Cell:
    mean = estimate(metric_named(name).scores(group.curves)).mean
    return Cell(heading, number(mean), {heading: mean})
