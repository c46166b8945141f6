"""Any sweep's methods against a baseline, paired by seed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedreplay.analysis import plots
from fedreplay.analysis.grouping import Group, baseline_for, conditions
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
from fedreplay.analysis.tables import number, paired_gaps, shown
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
    """One comparison for each experiment and condition, of all runs but those made for tuning."""
    runs, matched = results.runs, False
    if runs.empty:
        return
    for (experiment, _), rows in runs[runs["tuning"] == "false"].groupby(["experiment", "train"]):
        for condition, groups in conditions(rows, baseline or {}).items():
            baselines = [baseline_for(group, groups, baseline or {}) for group in groups]
            matched = matched or any(baselines)
            title = " ".join(filter(None, (experiment, condition)))
            yield _compare(results, title, groups, baselines, target)
    if baseline and not matched:
        wanted = " ".join(f"{key}={value}" for key, value in baseline.items())
        raise FedreplayError(f"no run has the baseline's {wanted}")


def _compare(
    results: Results,
    title: str,
    groups: Sequence[Group],
    baselines: Sequence[Group | None],
    target: float | None,
) -> Comparison:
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
                **gaps.loc[group.label],
                **(_to_target(own, failed, target) if trains and target is not None else {}),
                "MB": _mean([total(c, "simulated_bytes") / 1e6 for c in own.values()]),
                "kJ": _mean([total(c, "simulated_joules") / 1e3 for c in own.values()]),
                "fairness": _mean(
                    [c["fairness"].dropna().iloc[-1] for c in own.values() if "fairness" in c]
                ),
            }
        )
    names = ", ".join(dict.fromkeys(repr(base.label) for base in baselines if base)) or "none"
    caption = f"Means ± 95% intervals. Gaps to the baseline ({names}) are paired by seed."
    if trains and target is not None:
        caption += (
            f" The target is {target:g}%; a run that misses it counts as endless in the medians."
        )
    note = groups[0].runs["dataset_note"].iloc[0]
    return Comparison(
        title,
        pd.DataFrame(rows),
        caption,
        note,
        {k: v for k, v in curves.items() if v},
        metric,
        {g.runs["setting"].iloc[0] for g in groups},
    )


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
