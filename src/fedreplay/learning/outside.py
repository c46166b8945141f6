"""What a user's model or algorithm can reach besides its own attributes.

A worker process has its own copy of all globals, closures and class attributes, so it may run only
code for which those never change.
"""

import inspect
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from fedreplay.models.snapshot import _reachable

Constant = (int | float | complex | str | bytes | range | np.generic | PurePath | Enum | None) | (
    torch.dtype | torch.device
)
WRAPPERS = (staticmethod, classmethod, property, cached_property, partial)
WRAPPED = ("__func__", "fget", "fset", "func", "args")


class Outside:
    def __init__(self, *parts: object) -> None:
        held = [value for _, value in _reachable(parts)]
        code = [value for value in held if inspect.isroutine(value) or isinstance(value, partial)]
        self._roots = [*code, *dict.fromkeys(map(type, held))]
        self._first = self._constants()

    def is_steady(self) -> bool:
        """Whether all of it is constants, and still the same ones."""
        return self._first is not None and self._constants() == self._first

    def _constants(self) -> list[object] | None:
        """With functions and classes. None if there is anything that can change in place."""
        found, queue = dict[int, object](), list(self._roots)
        order: list[object] = []
        while queue:
            value = queue.pop()
            if isinstance(value, Constant):
                order.append(value)
            elif id(value) not in found:
                found[id(value)] = value
                if (more := _reached_from(value)) is None:
                    return None
                queue += more
                order += [value] if isinstance(value, type | FunctionType) else []
        return order


def _reached_from(value: Any) -> list[Any] | None:
    if isinstance(value, tuple | frozenset):
        return list(value)
    if isinstance(value, WRAPPERS):
        keywords = getattr(value, "keywords", {})
        return [*(getattr(value, name, None) for name in WRAPPED), *keywords.values()]
    if isinstance(value, ModuleType):  # a function follows those of its names that it uses
        return []
    owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
    if owner is not None:
        return [owner, getattr(value, "__func__", None)]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != type(cell)()]
        if _is_library(value.__globals__.get("__name__")):  # a decorator's may wrap the user's
            return [getattr(value, "__wrapped__", None)]
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        named = _named(set(_names(value.__code__)), value.__globals__, set())
        return [*cells, *defaults, *vars(value).values(), *named]
    if isinstance(value, type):
        own = {} if _is_library(value.__module__) else vars(value)
        used = [v for name, v in own.items() if not _is_machinery(name, v)]
        return [*used, *value.__bases__]
    is_function = inspect.isroutine(value) or isinstance(value, np.ufunc)
    return [] if is_function else None


def _is_machinery(name: str, value: object) -> bool:
    """What Python itself puts in a class, such as the function that evaluates its annotations."""
    if inspect.isfunction(value):
        return name in ("__annotate__", "__annotate_func__")
    return name.startswith(("__", "_abc_"))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _named(names: set[str], namespace: dict[str, Any], seen: set[str]) -> Iterator[Any]:
    """In a namespace, and in the user's modules that these names stand for."""
    for name in sorted(names & namespace.keys()):
        value = namespace[name]
        if not isinstance(value, ModuleType):
            yield value
        elif value.__name__ not in seen and not _is_library(value.__name__):
            seen.add(value.__name__)
            yield from _named(names, vars(value), seen)


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package == "fedreplay" or package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and "-packages" in file
