"""Which path is fastest for a round, and which clients share a tile. No timing decides it."""

import math

from torch import nn

from fedreplay.learning.client import Setup
from fedreplay.learning.local import PATHS, LocalTraining, Participant
from fedreplay.learning.stacked.compiled import CompiledRule
from fedreplay.learning.stacked.stack import Stack
from fedreplay.models.probing import measure

# What one worker takes on at once: stacked weights, and input values a step. The CPU's limits keep
# a tile in cache; the GPU's bound its memory.
TILE_WEIGHTS = {"cpu": 1_200_000, "cuda": 120_000_000}
TILE_VALUES = {"cpu": 100_000, "cuda": 8_000_000}
# A graph has many small calls, and gains from more clients than fit the cache. Its limits are on
# stacked weights too, and on the values of all its tensors.
GRAPH_WEIGHTS = {"cpu": 4_000_000, "cuda": 120_000_000}
GRAPH_VALUES = {"cpu": 16_000_000, "cuda": 400_000_000}
# Forward FLOPs of a step, below which one more thread costs more than it saves, and below which our
# kernels on one thread beat torch's on several. A weight's update counts too.
WORKER_FLOPS, KERNEL_FLOPS, FLOPS_PER_WEIGHT = 20_000_000, 200_000_000, 40
CALL_FLOPS = 1_000_000  # to be repaid for each call under `vmap`, which holds the interpreter lock

Groups = list[list[Participant]]


class Chooser:
    def __init__(self, model: nn.Module, stack: Stack | None, setup: Setup, path: str) -> None:
        self._device = setup.workers.device.type
        self._stack, self._setup, self._path = stack, setup, path
        self._allowed = PATHS if path == "auto" else PATHS[: PATHS.index(path) + 1]
        self._tile_samples = max(1, TILE_VALUES[self._device] // math.prod(setup.task.input_shape))
        self._tile_weights = TILE_WEIGHTS[self._device]
        if stack and not stack.is_chain:
            self._tile_samples = max(1, GRAPH_VALUES[self._device] // stack.values)
            self._tile_weights = GRAPH_WEIGHTS[self._device]
        self._weights = sum(parameter.numel() for parameter in model.parameters())
        self._flops = measure(model, setup.task).flops
        may_compile = "compiled" in self._allowed
        self._compiled = CompiledRule(model, stack, setup) if stack and may_compile else None

    def choose(
        self, participants: list[Participant], only_mean: bool, workers: int
    ) -> tuple[str, Groups]:
        """The path, and the participants of each tile. Give those with most steps first."""
        stack, training = self._stack, self._setup.training
        if stack is None:
            return "plain", []
        count, sizes = len(participants), [len(participant.rows) for participant in participants]
        batch = min(training.batch_size, max(sizes))
        one_full_step = participants[0].steps == 1 and max(sizes) == batch and count > 1
        pooled = one_full_step and only_mean and self._may_pool(stack)
        if (
            not pooled
            and self._compiled
            and (groups := self._compiled.groups(participants, workers))
        ):
            return "compiled", groups
        if pooled:
            step_flops, needed = sum(sizes) * self._flops, sum(sizes) / self._tile_samples
        else:
            step_flops = count * (batch * self._flops + FLOPS_PER_WEIGHT * self._weights)
            lanes = min(self._tile_weights // self._weights, self._tile_samples // batch)
            needed = count / (max(1, lanes) if "lockstep" in self._allowed else 1)
        useful = max(1, step_flops // (WORKER_FLOPS + CALL_FLOPS * stack.calls))
        cores = min(workers, useful)
        tiles = min(count, cores * math.ceil(needed / cores))
        if count <= min(useful, 2 * workers - 1):
            tiles = count
        if tiles < count:
            return "pooled" if pooled else "lockstep", _deal(participants, tiles, training)
        # With nothing stacked, the gain is in our kernels alone. They use one core each, on which
        # they do about as much as torch does on two.
        outnumbered = workers // tiles > 2 and step_flops > tiles * KERNEL_FLOPS
        has_no_gain = self._device == "cpu" and (outnumbered or not stack.has_kernels)
        if self._path == "auto" and has_no_gain:
            return "plain", []
        return "fused", _deal(participants, tiles, training)

    def _may_pool(self, stack: Stack) -> bool:
        is_fedavg = self._setup.training.is_plain_sgd and not self._setup.hooks.on_client
        takes_any_batch = not (stack.mixes_samples or stack.calls)
        return is_fedavg and takes_any_batch and "pooled" in self._allowed


def _deal(participants: list[Participant], count: int, training: LocalTraining) -> Groups:
    """Each participant in turn, to the group with the least work that still has room."""
    groups: Groups = [[] for _ in range(count)]
    loads, room = [0.0] * count, 2 * math.ceil(len(participants) / count)
    for participant in participants:
        lightest, size = loads.index(min(loads)), len(participant.rows)
        groups[lightest].append(participant)
        work = participant.steps * size / training.epoch_steps(size)
        loads[lightest] += work if len(groups[lightest]) < room else math.inf
    return groups
