"""Any sweep's methods against a baseline, paired by seed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedreplay.analysis import plots
from fedreplay.analysis.grouping import Group, Table, baseline_for, tables
from fedreplay.analysis.measures import (
    Curves,
    final_accuracy,
    per_round,
    rounds_to,
    running_total,
    total,
)
from fedreplay.analysis.results import Results
from fedreplay.analysis.statistics import estimate
from fedreplay.analysis.tables import NOTHING, number, paired_gaps, shown
from fedreplay.errors import FedreplayError

TARGET_SHARE = 0.95  # of the baseline's final validation accuracy


@dataclass(frozen=True)
class Comparison:
    title: str
    table: pd.DataFrame
    caption: str
    note: str
    curves: Mapping[str, Curves]
    metric: str
    settings: set[str]

    def figure(self) -> Figure:
        figure = plots.over_time(self.curves, self.metric)
        figure.suptitle(self.title)
        return plots.footnote(figure, self.note)


def compare(
    results: Results, baseline: Mapping[str, str] | None = None, target: float | None = None
) -> Iterator[Comparison]:
    """One comparison for each problem, of all runs but those made for tuning."""
    runs, wanted, matched = results.runs, baseline or {}, False
    if runs.empty:
        return
    for (experiment, _), rows in runs[runs["tuning"] == "false"].groupby(["experiment", "train"]):
        for table in tables(rows, wanted):
            baselines = [baseline_for(group, table.groups, wanted) for group in table.groups]
            matched = matched or any(baselines)
            title = " ".join(filter(None, (experiment, table.title)))
            tested = baselines if table.one_problem else [None] * len(baselines)
            yield _compare(results, replace(table, title=title), tested, target)
    if wanted and not matched:
        pairs = " ".join(f"{key}={value}" for key, value in wanted.items())
        raise FedreplayError(f"no run has the baseline's {pairs}")


def _compare(
    results: Results, table: Table, baselines: Sequence[Group | None], target: float | None
) -> Comparison:
    groups = table.groups
    curves = {group.label: results.curves_of(group.runs) for group in groups}
    trains = groups[0].runs["train"].iloc[0] == "true"
    metric = (
        "test_accuracy"
        if trains
        else "reward"
        if groups[0].runs["fleet.limited"].iloc[0] == "true"
        else "clients_finished"
    )
    scores = {
        label: pd.Series(
            {s: final_accuracy(c) if trains else per_round(c, metric) for s, c in each.items()},
            dtype=float,
        )
        for label, each in curves.items()
    }
    if trains and target is None:
        first = curves[(baselines[0] or groups[0]).label].values()
        reached = estimate([curve["val_accuracy"].dropna().iloc[-1] for curve in first]).mean
        target = float(np.floor(100 * TARGET_SHARE * reached)) if first else None
    pairs = list(zip(groups, baselines, strict=True))
    gaps = paired_gaps(scores, {g.label: b.label if b and b is not g else None for g, b in pairs})
    gaps.loc[[group.label for group, base in pairs if base is group], "gap"] = "baseline"
    gaps["against"] = [b.label if b and b is not g else NOTHING for g, b in pairs]
    rows = []
    for group in groups:
        own, failed = curves[group.label], int((group.runs["status"] == "FAILED").sum())
        rows.append(
            {
                "method": group.label,
                "seeds": f"{len(own)}" + (f" and {failed} failed" if failed else ""),
                "accuracy, %" if trains else f"{metric} a round": shown(
                    estimate(scores[group.label])
                ),
                **(gaps.loc[group.label] if table.one_problem else {}),
                **(_to_target(own, failed, target) if trains and target is not None else {}),
                "MB": _mean([total(c, "simulated_bytes") / 1e6 for c in own.values()]),
                "kJ": _mean([total(c, "simulated_joules") / 1e3 for c in own.values()]),
                "fairness": _mean(
                    [c["fairness"].dropna().iloc[-1] for c in own.values() if "fairness" in c]
                ),
            }
        )
    notes = dict.fromkeys(group.row["dataset_note"] for group in groups)
    return Comparison(
        table.title,
        pd.DataFrame(rows),
        " ".join(_caption(table, target if trains else None)),
        " ".join(filter(None, [*notes, *_flaws(groups)])),
        {k: v for k, v in curves.items() if v},
        metric,
        {g.runs["setting"].iloc[0] for g in groups},
    )


def _caption(table: Table, target: float | None) -> Iterator[str]:
    yield "Means ± 95% intervals."
    if table.one_problem:
        yield "Gaps are paired by seed."
    else:
        yield "The rows solve different problems, so none is tested against another."
    if target is not None:
        yield f"The target is {target:g}%; a run that misses it counts as endless in the medians."
    if table.left_out:
        labels = "; ".join(table.left_out)
        yield f"Left out, since they ran with an earlier version of your files: runs of {labels}."
    if (versions := len({group.row["package"] for group in table.groups})) > 1:
        yield f"The rows come from {versions} versions of fedreplay."


def _flaws(groups: Sequence[Group]) -> Iterator[str]:
    for flaw in dict.fromkeys(group.row["flaw"] for group in groups if group.row["flaw"]):
        labels = "; ".join(group.label for group in groups if group.row["flaw"] == flaw)
        yield f"An earlier release ran {labels}. {flaw}"


def _to_target(curves: Curves, failed: int, target: float) -> dict[str, str]:
    rounds, seconds = [math.inf] * failed, [math.inf] * failed
    for curve in curves.values():
        rounds.append(rounds_to(curve, target))
        seconds.append(running_total(curve, "simulated_seconds").get(rounds[-1], math.inf))
    middle = float(np.median(rounds)), float(np.median(seconds))
    return {
        "reached target": f"{np.isfinite(rounds).sum()} of {len(rounds)}",
        "rounds to it": f"{middle[0]:g}" if math.isfinite(middle[0]) else "never",
        "seconds to it": number(middle[1]) if math.isfinite(middle[1]) else "never",
    }


def _mean(values: list[float]) -> str:
    return number(estimate(values).mean)
