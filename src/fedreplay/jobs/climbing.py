"""Tuning along ladders of values: from their middle, until no neighbour of the best is untried."""

import itertools
import math
from collections.abc import Mapping, Sequence

from fedreplay.errors import FedreplayError
from fedreplay.jobs.configuration import compose_job
from fedreplay.jobs.launching import composing
from fedreplay.jobs.lists import JobList, Line
from fedreplay.jobs.tuning import LOSES, ROUNDS_TO_TARGET, Trial, tune

Ladders = Sequence[Sequence[str]]  # the overrides of each key, in the order of their values


def climb(jobs: JobList, cells: Sequence[Line], ladders: Ladders) -> dict[Line, Line]:
    """Each cell's best point, on validation data and one tuning seed. None is at a ladder's end."""
    middle = tuple(ladder[len(ladder) // 2] for ladder in ladders)
    tried: dict[Line, list[Line]] = {cell: [] for cell in cells}
    best: dict[Line, Trial] = {}
    wanted, failures = {cell: [middle] for cell in cells}, len(jobs.failures)
    while wanted:
        trials = {}
        for cell, points in wanted.items():
            tried[cell] += points
            trials[cell] = _against(best[cell], points, jobs, cell) if cell in best else points
        best |= tune(jobs, trials, seeds=1)
        chosen = {cell: trial.point[: len(ladders)] for cell, trial in best.items()}
        wanted = {}
        for cell, points in tried.items():
            # Where every trial has diverged, the search widens on all sides.
            near = around([chosen[cell]] if cell in chosen else points, ladders)
            if untried := [point for point in near if point not in points]:
                wanted[cell] = untried
    if len(best) < len(cells):
        raise jobs.failures[-1]
    jobs.excuse(failures, LOSES)
    _refuse_ends(chosen, ladders)
    return chosen


def _against(leader: Trial, rivals: Sequence[Line], jobs: JobList, cell: Line) -> list[Line]:
    """The leader's trial, and its rivals'. In a race to a target they get only the rounds that it
    needed, unless a run's length changes what happens in it."""
    if leader.metric == ROUNDS_TO_TARGET:
        with composing():
            s = compose_job([*cell, *jobs.shared]).settings
        if s.lr_schedule == "constant" and not (s.attack.share or s.transfer.enabled):
            # A last round is always evaluated, so it must be one that the leader's run evaluates.
            rounds = min(s.rounds, math.ceil(leader.value / s.eval_every) * s.eval_every)
            rivals = [(*point, f"rounds={rounds}") for point in rivals]
    return [leader.point, *rivals]


def around(points: Sequence[Line], ladders: Ladders) -> list[Line]:
    """These points, and those that are one step from them along one ladder."""
    found = list(points)
    for point, (place, ladder) in itertools.product(points, enumerate(ladders)):
        step = ladder.index(point[place])
        near = ladder[max(0, step - 1) : step + 2]
        found += [(*point[:place], override, *point[place + 1 :]) for override in near]
    return list(dict.fromkeys(found))


def _refuse_ends(best: Mapping[Line, Line], ladders: Ladders) -> None:
    ends = {ladder[end] for ladder in ladders for end in (0, -1)}
    for cell, point in best.items():
        for override in sorted(ends.intersection(point)):
            raise FedreplayError(
                f"{override} is the best for {' '.join(cell)}, and an end of its list, so a better "
                "value may lie beyond it; lengthen that list in replay.tune"
            )
