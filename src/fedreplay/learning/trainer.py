"""The one trainer. It picks the fastest path that computes what the plain loop would."""

import copy
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Generic, TypeVar

from torch import nn

from fedreplay.data.dataset import Samples
from fedreplay.learning.local import PATHS, Assignment, LocalTraining, Task, Update, training_mode
from fedreplay.learning.plain import Replica, train_plain
from fedreplay.learning.stacked.lockstep import Lockstep
from fedreplay.learning.stacked.stack import stack_of
from fedreplay.learning.stacked.tiles import Tile
from fedreplay.learning.workers import Workers
from fedreplay.models.probing import measure

# What one worker takes on at once: stacked weights, and input values a step. The CPU's limits keep
# a tile in cache; the GPU's bound its memory.
TILE_WEIGHTS = {"cpu": 1_200_000, "cuda": 120_000_000}
TILE_VALUES = {"cpu": 100_000, "cuda": 8_000_000}
# Forward FLOPs of a step, below which one more thread costs more than it saves, and below which our
# kernels on one thread beat torch's on several. A weight's update counts too.
WORKER_FLOPS, KERNEL_FLOPS, FLOPS_PER_WEIGHT = 20_000_000, 200_000_000, 40
POOLED_ALIGNMENT = 32  # few batch sizes make few CUDA graphs

Tool = TypeVar("Tool")


class Trainer:
    """`path` is the most advanced of PATHS that may be taken; `used` has those that were."""

    def __init__(
        self,
        model: nn.Module,
        samples: Samples,
        training: LocalTraining,
        workers: Workers,
        path: str = "auto",
    ) -> None:
        shape, device = samples.images.shape[1:], workers.device
        model = training_mode(copy.deepcopy(model), training.freeze_norm)
        self._samples, self._training, self._workers = samples.to(device), training, workers
        self._path = path
        self._allowed = PATHS if path == "auto" else PATHS[: PATHS.index(path) + 1]
        self._stack = (
            None if path == "plain" else stack_of(model, shape, device, training.precision)
        )
        self._replicas = _Spares(partial(Replica, model, shape, device))
        self._locksteps = _Spares(partial(Lockstep, self._samples, training, workers))
        self._tile_samples = max(1, TILE_VALUES[device.type] // shape.numel())
        self._weights = sum(parameter.numel() for parameter in model.parameters())
        self._flops = measure(model, tuple(shape)).flops
        self.used: set[str] = set()

    def train(self, assignment: Assignment) -> list[Update]:
        """One update a task, by client. Clients that were pooled share their weights."""
        tasks = sorted(assignment.tasks, key=lambda task: (-len(task.rows), task.client))
        if not tasks:
            return []
        path, groups = self._choose(tasks, assignment.only_mean)
        self.used.add(path)
        if path == "plain":
            updates = self._train_plain(assignment, tasks)
        else:
            updates = self._train_stacked(assignment, groups, path == "pooled")
        return sorted(updates, key=lambda update: update.client)

    def _choose(self, tasks: list[Task], only_mean: bool) -> tuple[str, list[list[Task]]]:
        """The path, and the tasks of each tile."""
        stack, training, count = self._stack, self._training, self._workers.count
        if stack is None:
            return "plain", []
        device, batch = self._workers.device.type, min(training.batch_size, len(tasks[0].rows))
        one_step = training.epochs == 1 and len(tasks[0].rows) == batch and len(tasks) > 1
        pooled = one_step and only_mean and not stack.mixes_samples and "pooled" in self._allowed
        if pooled:
            samples = sum(len(task.rows) for task in tasks)
            step_flops, needed = samples * self._flops, samples / self._tile_samples
        else:
            step_flops = len(tasks) * (batch * self._flops + FLOPS_PER_WEIGHT * self._weights)
            lanes = min(TILE_WEIGHTS[device] // self._weights, self._tile_samples // batch)
            needed = len(tasks) / (max(1, lanes) if "lockstep" in self._allowed else 1)
        useful = max(1, step_flops // WORKER_FLOPS)
        cores = min(count, useful)
        tiles = min(len(tasks), cores * math.ceil(needed / cores))
        if len(tasks) <= min(useful, 2 * count - 1):
            tiles = len(tasks)
        if tiles < len(tasks):
            return "pooled" if pooled else "lockstep", _deal(tasks, tiles)
        # With nothing stacked, the gain is in our kernels alone, and they use one core each.
        outnumbered = count // tiles > 1 and step_flops > tiles * KERNEL_FLOPS
        if self._path == "auto" and device == "cpu" and (outnumbered or not stack.has_kernels):
            return "plain", []
        return "fused", _deal(tasks, tiles)

    def _train_plain(self, assignment: Assignment, tasks: list[Task]) -> list[Update]:
        start = (assignment.round, assignment.weights)

        def train(task: Task) -> Update:
            with self._replicas.lend() as own:
                return train_plain(own, task, *start, self._samples, self._training, self._workers)

        with self._replicas.lend() as replica:  # threads would race for the global generator
            at_once = 1 if replica.uses_global_generator else None
        return self._workers.map(train, tasks, at_once)

    def _train_stacked(
        self, assignment: Assignment, groups: list[list[Task]], pooled: bool
    ) -> list[Update]:
        stack, workers = self._stack, self._workers
        assert stack
        align = POOLED_ALIGNMENT if pooled and workers.device.type == "cuda" else 1

        def train(group: list[Task]) -> list[Update]:
            tile = Tile(group, assignment.round, self._training, pooled, align)
            with self._locksteps.lend(stack) as lockstep:
                return lockstep.train(tile, assignment.weights)

        at_once = workers.count if len(groups) < workers.count else None  # one thread each
        return [update for updates in workers.map(train, groups, at_once) for update in updates]


class _Spares(Generic[Tool]):
    """What a worker needs for itself, kept for the next one."""

    def __init__(self, make: Callable[..., Tool]) -> None:
        self._make = make
        self._idle: list[Tool] = []
        self._lock = threading.Lock()  # also since making one borrows torch's global generator

    @contextmanager
    def lend(self, *arguments: object) -> Iterator[Tool]:
        with self._lock:
            tool = self._idle.pop() if self._idle else self._make(*arguments)
        try:
            yield tool
        finally:
            self._idle.append(tool)


def _deal(tasks: list[Task], count: int) -> list[list[Task]]:
    """Each task, largest first, to the group with the fewest samples that still has room."""
    groups: list[list[Task]] = [[] for _ in range(count)]
    loads, room = [0.0] * count, 2 * math.ceil(len(tasks) / count)
    for task in tasks:
        lightest = loads.index(min(loads))
        groups[lightest].append(task)
        loads[lightest] += len(task.rows) if len(groups[lightest]) < room else math.inf
    return groups
