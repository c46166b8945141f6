"""The one trainer. It takes the fastest path that computes what the plain loop would."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from itertools import chain

from torch import nn

from fedreplay.learning.client import Client, Setup
from fedreplay.learning.comparison import Comparison
from fedreplay.learning.evaluation import Evaluator
from fedreplay.learning.guard import Guard, reason_for
from fedreplay.learning.habits import habits_of
from fedreplay.learning.local import Cohort, Participant, Update, batch_sizes, training_mode
from fedreplay.learning.memories import Version
from fedreplay.learning.outside import Outside
from fedreplay.learning.processes import NeedsThreads, Processes, can_fork
from fedreplay.learning.replicas import Lender, Replicas
from fedreplay.learning.stacked.choice import TILE_VALUES, Chooser
from fedreplay.learning.stacked.compiled import train_compiled
from fedreplay.learning.stacked.lockstep import Lockstep
from fedreplay.learning.stacked.stack import Stack
from fedreplay.learning.stacked.tiles import Tile
from fedreplay.learning.waves import Arrivals, Group, as_lanes, may_be_summed, wave_size, waves_of
from fedreplay.learning.workers import Spares, release_freed_memory
from fedreplay.models.probing import Mode, measure
from fedreplay.randomness import generator, seeded_globals, watched_globals

THREAD_FLOPS = 500_000_000  # of a step's forward pass, for each thread that shares it
# Clients' steps. Until threads have taken these, a run may be too short to repay a fork.
STEPS_BEFORE_PROCESSES = 200
# A process pays where its result has no more than this, for each step and each rival for the lock.
STEP_BYTES = 2**17
LANES_OF_EDGES = {"cuda"}  # devices on which padding costs less than a step for each edge

Trained = list[tuple[int, Client, Update]]  # each with its edge
Sent = list[tuple[int, Update]]
Proposed = list[tuple[int, dict[Version, bytes]]]  # clients' new memories


class Trainer:
    """`path` is the most advanced of PATHS that may be taken; `used` has those that were."""

    def __init__(self, model: nn.Module, setup: Setup, path: str = "auto") -> None:
        training, device = setup.training, setup.workers.device
        self._model, self.setup = model, setup
        mode = Mode(partial(training_mode, freeze_norm=training.freeze_norm), learns=True)
        habits = habits_of(model, setup.task, mode)
        self._guard = None
        if path != "plain" and "train" not in setup.hooks.overridden:
            self._guard = Guard(model, setup.task, device, training.precision, mode, habits)
        self._stack = self._guard.stack if self._guard else None
        self._evaluator = None
        if self._stack and "loss" in setup.hooks.overridden:
            self._evaluator = Evaluator(model, setup.task, setup.workers)
        self._chooser = Chooser(model, self._stack, setup, path)
        self._replicas = Replicas(model, setup.task, device, mode, habits)
        self._locksteps = Spares(Lockstep)
        self._size = measure(model, setup.task)
        self._processes = Processes[Group, tuple[Sent, Proposed]](setup.workers)
        self._steps_taken, self._outside = 0, None
        if setup.workers.count > 1 and can_fork() and not habits.keeps_state:
            self._outside = Outside(model, setup.hooks.algorithm)
        self.used: set[str] = set()

    def train(self, cohort: Cohort) -> list[Update]:
        """Each participant's update as it travels, by client.

        With `only_mean`, updates may share their weights, which are then the mean of their own.
        """
        return next(self.train_edges([cohort]))

    def train_edges(self, cohorts: Sequence[Cohort]) -> Iterator[list[Update]]:
        """One round's cohorts train side by side. Each one's updates come once it has them all."""
        hooks, workers = self.setup.hooks, self.setup.workers.count
        hooks.hide({name for cohort in cohorts for name in cohort.server_state})
        size, share = (
            wave_size(cohorts[0].weights, hooks, workers),
            math.ceil(workers / len(cohorts)),
        )
        groups = [self._groups(edge, cohort, share, size) for edge, cohort in enumerate(cohorts)]
        arrivals = {}
        for edge, cohort in enumerate(cohorts):
            is_large = sum(group.models for group in groups[edge]) > size
            summed = is_large and may_be_summed(cohort, hooks)
            arrivals[edge] = Arrivals(cohort, hooks, summed=summed)
        waves = enumerate(waves_of(chain(*groups), size))
        for edge in range(len(cohorts)):
            while arrivals[edge].missing:
                index, wave = next(waves)
                _deliver(self._train_wave(wave), arrivals)
                if index and hooks.on_client:
                    release_freed_memory()
            yield arrivals.pop(edge).by_client()

    def close(self) -> None:
        """End its worker processes. It can go on with threads."""
        self._processes.close()

    def _groups(self, edge: int, cohort: Cohort, workers: int, size: int) -> list[Group]:
        """With those that take longest first. None has more than `size` models."""
        participants = sorted(cohort.participants, key=lambda p: (-p.steps, -len(p.rows), p.client))
        if not participants:
            return []
        batch = min(self.setup.training.batch_size, max(len(p.rows) for p in participants))
        threads = max(1, batch * self._size.flops // THREAD_FLOPS)
        useful = min(workers, threads * len(participants))
        path, groups = self._chooser.choose(participants, cohort.only_mean, useful)
        if path != "plain" and not self._is_sound(path, participants):
            path = "plain"
        if path != "pooled" and len(participants) > size:
            parts = (participants[at : at + size] for at in range(0, len(participants), size))
            smaller = (replace(cohort, participants=part) for part in parts)
            return [group for part in smaller for group in self._groups(edge, part, workers, size)]
        if path == "plain":
            groups = [[participant] for participant in participants]
        return [Group(path, {edge: replace(cohort, participants=own)}, threads) for own in groups]

    def _is_sound(self, path: str, participants: list[Participant]) -> bool:
        guard, stack, batch_size = self._guard, self._stack, self.setup.training.batch_size
        assert guard
        assert stack
        sizes = {size for p in participants for size in batch_sizes(len(p.rows), batch_size)}
        evaluation = self._evaluation()
        if evaluation and not self._evaluation(sizes):
            return False
        comparison = Comparison(self._model, stack, evaluation, self.setup)
        return guard.allows(path, sizes, partial(comparison.difference, path))

    def _train_wave(self, wave: list[Group]) -> Sent:
        wave = self._with_lanes(wave)
        sent = self._on_processes(wave) if self._suits_processes(wave) else None
        if sent is None:
            fast = [group for group in wave if group.path != "plain"]
            trained = self._train_fast(fast) if fast else []
            if trained is None:
                trained, wave = [], [each for group in wave for each in group.plainly()]
            if plain := [group for group in wave if group.path == "plain"]:
                trained += self._replicas.run(partial(self._train_plain, plain))
            sent = self._send(trained)
        self.used.update(group.path for group in wave)
        self._steps_taken += sum(group.steps for group in wave)
        return sent

    def _with_lanes(self, wave: list[Group]) -> list[Group]:
        device, pooled = self.setup.workers.device.type, [g for g in wave if g.path == "pooled"]
        if device not in LANES_OF_EDGES:
            return wave
        tiles = as_lanes(pooled, TILE_VALUES[device] // math.prod(self.setup.task.input_shape))
        if len(tiles) == len(pooled) or not self._is_sound("lockstep", []):
            return wave
        return tiles + [group for group in wave if group.path != "pooled"]

    def _send(self, trained: Trained) -> Sent:
        setup, sent = self.setup, Sent()
        if not setup.hooks.on_client:
            return [(edge, update) for edge, _, update in trained]
        for edge, client, update in trained:
            rng = generator(setup.training.seed, "globals in reply", client.round, update.client)
            with seeded_globals(rng, setup.workers.device):
                sent.append((edge, client.send(update)))
        setup.hooks.check_unchanged()
        return sent

    def _train_plain(self, groups: list[Group], lend: Lender, together: bool) -> Trained:
        train, threads = partial(self._train_alone, lend), max(group.threads for group in groups)
        return list(chain(*self.setup.workers.map(train, groups, None if together else 1, threads)))

    def _train_alone(self, lend: Lender, group: Group) -> Trained:
        ((edge, cohort),), (participant,) = group.cohorts.items(), group.participants
        client = Client(self.setup, cohort, participant)
        rng = generator(self.setup.training.seed, "model noise", cohort.round, participant.client)
        with lend(rng) as replica:
            return [(edge, client, client.train_plainly(replica))]

    def _train_fast(self, groups: list[Group]) -> Trained | None:
        """None if a hook does something in this round that cannot be lifted."""
        workers = self.setup.workers

        def train_all() -> Trained:
            return list(chain(*workers.map(self._train_group, groups, threads=1)))

        if not self.setup.hooks.in_steps:
            return train_all()
        assert self._guard
        try:
            with watched_globals(workers.device) as drawn:
                trained = train_all()
        except CancelledError:
            raise
        except Exception as error:  # noqa: BLE001 (the plain loop raises the hook's own)
            self._guard.say(reason_for(error))
            return None
        if drawn:
            self._guard.say(f"the algorithm draws from the global generator of {drawn[0]}")
        return None if drawn else trained

    def _train_group(self, group: Group) -> Trained:
        """One tile, or one for each kind of memory: only tensors of one shape can be stacked."""
        assert self._stack
        setup, (edge, first), pooled = (
            self.setup,
            next(iter(group.cohorts.items())),
            group.path == "pooled",
        )
        if group.path == "compiled":
            pairs = train_compiled(self._stack, setup, first, first.participants)
            return [(edge, *pair) for pair in pairs]
        tiles, trained = defaultdict(list), Trained()
        for pool, (edge, cohort) in enumerate(group.cohorts.items()):
            for participant in cohort.participants:
                client = Client(setup, cohort, participant)
                kind = tuple((name, t.shape, t.dtype) for name, t in client.memory.items())
                tiles[kind].append((edge, pool, participant, client))
        for members in tiles.values():
            edges, pools, participants, clients = zip(*members, strict=True)
            tile = Tile(participants, first.round, setup, pooled, pools if pooled else None)
            with self._locksteps.lend(setup, self._stack, self._evaluation()) as lockstep:
                trained += zip(edges, clients, lockstep.train(tile, first, clients), strict=True)
        return trained

    def _evaluation(self, sizes: Iterable[int] = ()) -> Stack | None:
        """The stacked form for a loss that runs the model at other weights."""
        return self._evaluator.stack_for(self.setup.samples, sizes) if self._evaluator else None

    def _suits_processes(self, wave: list[Group]) -> bool:
        """They give the same bits as threads, so this may depend on what the trainer has done."""
        if not self._outside or len(wave) == 1 or self._steps_taken < STEPS_BEFORE_PROCESSES:
            return False
        paths, workers = {group.path for group in wave}, self.setup.workers.count
        # What a path compiles in its first wave, all processes then inherit.
        if "compiled" in paths or not paths <= self.used:
            return False
        if plain := [group.threads for group in wave if group.path == "plain"]:
            shares_steps = min(max(plain), workers // len(plain)) > 1
            if shares_steps or not self._replicas.may_overlap:
                return False
        moved = self._size.bytes * sum(group.models for group in wave)
        room = STEP_BYTES * (min(workers, len(wave)) - 1) * sum(group.steps for group in wave)
        return moved <= room and self._outside.is_steady()

    def _on_processes(self, wave: list[Group]) -> Sent | None:
        """None if the wave turns out to need threads."""
        results = self._processes.map(self._in_process, [_to_travel(group) for group in wave])
        if results is None:
            return None
        for group, (_, proposed) in zip(wave, results, strict=True):
            for edge, versions in proposed:
                group.cohorts[edge].memories.take_over(versions)
        return [pair for sent, _ in results for pair in sent]

    def _in_process(self, group: Group) -> tuple[Sent, Proposed]:
        assert self._outside
        for cohort in group.cohorts.values():
            self.setup.hooks.hide(cohort.server_state)
        with watched_globals() as drawn:
            if group.path == "plain":
                trained = self._train_alone(self._replicas.lend_unseeded, group)
            else:
                trained = self._train_group(group)
        sent = self._send(trained)
        if drawn or not self._outside.is_steady():
            raise NeedsThreads
        return sent, [(edge, cohort.memories.proposed()) for edge, cohort in group.cohorts.items()]


def _to_travel(group: Group) -> Group:
    cohorts = {
        edge: replace(cohort, memories=cohort.memories.excerpt(p.id for p in cohort.participants))
        for edge, cohort in group.cohorts.items()
    }
    return replace(group, cohorts=cohorts)


def _deliver(sent: Sent, arrivals: dict[int, Arrivals]) -> None:
    by_edge = defaultdict(list)
    for edge, update in sent:
        by_edge[edge].append(update)
    for edge, updates in by_edge.items():
        arrivals[edge].add(updates)
