"""From settings and data to a federation that is ready for its first round."""

import copy
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from fedreplay import parts
from fedreplay.data.dataset import Dataset, digest
from fedreplay.data.partitions import partition
from fedreplay.errors import FedreplayError
from fedreplay.fleet.devices import Fleet
from fedreplay.fleet.hardware import Array, Limits, Workload, reference_limits
from fedreplay.fleet.population import draw_population
from fedreplay.learning.aggregation import Aggregator
from fedreplay.learning.local import LocalTraining
from fedreplay.learning.weights import moved, weights_of
from fedreplay.learning.workers import Workers, single_threaded
from fedreplay.models.building import build_model
from fedreplay.models.probing import measure
from fedreplay.randomness import generator, seeded_globals
from fedreplay.rounds.edge import EdgeState
from fedreplay.rounds.finishing import Metrics
from fedreplay.selection.protocol import Selector
from fedreplay.settings import Settings
from fedreplay.simulation.federation import Federation
from fedreplay.simulation.practice import Arena
from fedreplay.simulation.pretraining import pretrain
from fedreplay.validation import validate

# cache(part, inputs, make) returns make(), or its earlier result for that code and inputs.
Cache = Callable[[str, Any, Callable[[], dict[str, Any]]], dict[str, Any]]


def assemble(
    settings: Settings,
    dataset: Dataset,
    model: nn.Module | None = None,
    selector: Selector | None = None,
    aggregator: Aggregator | None = None,
    cache: Cache = lambda part, inputs, make: make(),
) -> Federation:
    """Parts that are not passed in are built from the settings. Each edge gets its own copies."""
    validate(settings)
    shards = partition(dataset, settings.clients, settings.partition, settings.seed)
    s = replace(settings, clients=len(shards))
    validate(s)
    workers = Workers(s.workers, s.device if s.train else "cpu")
    model = build_model(
        s.model if model is None else model, s.seed, dataset.shape, len(dataset.classes)
    )
    size = measure(model, dataset.shape, len(dataset.classes))
    names = tuple(name for name, _ in model.named_parameters(remove_duplicate=False))
    offers = {field.name: getattr(s, field.name) for field in fields(s)} | {
        "parameter_names": names
    }
    selector = selector or _build_part("selector", s, offers, "select", "observe")
    aggregator = aggregator or _build_part("aggregator", s, offers, "aggregate")

    weights = weights_of(model) if s.train else {}
    if s.train and s.pretraining.epochs:
        inputs = (s.model, s.pretraining, s.seed, s.data, dataset.fingerprint)
        weights = cache(
            "model", inputs, lambda: pretrain(model, dataset, s.pretraining, s.seed, workers)
        )
    weights = moved(weights, workers.device)

    samples = np.array([len(rows) for rows in shards])
    workload = Workload(size.bytes, size.flops, s.local_epochs)
    limits = reference_limits(workload, samples, s.fleet, s.seed)
    practice = (
        _fit(selector, s, samples, workload, limits, cache) if hasattr(selector, "fit") else []
    )
    population = draw_population(samples, s.rounds, s.fleet, s.attack, s.seed)
    edges = []
    for index, members in enumerate(_members(s, len(shards))):
        fleet = Fleet(population.take(members), workload, limits, s.fleet, s.attack, s.seed, index)
        own = copy.deepcopy((selector, aggregator)) if s.edges > 1 else (selector, aggregator)
        edges.append(EdgeState(index, s, fleet, *own, weights, names, shards))
    return Federation(s, dataset, model, edges, workers, practice)


def local_training(s: Settings, classes: int) -> LocalTraining:
    return LocalTraining(
        s.seed,
        classes,
        s.local_epochs,
        s.batch_size,
        s.lr,
        s.momentum,
        s.proximal,
        s.freeze_norm,
        s.precision,
    )


def _build_part(kind: str, settings: Settings, offers: dict[str, Any], *methods: str) -> Any:
    node = getattr(settings, kind)
    # A part gets the seed and whole sections by naming them, but no key as common as `lr`.
    offered = {
        k: v for k, v in offers.items() if k in ("seed", "parameter_names") or is_dataclass(v)
    }
    with seeded_globals(generator(settings.seed, kind)):
        part = parts.build(kind, node, offered)
    if missing := [method for method in methods if not hasattr(part, method)]:
        raise FedreplayError(f"{kind} {node['_target_']} has no method {missing[0]}")
    return part


def _fit(
    selector: Any, s: Settings, samples: Array, workload: Workload, limits: Limits, cache: Cache
) -> list[Metrics]:
    arena = Arena(selector, s, samples, workload, limits)

    def fit() -> dict[str, Any]:
        with single_threaded(), seeded_globals(generator(s.seed, "fit")):
            selector.fit(arena)
        return {"curve": arena.curve, "state": getattr(selector, "state_dict", dict)()}

    if not hasattr(selector, "load_state_dict"):
        return fit()["curve"]  # type: ignore[no-any-return]
    asked = [getattr(s, name, None) for name in parts.parameters("selector", s.selector)]
    world = (s.fleet, s.attack, s.trust, s.reward, s.seed, workload, digest(samples))
    fitted = cache("selector", (s.selector, asked, world), fit)
    selector.load_state_dict(fitted["state"])
    return fitted["curve"]  # type: ignore[no-any-return]


def _members(s: Settings, clients: int) -> list[Array]:
    """The clients are split among the edges, unless each edge draws its own from all of them."""
    if s.clients_per_edge is None:
        return np.array_split(np.arange(clients), s.edges)
    draws = (generator(s.seed, "members", edge).permutation(clients) for edge in range(s.edges))
    return [np.sort(drawn[: s.clients_per_edge]) for drawn in draws]
