"""A round's training in pieces: a worker trains a group, and all workers together a wave.

Only one wave's models are held at once, besides the updates that someone will read.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from fedreplay.learning.aggregation import RunningMean
from fedreplay.learning.hooks import Hooks
from fedreplay.learning.local import Cohort, Participant, Update
from fedreplay.learning.weights import Weights, byte_count, unchanged

WAVE_BYTES = 2**28
# Of each worker's clients, where they have hooks. Until it is sent off, each holds its memory.
HOOKED_BYTES = 2**25


@dataclass(frozen=True)
class Group:
    """`cohorts` are by edge, and have only this group's participants. Pooled ones share a tile."""

    path: str
    cohorts: dict[int, Cohort]
    threads: int = 1  # that a step of the plain loop can use

    @property
    def participants(self) -> list[Participant]:
        return [each for cohort in self.cohorts.values() for each in cohort.participants]

    @property
    def models(self) -> int:
        return len(self.cohorts if self.path == "pooled" else self.participants)

    @property
    def steps(self) -> int:
        return sum(participant.steps for participant in self.participants)

    def plainly(self) -> list["Group"]:
        return [
            Group("plain", {edge: replace(cohort, participants=[each])}, self.threads)
            for edge, cohort in self.cohorts.items()
            for each in cohort.participants
        ]


def wave_size(shared: Weights, hooks: Hooks, workers: int) -> int:
    """In models."""
    each = max(1, byte_count(shared, hooks.first_personal, hooks.first_memory))
    room = HOOKED_BYTES if hooks.on_client else WAVE_BYTES // workers
    return workers * max(2, room // each)


def waves_of(groups: Iterable[Group], size: int) -> Iterator[list[Group]]:
    wave, models = list[Group](), 0
    for group in groups:
        if wave and models + group.models > size:
            yield wave
            wave, models = [], 0
        wave.append(group)
        models += group.models
    yield wave


def as_lanes(pooled: list[Group], most_samples: int) -> list[Group]:
    """Pooled groups of different edges, merged into tiles. Each lane is as wide as the widest."""

    def samples(group: Group) -> int:
        return sum(len(participant.rows) for participant in group.participants)

    tiles, room = list[Group](), 0
    for group in sorted(pooled, key=samples, reverse=True):
        if room and group.cohorts.keys().isdisjoint(tiles[-1].cohorts):
            tiles[-1] = replace(group, cohorts=tiles[-1].cohorts | group.cohorts)
            room -= 1
        else:
            tiles.append(group)
            room = max(0, most_samples // samples(group) - 1)
    return tiles


def may_be_summed(cohort: Cohort, hooks: Hooks) -> bool:
    """What a client packs is checked only as the server receives it."""
    return cohort.only_mean and "pack" not in hooks.overridden


class Arrivals:
    """An edge's updates, as they come. If `summed`, they all get their mean for their weights."""

    def __init__(self, cohort: Cohort, hooks: Hooks, *, summed: bool) -> None:
        self.missing = len(cohort.participants)
        self._updates: list[Update] = []
        samples = sum(len(participant.rows) for participant in cohort.participants)
        self._mean = RunningMean(samples) if summed else None
        self._shared: Weights = {}
        # A mean of equal values is rounded, or overflows, so what no client changes is kept.
        self._kept = {n: t for n, t in cohort.weights.items() if n not in hooks.parameter_names}

    def add(self, updates: list[Update]) -> None:
        self.missing -= len(updates)
        if self._mean:
            self._mean.add(updates)
            self._kept = unchanged(self._kept, [update.weights for update in updates], self._kept)
            updates = [replace(update, weights=self._shared) for update in updates]
        self._updates += updates

    def by_client(self) -> list[Update]:
        if self._mean:
            self._shared |= self._mean.result() | self._kept
        return sorted(self._updates, key=lambda update: update.client)
