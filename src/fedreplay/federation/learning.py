"""A run's algorithm, made ready: the server's, the clients' copy, and a trial of what travels."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from fedreplay import parts
from fedreplay.data.dataset import Dataset, Rows
from fedreplay.data.task import Task
from fedreplay.errors import FedreplayError
from fedreplay.fleet.hardware import Workload
from fedreplay.learning.algorithm import Algorithm
from fedreplay.learning.augmentation import Augmentation
from fedreplay.learning.client import Setup
from fedreplay.learning.hooks import Hooks, hooks_of, trained_names
from fedreplay.learning.local import Cohort, LocalTraining, Participant, Update
from fedreplay.learning.trainer import Trainer
from fedreplay.learning.weights import Tree, Weights, byte_count
from fedreplay.learning.workers import Workers
from fedreplay.models.last_layer import last_layer
from fedreplay.models.probing import measure
from fedreplay.randomness import generator, seeded_globals
from fedreplay.settings import Settings


class Learning:
    """What each edge needs to train. Edges of one size share it, but for the server's algorithm."""

    def __init__(
        self,
        settings: Settings,
        model: nn.Module,
        dataset: Dataset,
        shards: Sequence[Rows],
        weights: Weights,
        workers: Workers,
        given: Algorithm | None,
    ) -> None:
        self._settings, self._model, self._dataset, self._rows = settings, model, dataset, shards[0]
        self._weights, self._workers, self._given = weights, workers, given
        self._size = measure(model, dataset.task)
        self._edges: dict[int, tuple[Setup | None, Workload, Tree]] = {}

    def servers_algorithm(self, clients: int) -> Algorithm:
        if not self._settings.train:
            return Algorithm()
        is_the_only_one = self._given is not None and self._settings.edges == 1
        return _checked(self._given) if is_the_only_one else self._algorithm(clients)

    def of_edge(self, clients: int) -> tuple[Setup | None, Workload, Tree]:
        """How its clients train, what that costs a device, and a free rider's extras."""
        takes_count = parts.offered("algorithm", self._settings.algorithm, {"clients": clients})
        key = clients if takes_count else 0
        if key not in self._edges:
            self._edges[key] = self._make(clients)
        return self._edges[key]

    def _algorithm(self, clients: int) -> Algorithm:
        if self._given is not None:
            return copy.deepcopy(_checked(self._given))
        task = self._dataset.task
        return build_algorithm(self._settings, self._model, task, self._weights, clients)

    def _make(self, clients: int) -> tuple[Setup | None, Workload, Tree]:
        s, dataset, whole = self._settings, self._dataset, self._size.bytes
        work = (s.local_epochs, s.local_steps, s.batch_size)
        fedavg = Workload(whole, self._size.flops, *work, whole, bytes_down=whole, bytes_up=whole)
        if not s.train:
            return None, fedavg, {}
        make = partial(self._algorithm, clients)
        hooks = clients_hooks(make, self._model, dataset.task, self._weights, s.seed)
        samples = dataset.train.to(self._workers.device)
        setup = Setup(dataset.task, samples, local_training(s, dataset.task), self._workers, hooks)
        shared = hooks.shared(self._weights)
        sent = self._trial(setup, shared) if hooks.on_client else Update(0, shared, 0)
        workload = replace(
            fedavg,
            shared_bytes=byte_count(shared),
            bytes_down=byte_count(shared, hooks.first_message),
            bytes_up=byte_count(sent.weights, sent.extras),
        )
        return setup, workload, {name: torch.zeros_like(t) for name, t in sent.extras.items()}

    def _trial(self, setup: Setup, shared: Weights) -> Update:
        """One step of one client. It also shows most faults in the hooks before the run begins."""
        first = Participant(0, 0, self._rows, steps=1)
        cohort = Cohort(1, self._settings.lr, shared, [first], setup.hooks.first_message)
        return Trainer(self._model, setup, "plain").train(cohort)[0]


def local_training(s: Settings, task: Task) -> LocalTraining:
    if s.augment and len(task.input_shape) != 3:
        raise FedreplayError("augment crops and flips images, and this data has none; leave it out")
    return LocalTraining(
        seed=s.seed,
        epochs=s.local_epochs,
        batch_size=s.batch_size,
        momentum=s.momentum,
        optimizer=s.optimizer,
        weight_decay=s.weight_decay,
        clip_norm=s.clip_norm,
        steps=s.local_steps,
        freeze_norm=s.freeze_norm,
        precision=s.precision,
        augmentation=Augmentation(s.augment_padding, s.augment_flip) if s.augment else None,
    )


def build_algorithm(
    s: Settings, model: nn.Module, task: Task, weights: Weights, clients: int
) -> Algorithm:
    """`weights` are the run's first ones, and `clients` those of the edge."""
    names = trained_names(model)
    offers = {**s.sections, "seed": s.seed, "clients": clients, "parameter_names": names}
    offers["parameters"] = {name: weights[name] for name in names}
    named = parts.signature("algorithm", s.algorithm).parameters
    if "last_layer" in named:
        offers["last_layer"] = last_layer(model, task)
    if "model" in named:
        offers["model"] = own = copy.deepcopy(model).to(weights[names[0]].device)
        own.load_state_dict(weights)
    with seeded_globals(generator(s.seed, "algorithm's constructor")):
        return _checked(parts.build("algorithm", s.algorithm, offers))


def _checked(algorithm: Any) -> Algorithm:
    if not isinstance(algorithm, Algorithm):
        raise FedreplayError(
            f"algorithm {type(algorithm).__name__} must subclass fedreplay.algorithms.Algorithm"
        )
    return algorithm


def clients_hooks(
    make: Callable[[], Algorithm],
    model: nn.Module,
    task: Task,
    weights: Weights,
    seed: int,
) -> Hooks:
    """Clients get an algorithm of their own, so that all runtimes give them the same to see."""
    with seeded_globals(generator(seed, "first message")):
        message = make().broadcast()
    return hooks_of(make(), model, task, weights, seed, message)
