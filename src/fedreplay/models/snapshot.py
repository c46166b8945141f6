"""All that a model holds, recorded so that it can be put back in place.

A copy would not do: `copy.deepcopy` drops the hooks on parameters, and leaves a hook's closure
pointing at the original.
"""

import pickle
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Generators = torch.Generator | np.random.Generator | np.random.RandomState | random.Random
CONTAINERS = (dict, list, set, deque)
Scalars = int | float | str | None
REGISTRIES = ("_modules", "_parameters", "_buffers")  # whose entries read as attributes


class Snapshot:
    """Attributes, containers, tensors, hooks and generators, but not the values of `skip`."""

    def __init__(self, model: object, skip: Iterable[Tensor] = ()) -> None:
        skipped = {id(tensor) for tensor in skip}
        self._records: list[_Items | _Array | _Tensor] = []
        self._generators: list[tuple[str, Generators, Any]] = []
        for name, value in reachable(model):
            if isinstance(value, CONTAINERS):
                self._records.append(_Items(name, value))
            elif isinstance(value, np.ndarray) and value.flags.writeable:
                self._records.append(_Array(name, value, value.copy()))
            elif isinstance(value, Tensor) and value.is_leaf and value.layout == torch.strided:
                self._records.append(_Tensor(name, value, with_values=id(value) not in skipped))
            elif isinstance(value, Generators):
                self._generators.append((name, value, _state_of(value)))

    def changes(self) -> list[str]:
        """The names of what has changed. Modes, gradients and `requires_grad` do not count."""
        drawn = [
            name
            for name, rng, state in self._generators
            if pickle.dumps(_state_of(rng)) != pickle.dumps(state)
        ]
        return [name for record in self._records for name in record.changes()] + drawn

    def restore(self) -> None:
        for record in self._records:
            record.restore()
        for _, rng, state in self._generators:
            _set_state(rng, state)

    def reseed(self, source: np.random.Generator) -> None:
        """Give the model's own generators new streams, or each client would get the same one."""
        for _, rng, _ in self._generators:
            seed = int(source.integers(2**32))
            if isinstance(rng, torch.Generator):
                rng.manual_seed(seed)
            elif isinstance(rng, np.random.Generator):
                _set_state(rng, type(rng.bit_generator)(seed).state)
            else:
                rng.seed(seed)


@contextmanager
def borrowed(model: nn.Module) -> Iterator[Snapshot]:
    """Within this, anything may be done to the model. It is then as it was."""
    snapshot = Snapshot(model)
    try:
        model.zero_grad()
        yield snapshot
    finally:
        snapshot.restore()


@contextmanager
def in_float64(model: nn.Module) -> Iterator[None]:
    with borrowed(model):
        model.double()
        yield


def is_same(tensor: Tensor, other: Tensor) -> bool:
    """Value for value, with NaN equal to itself."""
    if tensor is other or torch.equal(tensor, other):
        return True
    return tensor.shape == other.shape and not differs(tensor, other).any()


def differs(tensor: Tensor, other: Tensor) -> Tensor:
    return (tensor != other) & ~(tensor.isnan() & other.isnan())


def hooks_on(tensor: Tensor) -> list[dict[int, Any] | None]:
    return [tensor._backward_hooks, tensor._post_accumulate_grad_hooks]


def reachable(model: object) -> Iterator[tuple[str, Any]]:
    seen: set[int] = set()
    queue: deque[tuple[str, Any]] = deque([("self", model)])
    while queue:
        name, value = queue.popleft()
        if isinstance(value, Scalars) or id(value) in seen:
            continue
        seen.add(id(value))
        yield name, value
        if isinstance(value, dict):
            queue.extend((_child(name, key), item) for key, item in value.items())
        elif isinstance(value, list | tuple | deque):
            queue.extend((name, item) for item in value)
        elif _has_own_attributes(value):
            queue.append((name, vars(value)))


def _child(name: str, key: object) -> str:
    return name if key in REGISTRIES else f"{name}.{key}"


def _has_own_attributes(value: object) -> bool:
    """Not classes, functions, loggers or torch's compiler, which belong to the process."""
    if isinstance(value, nn.Module | Tensor | SimpleNamespace):
        return True
    package = type(value).__module__.partition(".")[0]
    of_the_process = package == "torch" or package in sys.stdlib_module_names
    return hasattr(value, "__dict__") and not (of_the_process or isinstance(value, type))


class _Items:
    def __init__(self, name: str, container: Any) -> None:
        self._name, self._container = name, container
        self._saved = dict(container) if isinstance(container, dict) else list(container)

    def changes(self) -> list[str]:
        return [name for name in self._differences() if not name.endswith(".training")]

    def restore(self) -> None:
        if not self._differences():
            return
        self._container.clear()
        if isinstance(self._container, dict | set):
            self._container.update(self._saved)
        else:
            self._container.extend(self._saved)

    def _differences(self) -> list[str]:
        now, saved = self._container, self._saved
        if not now and not saved:  # as most of a module's are
            return []
        if isinstance(saved, list):
            return [] if list(map(id, now)) == list(map(id, saved)) else [self._name]
        changed = [key for key in now if key not in saved or now[key] is not saved[key]]
        changed += [key for key in saved if key not in now]
        return [_child(self._name, key) for key in changed]


@dataclass(frozen=True)
class _Array:
    name: str
    array: np.typing.NDArray[Any]
    saved: np.typing.NDArray[Any]

    def changes(self) -> list[str]:
        return [] if self.array.tobytes() == self.saved.tobytes() else [self.name]

    def restore(self) -> None:
        self.array[...] = self.saved


class _Tensor:
    def __init__(self, name: str, tensor: Tensor, with_values: bool) -> None:
        self._name, self._tensor, self._data = name, tensor, tensor.data
        self._values = tensor.detach().clone() if with_values else None
        self._grad, self._requires_grad = tensor.grad, tensor.requires_grad
        self._hooks = [dict(hooks or {}) for hooks in hooks_on(tensor)]

    def changes(self) -> list[str]:
        same_hooks = [dict(hooks or {}) for hooks in hooks_on(self._tensor)] == self._hooks
        same_values = self._values is None or is_same(self._tensor, self._values)
        return [] if same_hooks and same_values else [self._name]

    def restore(self) -> None:
        tensor = self._tensor
        if self._values is not None and not torch.equal(self._data, self._values):
            self._data.copy_(self._values)
        if not tensor.is_leaf:  # it was changed in place by something that takes a gradient
            tensor.detach_()
        tensor.data = self._data  # `Module.to` replaces it
        tensor.grad, tensor.requires_grad = self._grad, self._requires_grad
        for hooks, saved in zip(hooks_on(tensor), self._hooks, strict=True):
            if hooks is not None:
                hooks.clear()
                hooks.update(saved)


def _state_of(rng: Generators) -> Any:
    if isinstance(rng, torch.Generator):
        return rng.get_state().numpy()
    if isinstance(rng, np.random.Generator):
        return rng.bit_generator.state
    return rng.getstate() if isinstance(rng, random.Random) else rng.get_state(legacy=False)


def _set_state(rng: Generators, state: Any) -> None:
    if isinstance(rng, torch.Generator):
        rng.set_state(torch.from_numpy(state))
    elif isinstance(rng, np.random.Generator):
        rng.bit_generator.state = state
    elif isinstance(rng, random.Random):
        rng.setstate(state)
    else:
        rng.set_state(state)
