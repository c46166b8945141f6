"""Tuning along ladders of values: from their middle, until no neighbour of the best is untried."""

import itertools
from collections.abc import Mapping, Sequence

from fedreplay.errors import FedreplayError
from fedreplay.jobs.lists import JobList, Line
from fedreplay.jobs.tuning import tune

Ladders = Sequence[Sequence[str]]  # the overrides of each key, in the order of their values


def climb(jobs: JobList, cells: Sequence[Line], ladders: Ladders) -> dict[Line, Line]:
    """Each cell's best point, on validation data and one tuning seed. None is at a ladder's end."""
    middle = tuple(ladder[len(ladder) // 2] for ladder in ladders)
    tried = {cell: around([middle], ladders) for cell in cells}
    best: dict[Line, Line] = {}
    pending, failures = list(cells), len(jobs.failures)
    while pending:
        winners = tune(jobs, {cell: tried[cell] for cell in pending}, seeds=1)
        best |= {cell: winner.point for cell, winner in winners.items()}
        # Where every trial has diverged, the search widens on all sides.
        wanted = {c: around([best[c]] if c in best else tried[c], ladders) for c in pending}
        pending = [cell for cell in pending if not set(wanted[cell]) <= set(tried[cell])]
        tried |= {cell: list(dict.fromkeys([*tried[cell], *wanted[cell]])) for cell in pending}
    if len(best) < len(cells):
        raise jobs.failures[-1]
    del jobs.failures[failures:]
    _refuse_ends(best, ladders)
    return best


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
