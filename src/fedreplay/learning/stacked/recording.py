"""The calls that a model makes in a forward pass, written so that they hold for any batch size.

Modules and functional calls look alike here, since both end in the same functions. Two passes, on
batches of different sizes, show which numbers grow with the batch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Number
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedreplay.data.task import Task
from fedreplay.learning import composites
from fedreplay.models.probing import made_up_inputs

PROBE_SIZES = (7, 11)
INPUT = 0  # the index of its value
COUNTER = "num_batches_tracked"
PLAIN = (Number, str, NoneType, EllipsisType, torch.dtype, torch.device, torch.memory_format)


def _getters(*names: str) -> set[Any]:
    return {getattr(Tensor, name).__get__ for name in names}


SIZES = {Tensor.size, Tensor.numel, Tensor.__len__, *_getters("shape")}
QUESTIONS = {
    *(*SIZES, Tensor.dim, Tensor.is_floating_point, torch.is_floating_point),
    *_getters("ndim", "dtype", "device", "is_nested"),
}
COPIES = {Tensor.contiguous, Tensor.clone, torch.clone}
MAY_DO_NOTHING = {Tensor.to, F.dropout, F.dropout1d, F.dropout2d}
# Their results depend on how a tensor lies in memory, or change it unseen.
REFUSED = {Tensor.as_strided, torch.as_strided, *_getters("data")}


def _made_like(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *args, **kwargs: make(*args, **{"dtype": x.dtype, "device": x.device} | kwargs)


# These are recorded as plainer calls. The last take nothing from a tensor but its type.
OPENED: dict[Any, Callable[..., Any]] = {
    F.multi_head_attention_forward: composites.multi_head,
    F.scaled_dot_product_attention: composites.scaled_dot_product,
    Tensor.type_as: lambda x, other: x.to(other.dtype),
    **{
        getattr(Tensor, f"new_{n}"): _made_like(getattr(torch, n))
        for n in ("zeros", "ones", "full")
    },
}


class UnstackableError(Exception):
    pass


@dataclass(frozen=True)
class Value:
    """Stands for a tensor among a call's arguments."""

    index: int


@dataclass(frozen=True)
class PerSample:
    """Stands for a number that is this many times the batch size."""

    count: int


class Record(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[Value, ...]
    in_place: bool  # its result is what became of its first argument


@dataclass(frozen=True)
class Recording:
    records: list[Record]
    shapes: list[tuple[Any, ...]]  # of each value
    tensors: list[Tensor]  # likewise
    names: dict[int, str]  # of the values that are weights
    constants: set[int]  # the values that depend on neither weights, nor inputs, nor their number
    held: list[int]  # the `id` of each other tensor that the model had before the pass
    output: int
    asks_size: bool

    def axis(self, value: Value) -> int | None:
        """The one along which the samples lie."""
        axes = [i for i, size in enumerate(self.shapes[value.index]) if isinstance(size, PerSample)]
        if len(axes) > 1:
            raise UnstackableError
        return axes[0] if axes else None

    def values_a_sample(self) -> int:
        """In all the tensors of a pass."""
        return sum(math.prod(sized(shape, 1)) for shape in self.shapes if leaves(shape, PerSample))

    def holds_for(self, other: "Recording") -> bool:
        """Whether this says what another pass of the same module did."""
        ours = sized((self.records, self.shapes), other.shapes[INPUT][0])
        same_ends = (self.names, self.held, self.output) == (other.names, other.held, other.output)
        return same_ends and ours == mapped(lambda leaf: leaf, (other.records, other.shapes))


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, list):
        return [mapped(function, branch) for branch in tree]
    if isinstance(tree, tuple):
        return tuple(mapped(function, branch) for branch in tree)
    if isinstance(tree, dict):
        return {key: mapped(function, branch) for key, branch in tree.items()}
    return function(tree)


def leaves(tree: Any, kind: Any = object) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return [leaf for leaf in found if isinstance(leaf, kind)]


def sized(tree: Any, samples: int) -> Any:
    return mapped(lambda leaf: leaf.count * samples if isinstance(leaf, PerSample) else leaf, tree)


