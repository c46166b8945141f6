"""Keys that have no effect. Those that an experiment implied are dropped, the typed refused."""

import inspect
from collections.abc import Iterator, Mapping

from fedreplay import parts
from fedreplay.description import (
    DEFAULTS,
    argument_key,
    decides,
    params_of,
    plain,
    sections_asked,
    unused,
)
from fedreplay.errors import FedreplayError
from fedreplay.jobs.choices import Choices
from fedreplay.settings import FUNCTIONS, PARTS, Settings

Idle = Mapping[str, str | None]  # why each key has no effect; None if it is at its default anyway


def drop_implied_obstacles(s: Settings, typed: set[str]) -> None:
    """An experiment's value that would stand in the way of the user's choice."""
    if "share_per_round" in typed and "clients_per_round" not in typed:
        s.clients_per_round = None
    if "local_epochs" in typed and "local_steps" not in typed:
        s.local_steps = None
    if "partition.size_sigma" not in typed and s.partition.name not in ("iid", "dirichlet"):
        s.partition.size_sigma = 0.0


def drop_foreign_arguments(
    settings: Settings, typed: set[str], choices: Choices
) -> Iterator[tuple[str, str]]:
    """Arguments that were typed for another part of a sweep, or left by an experiment's part."""
    for kind in (*PARTS, *FUNCTIONS):
        chosen = getattr(settings, kind)
        arguments = chosen if kind in PARTS else chosen.arguments
        target = chosen["_target_"] if kind in PARTS else chosen.name
        replaced = kind in typed or f"{kind}._target_" in typed
        signature = _signature(settings, kind)
        for name in set(arguments) - {"_target_"}:
            try:
                signature.bind_partial(**{name: None})
            except TypeError as error:
                own_key = argument_key(kind, name)
                keys = {other for other in typed if f"{other}.".startswith(f"{own_key}.")}
                stated = not choices.stated.isdisjoint([own_key, f"{kind}.arguments.{name}"])
                if keys or (replaced and not stated):
                    del arguments[name]
                yield from ((other, f"{kind} {target} {error}") for other in keys)


def _signature(settings: Settings, kind: str) -> inspect.Signature:
    """Our own data and partitions take no arguments."""
    node = settings.part_nodes.get(kind)
    return parts.signature(kind, node) if node else inspect.Signature()


def idle_settings(settings: Settings, typed: set[str]) -> Idle:
    params = params_of(settings)

    def why(key: str, need: str) -> str | None:
        kind, _, name = key.partition(".")
        if kind in FUNCTIONS and name in _signature(settings, kind).parameters:
            return f"to reach your function, it needs a plus: +{key}=..."
        is_default = plain(key, params[key]) == plain(key, DEFAULTS[key])
        return None if is_default else f"it needs {need}"

    return {
        key: why(key, need)
        for key, need in unused(params, sections_asked(settings)).items()
        if key in typed and decides(key)
    }


def refuse(idle: Idle) -> None:
    for name, why in idle.items():
        if why:
            raise FedreplayError(f"{name} would have no effect: {why}")
