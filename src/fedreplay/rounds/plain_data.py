"""A part's values as what a checkpoint holds exactly, and back.

A checkpoint has numbers, text, arrays, CPU tensors, and the basic containers. What else must come
back as it was, such as a Counter or a second name for one list, is a tuple that starts with TAG.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from itertools import pairwise
from types import NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor

TAG = "fedreplay.kind"
FACTORIES = {kind.__name__: kind for kind in (bool, int, float, str, list, set, dict, Counter)}
KINDS = {kind.__name__: kind for kind in (Counter, OrderedDict, torch.Size)}
MUTABLE = (list, set, dict, deque, np.ndarray, Tensor)


class UnsavableError(Exception):
    """Its text says what would not come back as it was."""


def to_plain(value: Any) -> Any:
    """The result shares its arrays and tensors with `value`."""
    seen: dict[int, int] = {}  # each mutable object's place in the walk
    spans: list[tuple[int, int]] = []

    def walk(value: Any) -> Any:
        if id(value) in seen:
            return (TAG, "same", seen[id(value)])
        plain = _converted(value, walk)
        if isinstance(value, MUTABLE):
            seen[id(value)] = len(seen)
        if isinstance(value, np.ndarray | Tensor) and value.nbytes:
            spans.append(_span(value))
        return plain

    try:
        plain = walk(value)
    except RecursionError:
        raise UnsavableError("a container that holds itself") from None
    if any(start < end for (_, end), (start, _) in pairwise(sorted(spans))):
        raise UnsavableError("two arrays that share memory")
    return plain


def from_plain(plain: Any, device: torch.device) -> Any:
    """Tensors that were on a GPU go to `device`."""
    seen: list[Any] = []

    def walk(node: Any) -> Any:
        if not (isinstance(node, tuple) and node and isinstance(node[0], str) and node[0] == TAG):
            value = _mapped(node, walk)
        elif node[1] == "same":
            return seen[node[2]]
        elif node[1] == "gpu":
            value = node[2].to(device)
        elif node[1] == "defaultdict":
            value = defaultdict(FACTORIES[node[3]], _mapped(node[2], walk))
        else:
            value = KINDS[node[1]](_mapped(node[2], walk))
        if isinstance(value, MUTABLE):
            seen.append(value)
        return value

    return walk(plain)


def _converted(value: Any, walk: Callable[[Any], Any]) -> Any:
    kind = type(value)
    if kind in (NoneType, bool, int, float, str, list, tuple, set, frozenset, dict, deque):
        return _mapped(value, walk)
    if kind in KINDS.values():
        return (TAG, kind.__name__, _mapped(value, walk))
    if kind is defaultdict and value.default_factory in FACTORIES.values():
        return (TAG, "defaultdict", _mapped(value, walk), value.default_factory.__name__)
    if (kind is np.ndarray or isinstance(value, np.generic)) and _is_real(value.dtype):
        return value
    if kind is Tensor and value.layout == torch.strided and _is_constant_and_real(value):
        return value if value.is_cpu else (TAG, "gpu", value)
    raise UnsavableError(f"a value of type {kind.__name__}")


def _mapped(value: Any, walk: Callable[[Any], Any]) -> Any:
    """A basic container of `walk` on each item. Any other value is returned as it is."""
    if isinstance(value, dict):
        return {walk(key): walk(item) for key, item in value.items()}
    if isinstance(value, deque):
        return deque(map(walk, value), value.maxlen)
    for kind in (list, tuple, set, frozenset):
        if isinstance(value, kind):
            return kind(map(walk, value))
    return value


def _is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8 and dtype.isnative


def _is_constant_and_real(tensor: Tensor) -> bool:
    return not (tensor.requires_grad or tensor.is_complex() or tensor.is_quantized)


def _span(array: np.ndarray[Any, Any] | Tensor) -> tuple[int, int]:
    """The address of its first byte, and that behind its last."""
    if isinstance(array, Tensor):
        start, strides = array.data_ptr(), [step * array.itemsize for step in array.stride()]
    else:
        start, strides = array.ctypes.data, list(array.strides)
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)]
    below, above = sum(min(0, r) for r in reaches), sum(max(0, r) for r in reaches)
    return start + below, start + above + array.itemsize
