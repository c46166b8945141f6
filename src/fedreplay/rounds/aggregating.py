"""The aggregator's turn. A user's own works on copies, so it may change what it likes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fedreplay.errors import DivergedError, FedreplayError
from fedreplay.fleet.hardware import Array
from fedreplay.learning.local import Update
from fedreplay.learning.weights import Weights, copied, is_finite, is_same, unchanged
from fedreplay.rounds.edge import EdgeState


def aggregate(state: EdgeState, updates: list[Update], ids: Array) -> Weights:
    """The edge's next weights. `ids` are the senders, as the edge counts them."""
    if state.abilities.built_in_aggregator:
        weights = state.aggregator.aggregate(state.weights, updates)
        # A mean of equal values is rounded, or overflows, so what no client changed is kept.
        weights = weights | unchanged(state.weights, [u.weights for u in updates], state.untrained)
        weights = {name: weights[name].to(old.dtype) for name, old in state.weights.items()}
    else:
        weights = _by_users_own(state, updates, ids)
    if not is_finite(weights, state.weights):
        raise DivergedError(state.round)
    return weights


def private_updates(updates: list[Update], ids: Array) -> list[Update]:
    """As a user's part gets them: sharing nothing, and numbered as the edge counts its clients."""
    return [
        replace(update, client=client, weights=copied(update.weights))
        for update, client in zip(updates, ids.tolist(), strict=False)  # none without a model
    ]


def _by_users_own(state: EdgeState, updates: list[Update], ids: Array) -> Weights:
    who = f"aggregator {type(state.aggregator).__name__}"
    # With `only_mean`, pooled clients share one copy: a copy each would cost what pooling saves.
    originals = {id(update.weights): update.weights for update in updates}
    sharing = state.abilities.only_mean and len(originals) < len(updates)
    if sharing:
        copies = {key: copied(weights) for key, weights in originals.items()}
        given = [
            replace(update, client=client, weights=copies[id(update.weights)])
            for update, client in zip(updates, ids.tolist(), strict=True)
        ]
    else:
        given = private_updates(updates, ids)
    with state.own_generators("aggregate"):
        result = state.aggregator.aggregate(copied(state.weights), given)
    if sharing and not all(_is_intact(copies[key], originals[key]) for key in originals):
        raise FedreplayError(
            f"{who} changed updates in place, which clients share under only_mean = True; "
            "change copies of them, or remove only_mean"
        )
    return {name: _like(old, result, name, who) for name, old in state.weights.items()}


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
