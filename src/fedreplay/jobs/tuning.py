"""Tuning that treats all methods alike: one budget, validation data, and fresh seeds after."""

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedreplay.errors import FedreplayError
from fedreplay.jobs.configuration import alternatives
from fedreplay.jobs.launching import readable_config_errors
from fedreplay.jobs.lists import JobList, Line

if TYPE_CHECKING:
    import pandas as pd

FIRST_TUNING_SEED = 1000  # final runs count from 0
# Were the data split by each seed, trials would train on the final runs' test images.
ONE_SPLIT = "data.split_seed=0"
ROUNDS_TO_TARGET = "rounds_to_target"  # the metric of a trial that reached its `stop_at`
TUNED = (ONE_SPLIT, "tuned=true")  # what an arm has beside the values that were chosen for it
LOSES = "A trial that fails loses"


@dataclass(frozen=True)
class Trial:
    """A point of a method's space, and the mean of its seeds' final values of this metric."""

    point: Line
    metric: str
    value: float


def choices(overrides: Sequence[str]) -> list[Line]:
    """Every combination of sweeps such as lr=0.01,0.1."""
    with readable_config_errors():
        axes = [alternatives(override) for override in overrides]
    for override, axis in zip(overrides, axes, strict=True):
        if axis is None:
            raise FedreplayError(f"{override} is no list of values; write them out, as a,b,c")
    return list(itertools.product(*filter(None, axes)))


def trials(spaces: Mapping[Line, Sequence[Line]], budget: int | None) -> dict[Line, list[Line]]:
    """`budget` points of each method's space; by default, as many as the smallest space has."""
    poorest = min(spaces, key=lambda method: len(spaces[method]))
    if (budget or 0) > len(spaces[poorest]):
        raise FedreplayError(
            f"a budget of {budget} exceeds the {len(spaces[poorest])} settings to try for "
            f"{' '.join(poorest)}; lower it, or widen that space"
        )
    size = budget or len(spaces[poorest])
    return {
        method: sorted(random.Random(0).sample(list(space), size), key=list(space).index)
        for method, space in spaces.items()
    }


def tune(jobs: JobList, tried: Mapping[Line, Sequence[Line]], seeds: int) -> dict[Line, Trial]:
    """Each method's best point. A point that diverges loses."""

    def lines(method: Line, point: Line) -> list[Line]:
        return [
            (ONE_SPLIT, *method, *point, "tuning=true", f"seed={FIRST_TUNING_SEED + seed}")
            for seed in range(seeds)
        ]

    everything = [
        line
        for method, points in tried.items()
        for point in points
        for line in lines(method, point)
    ]
    failures = len(jobs.failures)
    jobs.run(everything)
    results = jobs.results()
    runs = jobs.runs_of(results, everything)
    targets = results.runs.reindex(columns=["run", "stop_at"], fill_value="").set_index("run")

    winners = {}
    for method, points in tried.items():
        finished = {
            point: [results.curve(runs[line]) for line in lines(method, point)]
            for point in points
            if all(line in runs for line in lines(method, point))
        }
        if finished:
            target = targets.loc[runs[lines(method, next(iter(finished)))[0]], "stop_at"]
            winners[method] = best_trial(finished, float(target) if target else None)
    if len(winners) == len(tried):
        jobs.excuse(failures, LOSES)
    return winners


def best_trial(
    curves: Mapping[Line, Sequence["pd.DataFrame"]], stop_at: float | None = None
) -> Trial:
    """Where clients have models of their own, those models' validation results decide. Of runs
    that stop at a target, the first to get there wins, or if none does, the one that ends best."""
    from fedreplay.analysis.crossing import rounds_to_reach
    from fedreplay.analysis.metrics import judged_by, metric_named

    found = []
    for point, seeds in curves.items():
        _, metric = judged_by(seeds[0].columns)
        finals = [float(curve[metric].dropna().iloc[-1]) for curve in seeds]
        found.append(Trial(point, metric, sum(finals) / len(finals)))
    if other := next((trial for trial in found if trial.metric != found[0].metric), None):
        raise FedreplayError(
            f"{' '.join(found[0].point)} is judged by {found[0].metric} and "
            f"{' '.join(other.point)} by {other.metric}, so neither can win; sweep them as "
            "methods, without --try"
        )
    if stop_at is not None:
        rounds = {
            point: sum(rounds_to_reach(c, found[0].metric, stop_at) for c in seeds) / len(seeds)
            for point, seeds in curves.items()
        }
        first = min(rounds, key=rounds.__getitem__)
        if math.isfinite(rounds[first]):
            return Trial(first, ROUNDS_TO_TARGET, rounds[first])
    direction = metric_named(found[0].metric).direction
    return max(found, key=lambda trial: direction * trial.value)


def tune_and_compare(
    jobs: JobList, tried: Mapping[Line, Sequence[Line]], tuning_seeds: int, seeds: int
) -> tuple[dict[Line, Trial], list[Line]]:
    """The winners, and the lines of their final runs."""
    if not jobs.base.settings.train:
        raise FedreplayError("tuning is by results on validation data, so it needs train=true")
    jobs.refuse_idle([(*method, *point) for method, points in tried.items() for point in points])
    winners = tune(jobs, tried, tuning_seeds)
    final = [
        (ONE_SPLIT, *method, *winner.point, f"seed={seed}")
        for seed in range(seeds)
        for method, winner in winners.items()
    ]
    jobs.run(final)
    return winners, final
