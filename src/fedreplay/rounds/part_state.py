"""What a part carries from round to round: its attributes, or what its `state_dict` says."""

import inspect
import sys
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from fedreplay.randomness import CPU
from fedreplay.rounds.plain_data import MUTABLE, UnsavableError, from_plain, to_plain
from fedreplay.settings import Settings

SECTIONS = {type(value) for value in Settings().sections.values()}
INHERITED = "inherited state_dict"  # a key that no attribute can have


class PartState:
    """Saves a part, and loads it into one that is as this one was when it was handed in."""

    def __init__(self, part: Any) -> None:
        self._part = part
        self._first_names, self._first_constants = set(_attributes(part)), _constants(part)
        has_methods = hasattr(part, "state_dict") and hasattr(part, "load_state_dict")
        defines = "state_dict" in vars(type(part)) or "state_dict" in self._first_names
        self._overrides, self._inherits = has_methods and defines, has_methods and not defines

    def saved(self) -> dict[str, Any] | None:
        """None if the part, as it is now, would not come back whole."""
        part = self._part
        if self._overrides:
            return self._own_account()
        attributes = _attributes(part)
        if self._first_names - attributes.keys() or _constants(part) != self._first_constants:
            return None
        # An inherited state_dict answers for the attributes that it reads, and for no others.
        covered = _names_read_by(part.state_dict) if self._inherits else ()
        kept = {
            name: value
            for name, value in attributes.items()
            if type(value) not in SECTIONS and (name not in covered or _plain({name: value}))
        }
        state = None if isinstance(part, MUTABLE) else _plain(kept)
        if state is not None and self._inherits:
            state[INHERITED] = self._own_account()
        return state

    def load(self, state: dict[str, Any], device: torch.device = CPU) -> None:
        if self._overrides:
            self._part.load_state_dict(from_plain(state, device))
            return
        attributes = {name: value for name, value in state.items() if name != INHERITED}
        for name, value in from_plain(attributes, device).items():
            object.__setattr__(self._part, name, value)
        if self._inherits:
            self._part.load_state_dict(from_plain(state[INHERITED], device))

    def _own_account(self) -> dict[str, Any]:
        """What is not plain data is left to the checkpoint, which saves it or says why not."""
        state: dict[str, Any] = self._part.state_dict()
        plain = _plain(state)
        return state if plain is None else plain


def _plain(state: dict[str, Any]) -> dict[str, Any] | None:
    try:
        return to_plain(state)  # type: ignore[no-any-return]
    except UnsavableError:
        return None


def _attributes(part: Any) -> dict[str, Any]:
    slots = {
        name: getattr(part, name)
        for name, member in _class_members(part)
        if inspect.ismemberdescriptor(member) and not name.startswith("__") and hasattr(part, name)
    }
    return getattr(part, "__dict__", {}) | slots


def _constants(part: Any) -> str:
    """What is not saved, and so must not change: its settings, and values on its classes."""
    settings = {name: v for name, v in _attributes(part).items() if type(v) in SECTIONS}
    shared = [
        member
        for name, member in _class_members(part)
        if isinstance(member, (*MUTABLE, int, float, str)) and not name.startswith("__")
    ]
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr((settings, shared))


def _class_members(part: Any) -> list[tuple[str, Any]]:
    return [member for kind in type(part).__mro__ for member in vars(kind).items()]


def _names_read_by(method: Any) -> Collection[str]:
    code = getattr(inspect.unwrap(method), "__code__", None)
    return code.co_names if code else ()
