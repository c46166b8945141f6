"""What a user's model or algorithm can reach besides its own attributes.

A worker process has its own copy of all globals, closures and class attributes, so it may run only
code for which those never change.
"""

import dis
import inspect
import sys
from enum import Enum
from functools import cache, cached_property, partial
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from fedreplay.models.snapshot import reachable

Constant = (int | float | complex | str | bytes | range | np.generic | PurePath | Enum | None) | (
    torch.dtype | torch.device
)
WRAPPERS = (staticmethod, classmethod, property, cached_property, partial)
WRAPPED = ("__func__", "fget", "fset", "func", "args")
LOOK_UPS = {"globals", "eval", "exec", "__import__"}
# With Python's own. Any other package may be the user's, or keep a log, as a tracker does.
LIBRARIES = {"fedreplay", "numpy", "torch", "torchvision"}


class Outside:
    def __init__(self, *parts: object) -> None:
        held = [value for _, value in reachable(parts)]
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
    """None if the value can change in place, or may reach anything."""
    if isinstance(value, tuple | frozenset):
        return list(value)
    if isinstance(value, WRAPPERS):
        keywords = getattr(value, "keywords", {})
        return [*(getattr(value, name, None) for name in WRAPPED), *keywords.values()]
    if isinstance(value, ModuleType):
        return [] if _is_library(value.__name__) else _members(value)
    if isinstance(value, type):
        return [*([] if _is_library(value.__module__) else _members(value)), *value.__bases__]
    owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
    if owner is not None:
        return [owner, getattr(value, "__func__", None)]
    if isinstance(value, FunctionType):
        return _reached_by_code(value)
    if inspect.isroutine(value):  # the user's own may keep anything, as `functools.cache` does
        return [] if _is_library(getattr(value, "__module__", None) or "builtins") else None
    return [] if isinstance(value, np.ufunc) else None


def _members(holder: type | ModuleType) -> list[Any]:
    return [value for name, value in vars(holder).items() if not _is_machinery(name, value)]


def _is_machinery(name: str, value: object) -> bool:
    """What Python itself puts in a class, such as the function that evaluates its annotations."""
    if inspect.isfunction(value):
        return name in ("__annotate__", "__annotate_func__")
    return name.startswith(("__", "_abc_"))


def _reached_by_code(function: FunctionType) -> list[Any] | None:
    namespace = function.__globals__
    if _is_library(namespace.get("__name__")):  # a decorator's may wrap the user's
        return [getattr(function, "__wrapped__", None)]
    if (names := _globals_used(function.__code__)) is None:
        return None
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    named = [namespace[name] for name in names if name in namespace]
    return [*cells, *defaults, *vars(function).values(), *named]


@cache
def _globals_used(code: CodeType) -> tuple[str, ...] | None:
    """None if it imports, or looks a name up as it runs."""
    names: list[str] = []
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if instruction.opname == "IMPORT_NAME":
            return None
        if "GLOBAL" in instruction.opname or instruction.opname == "LOAD_NAME":
            names.append(value)
        elif isinstance(value, CodeType):
            if (inner := _globals_used(value)) is None:
                return None
            names += inner
    return tuple(dict.fromkeys(names)) if LOOK_UPS.isdisjoint(names) else None


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package in LIBRARIES or package in sys.stdlib_module_names