def record(model: nn.Module, task: Task) -> Recording | None:
    """Of `model` in its present mode, if it has one. The passes move its running statistics."""
    first, second = (record_at(model, task, size) for size in PROBE_SIZES)
    if first is None or second is None:
        return None
    others = iter(leaves((second.records, second.shapes)))

    def general(leaf: Any) -> Any:
        grows = next(others, None) != leaf and type(leaf) is int and leaf % PROBE_SIZES[0] == 0
        return PerSample(leaf // PROBE_SIZES[0]) if grows else leaf

    records, shapes = mapped(general, (first.records, first.shapes))
    both = replace(first, records=[Record(*fields) for fields in records], shapes=shapes)
    for call in both.records:
        operands = {value.index for value in leaves((call.args, call.kwargs), Value)}
        if leaves(call, PerSample) or not operands <= both.constants:
            both.constants.difference_update(value.index for value in call.results)
    return both if both.holds_for(second) else None


def record_at(model: nn.Module, task: Task, samples: int) -> Recording | None:
    state, x = model.state_dict(keep_vars=True), made_up_inputs(model, task, samples)
    recorder = _Recorder({id(tensor): name for name, tensor in state.items()}, x)
    weights_are_tied = len(recorder.known_names) < len(state)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), recorder:
            scores = model(x)
        return None if weights_are_tied else recorder.finished(scores)
    except UnstackableError:
        return None


class _Recorder(TorchFunctionMode):
    """A call in place makes a new value. Another view of what it changed may not be used again."""

    def __init__(self, known_names: dict[int, str], x: Tensor) -> None:
        super().__init__()
        self.known_names, self.asks_size = known_names, False
        self.records: list[Record] = []
        self.tensors: list[Tensor] = []
        self.shapes: list[tuple[int, ...]] = []
        self.names: dict[int, str] = {}
        self.constants: set[int] = set()
        self.held: list[int] = []
        self._seen: dict[int, tuple[Tensor, Value, int]] = {}  # by `id`, with the version
        self._sources: list[tuple[Tensor, int]] = []  # which must not change
        self._add(x, is_constant=False)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in QUESTIONS:
            self.asks_size |= func in SIZES
            return func(*args, **kwargs)
        if func is Tensor.add_ and self.known_names.get(id(args[0]), "").endswith(COUNTER):
            self._seen.pop(id(args[0]), None)  # each use of a layer counts on the weight itself
        if func in OPENED:
            return self._open(OPENED[func], args, kwargs)
        if composites.has_layers(func, args):
            return self._open(composites.layer_by_layer, (func, *args), kwargs)
        if func in REFUSED or kwargs.get("out") is not None:
            raise UnstackableError
        arguments = mapped(self._stand_in, (args, kwargs))
        is_constant = all(value.index in self.constants for value in leaves(arguments, Value))
        first = args[0] if args and isinstance(args[0], Tensor) else None
        version = None if first is None else first._version
        result = func(*args, **kwargs)
        in_place = first is not None and first._version != version
        outputs = leaves(first if in_place else result)
        if func in COPIES or (func in MAY_DO_NOTHING and result is first and not in_place):
            self._seen[id(result)] = (result, arguments[0][0], result._version)
        elif all(isinstance(output, Tensor) for output in outputs):
            results = tuple(self._add(output, is_constant) for output in outputs)
            self.records.append(Record(func, arguments[0], arguments[1], results, in_place))
        elif not (is_constant and leaves(arguments, Value) and isinstance(result, int | float)):
            raise UnstackableError  # Python may now act on the values of inputs or weights
        return result

    def finished(self, scores: Tensor) -> Recording:
        output = self._stand_in(scores).index
        if any(tensor._version != version for tensor, version in self._sources):
            raise UnstackableError
        parts = (self.records, self.shapes, self.tensors, self.names, self.constants, self.held)
        return Recording(*parts, output, self.asks_size)

    def _open(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            with self:
                return function(*args, **kwargs)
        except NotImplementedError as error:
            raise UnstackableError from error

    def _stand_in(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            parts = (leaf.start, leaf.stop, leaf.step) if isinstance(leaf, slice) else (leaf,)
            if not all(isinstance(part, PLAIN) for part in parts):
                raise UnstackableError
            return leaf
        if id(leaf) not in self._seen:
            self._add_source(leaf)
        _, value, version = self._seen[id(leaf)]
        if version != leaf._version:
            raise UnstackableError
        return value

    def _add_source(self, tensor: Tensor) -> None:
        name = self.known_names.get(id(tensor))
        if name is None and tensor.requires_grad:
            raise UnstackableError
        value = self._add(tensor, is_constant=name is None)
        if not (name or "").endswith(COUNTER):
            self._sources.append((tensor, tensor._version))
        if name is None:
            self.held.append(id(tensor))
        else:
            self.names[value.index] = name

    def _add(self, tensor: Tensor, is_constant: bool) -> Value:
        value = Value(len(self.tensors))
        self.tensors.append(tensor.clone() if is_constant else tensor)
        self.shapes.append(tuple(tensor.shape))
        self._seen[id(tensor)] = (tensor, value, tensor._version)
        if is_constant:
            self.constants.add(value.index)
        return value
