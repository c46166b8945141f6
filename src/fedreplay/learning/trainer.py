"""The one trainer. It takes the fastest path that computes what the plain loop would."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import CancelledError
from functools import partial

from torch import nn

from fedreplay.learning.client import Client, Setup
from fedreplay.learning.comparison import Comparison
from fedreplay.learning.evaluation import Evaluator
from fedreplay.learning.guard import Guard, reason_for
from fedreplay.learning.habits import habits_of
from fedreplay.learning.local import Cohort, Participant, Update, batch_sizes, training_mode
from fedreplay.learning.replicas import Lender, Replicas
from fedreplay.learning.stacked.choice import Chooser
from fedreplay.learning.stacked.compiled import train_compiled
from fedreplay.learning.stacked.lockstep import Lockstep
from fedreplay.learning.stacked.stack import Stack
from fedreplay.learning.stacked.tiles import Tile
from fedreplay.learning.weights import byte_count
from fedreplay.learning.workers import Spares, release_freed_memory
from fedreplay.models.probing import Mode
from fedreplay.randomness import generator, seeded_globals, watched_globals

# Of the clients that a worker trains before any is sent off. Until then, each holds its memory.
WAVE_BYTES = 2**25

Trained = list[tuple[Client, Update]]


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
        self.used: set[str] = set()

    def train(self, cohort: Cohort) -> list[Update]:
        """Each participant's update as it travels, by client. Pooled ones share their weights."""
        participants = sorted(cohort.participants, key=lambda p: (-p.steps, -len(p.rows), p.client))
        hooks, size = self.setup.hooks, max(1, len(participants))
        if hooks.on_client:
            each = byte_count(cohort.weights, hooks.first_personal, hooks.first_memory)
            size = self.setup.workers.count * max(2, WAVE_BYTES // each)
        hooks.hide(cohort.server_state)
        updates = []
        for start in range(0, len(participants), size):
            wave = participants[start : start + size]
            updates += [self._send(*trained) for trained in self._train_wave(cohort, wave)]
            if start:
                release_freed_memory()
        hooks.check_unchanged()
        return sorted(updates, key=lambda update: update.client)

    def _train_wave(self, cohort: Cohort, participants: list[Participant]) -> Trained:
        path, groups = self._chooser.choose(participants, cohort.only_mean)
        trained = None
        if path != "plain" and self._is_sound(path, participants):
            trained = self._train_fast(cohort, groups, path)
        if trained is None:
            path, trained = "plain", self._train_plain(cohort, participants)
        self.used.add(path)
        return trained

    def _send(self, client: Client, update: Update) -> Update:
        setup = self.setup
        if not setup.hooks.on_client:
            return update
        rng = generator(setup.training.seed, "globals in reply", client.round, update.client)
        with seeded_globals(rng, setup.workers.device):
            return client.send(update)

    def _train_plain(self, cohort: Cohort, participants: list[Participant]) -> Trained:
        setup = self.setup

        def train(lend: Lender, participant: Participant) -> tuple[Client, Update]:
            client = Client(setup, cohort, participant)
            rng = generator(setup.training.seed, "model noise", cohort.round, participant.client)
            with lend(rng) as replica:
                return client, client.train_plainly(replica)

        def train_all(lend: Lender, together: bool) -> Trained:
            return setup.workers.map(partial(train, lend), participants, None if together else 1)

        return self._replicas.run(train_all)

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

    def _train_fast(
        self, cohort: Cohort, groups: list[list[Participant]], path: str
    ) -> Trained | None:
        """None if a hook does something in this round that cannot be lifted."""
        workers = self.setup.workers
        at_once = workers.count if len(groups) < workers.count else None  # one thread each

        def train_all() -> Trained:
            tiles = workers.map(partial(self._train_group, cohort, path), groups, at_once)
            return [pair for tile in tiles for pair in tile]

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

    def _train_group(self, cohort: Cohort, path: str, group: list[Participant]) -> Trained:
        """One tile, or one for each kind of memory: only tensors of one shape can be stacked."""
        assert self._stack
        if path == "compiled":
            return train_compiled(self._stack, self.setup, cohort, group)
        setup, tiles, trained = self.setup, defaultdict(list), Trained()
        for participant in group:
            client = Client(setup, cohort, participant)
            kind = tuple((name, t.shape, t.dtype) for name, t in client.memory.items())
            tiles[kind].append((participant, client))
        for members in tiles.values():
            participants, clients = zip(*members, strict=True)
            tile = Tile(participants, cohort.round, setup, pooled=path == "pooled")
            with self._locksteps.lend(setup, self._stack, self._evaluation()) as lockstep:
                trained += zip(clients, lockstep.train(tile, cohort, clients), strict=True)
        return trained

    def _evaluation(self, sizes: Iterable[int] = ()) -> Stack | None:
        """The stacked form for a loss that runs the model at other weights."""
        return self._evaluator.stack_for(self.setup.samples, sizes) if self._evaluator else None
