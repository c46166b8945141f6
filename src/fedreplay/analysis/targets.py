"""A result that runs are timed to: an accuracy to pass, or an error to get under."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fedreplay.analysis.groups import Group, logged_by
from fedreplay.analysis.measures import PERCENT
from fedreplay.analysis.metrics import HIGHER, Metric, judged_by, measure_of, metric_named
from fedreplay.errors import FedreplayError

SHARE = 0.95  # of the baseline's final validation accuracy; its error is divided by this


@dataclass(frozen=True)
class Target:
    metric: Metric
    value: float
    ends_runs: bool = False  # it is their `stop_at`

    def __str__(self) -> str:
        unit = "%" if self.metric.bounds == PERCENT else ""
        return f"{self.value:g}{unit} {self.metric.name.replace('_', ' ')}"

    def column(self, curve: pd.DataFrame) -> str:
        """A run whose clients have models of their own stops by those."""
        return judged_by(curve.columns)[0] if self.ends_runs else self.metric.name

    def rounds_to(self, curve: pd.DataFrame) -> float:
        """The first evaluated round that is past it, or infinity."""
        lead = self.metric.direction * (self.metric.scale * curve[self.column(curve)] - self.value)
        past = curve.index[lead >= 0 if self.ends_runs else lead > 0]
        return float(past[0]) if len(past) else math.inf


def target_of(groups: Sequence[Group], asked: float | None) -> Target | None:
    """The one asked for, or at which runs stop, or from the first group with a global model."""
    measure = measure_of(logged_by(groups))
    metric = metric_named(f"test_{measure}")
    if asked is not None:
        if asked > metric.bounds[1]:
            raise FedreplayError(f"--target {asked} must be an accuracy in percent")
        return Target(metric, asked)
    if stops := [float(stop) for group in groups if (stop := group.row.get("stop_at"))]:
        easiest = min(stops, key=lambda stop: metric.direction * stop)
        return Target(metric, metric.scale * easiest, ends_runs=True)
    for group in groups:
        if len(reached := metric_named(f"val_{measure}").scores(group.curves)):
            if metric.direction == HIGHER:
                return Target(metric, math.floor(SHARE * reached.mean()))
            return Target(metric, float(f"{reached.mean() / SHARE:.3g}"))
    return None
