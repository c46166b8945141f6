"""Tuning that treats all methods alike: one budget, validation data, and fresh seeds after."""

import itertools
import math
import random
from collections.abc import Mapping, Sequence

from fedreplay.errors import FedreplayError
from fedreplay.jobs.configuration import alternatives
from fedreplay.jobs.launching import readable_config_errors
from fedreplay.jobs.lists import JobList, Line

FIRST_TUNING_SEED = 1000  # final runs count from 0
# Were the data split by each seed, trials would train on the final runs' test images.
ONE_SPLIT = "data.split_seed=0"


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


def tune(
    jobs: JobList, tried: Mapping[Line, Sequence[Line]], seeds: int
) -> dict[Line, tuple[Line, float]]:
    """Each method's best point, with its final validation accuracy. A point that diverges loses."""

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

    def score(method: Line, point: Line) -> float:
        curves = [results.curve(runs[line]) for line in lines(method, point) if line in runs]
        metric = [curve["val_accuracy"].dropna().iloc[-1] for curve in curves]
        return float(sum(metric) / seeds) if len(curves) == seeds else -math.inf

    winners = {}
    for method, points in tried.items():
        best = max(points, key=lambda point: score(method, point))
        if math.isfinite(score(method, best)):
            winners[method] = (best, score(method, best))
    if len(winners) == len(tried):
        del jobs.failures[failures:]
    return winners


def tune_and_compare(
    jobs: JobList, tried: Mapping[Line, Sequence[Line]], tuning_seeds: int, seeds: int
) -> tuple[dict[Line, tuple[Line, float]], list[Line]]:
    """The winners, and the lines of their final runs."""
    if not jobs.base.settings.train:
        raise FedreplayError("tuning is by validation accuracy, so it needs train=true")
    jobs.refuse_idle([(*method, *point) for method, points in tried.items() for point in points])
    winners = tune(jobs, tried, tuning_seeds)
    final = [
        (ONE_SPLIT, *method, *point, f"seed={seed}")
        for seed in range(seeds)
        for method, (point, _) in winners.items()
    ]
    jobs.run(final)
    return winners, final
