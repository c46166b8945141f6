"""The algorithm's and the aggregator's turn. A user's own works on copies, which it may change."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fedreplay.errors import DivergedError, FedreplayError
from fedreplay.fleet.hardware import Array
from fedreplay.learning.aggregation import RUNS_WORKERS
from fedreplay.learning.algorithm import RUNS_AGGREGATOR
from fedreplay.learning.local import Update
from fedreplay.learning.weights import Weights, copied, is_finite, unchanged
from fedreplay.models.snapshot import is_same
from fedreplay.rounds.edge import EdgeState


def aggregate(state: EdgeState, updates: list[Update], ids: Array) -> Weights:
    """The edge's next weights. `ids` are the senders, as the edge counts them."""
    if not (state.abilities.built_in_algorithm and state.abilities.built_in_aggregator):
        updates = _numbered(updates, ids)
    token = RUNS_AGGREGATOR.set(partial(_by_aggregator, state))
    workers_token = RUNS_WORKERS.set(state.setup.workers if state.setup else None)
    try:
        if state.abilities.built_in_algorithm or not state.abilities.aggregates:
            weights = state.algorithm.aggregate(state.weights, updates)
        else:
            weights = _by_users_own(state, "algorithm", state.weights, updates)
    finally:
        RUNS_AGGREGATOR.reset(token)
        RUNS_WORKERS.reset(workers_token)
    if not is_finite(weights, state.weights):
        raise DivergedError(state.round)
    return weights


def private_updates(updates: list[Update], ids: Array) -> list[Update]:
    """As a user's part gets them: sharing nothing, and numbered as the edge counts its clients."""
    return [_private(update, copied(update.weights)) for update in _numbered(updates, ids)]


def _numbered(updates: list[Update], ids: Array) -> list[Update]:
    pairs = zip(updates, ids.tolist(), strict=False)  # there are no updates without a model
    return [replace(update, client=id) for update, id in pairs]


def _private(update: Update, weights: Weights) -> Update:
    return replace(update, weights=weights, extras=copied(update.extras))


def _by_aggregator(state: EdgeState, weights: Weights, updates: Sequence[Update]) -> Weights:
    if not weights:
        return {}
    if not state.abilities.built_in_aggregator:
        return _by_users_own(state, "aggregator", weights, updates)
    result = state.aggregator.aggregate(weights, updates)
    # A mean of equal values is rounded, or overflows, so what no client changed is kept.
    untrained = [name for name in state.untrained if name in weights]
    result = result | unchanged(weights, [update.weights for update in updates], untrained)
    return {name: result[name].to(old.dtype) for name, old in weights.items()}


def _by_users_own(
    state: EdgeState, kind: str, weights: Weights, updates: Sequence[Update]
) -> Weights:
    part = getattr(state, kind)
    who = f"{kind} {type(part).__name__}"
    # With `only_mean`, pooled clients share one copy: a copy each would cost what pooling saves.
    originals = {id(update.weights): update.weights for update in updates}
    sharing = state.abilities.only_mean and len(originals) < len(updates)
    if sharing:
        copies = {key: copied(original) for key, original in originals.items()}
        given = [_private(update, copies[id(update.weights)]) for update in updates]
    else:
        # The algorithm is the updates' last reader, unless the selector or an evaluation follows.
        is_last = kind == "algorithm" and not (
            state.abilities.wants_updates or state.settings.evaluate_clients
        )
        given = [
            update
            if is_last and update.weights is not weights  # which a free rider's are
            else _private(update, copied(update.weights))
            for update in updates
        ]
    with state.own_generators("aggregate" if kind == "aggregator" else "algorithm's aggregate"):
        result = part.aggregate(copied(weights), given)
    if sharing and not all(_is_intact(copies[key], originals[key]) for key in originals):
        raise FedreplayError(
            f"{who} changed updates in place, which clients share under only_mean = True; "
            "change copies of them, or remove only_mean"
        )
    return {name: _like(old, result, name, who) for name, old in weights.items()}


def _is_intact(copy: Weights, original: Weights) -> bool:
    return all(name in copy and is_same(copy[name], old) for name, old in original.items())


def _like(old: Tensor, result: Any, name: str, who: str) -> Tensor:
    """A copy of the result's entry, in the type and on the device of the one that it replaces."""
    new = result.get(name) if isinstance(result, Mapping) else None
    if not isinstance(new, Tensor) or new.shape != old.shape:
        raise FedreplayError(
            f"{who} must return a tensor of the same shape for each weight, and does not for {name}"
        )
    new = new.detach().to(old.device)
    if old.is_floating_point() and not old.norm().isfinite():
        # Arithmetic on a mask's infinities gives NaN, and on its huge values, infinities.
        new = torch.where(old.square().isinf() & ~new.square().isfinite(), old, new)
    if new.is_floating_point() and not (old.is_floating_point() or old.is_complex()):
        new = new.round()
    return new.to(old.dtype, memory_format=torch.contiguous_format, copy=True)
