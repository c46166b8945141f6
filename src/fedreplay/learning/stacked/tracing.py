"""Turning a model's recorded calls into stacked nodes.

A call that we know becomes a layer. Any other runs under `vmap`, if it keeps samples apart.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.utils import _pair

from fedreplay.learning.composites import attend
from fedreplay.learning.dropout import mask_shape
from fedreplay.learning.stacked import layers
from fedreplay.learning.stacked.conv import Conv
from fedreplay.learning.stacked.dense import Linear
from fedreplay.learning.stacked.independence import keeps_samples_apart
from fedreplay.learning.stacked.layers import Layer
from fedreplay.learning.stacked.nodes import (
    Attention,
    Call,
    Chain,
    Embedding,
    Join,
    Node,
    Operation,
    Weight,
)
from fedreplay.learning.stacked.recording import (
    COUNTER,
    INPUT,
    PerSample,
    Record,
    Recording,
    UnstackableError,
    Value,
    leaves,
    mapped,
)

RELUS = {F.relu, torch.relu, Tensor.relu, torch.relu_, Tensor.relu_}
ACTIVATIONS = {
    *(F.leaky_relu, F.elu, F.gelu, F.silu, F.hardtanh, F.relu6, F.hardswish, F.hardsigmoid),
    *(torch.tanh, torch.sigmoid, Tensor.tanh, Tensor.sigmoid),
}
POOLS = {F.max_pool2d, F.avg_pool2d, F.adaptive_avg_pool2d}
RESHAPES = {
    *(torch.flatten, torch.reshape, torch.squeeze, torch.unsqueeze),
    *(Tensor.flatten, Tensor.reshape, Tensor.squeeze, Tensor.unsqueeze, Tensor.unflatten),
    Tensor.view,
}
PERMUTATIONS = {torch.transpose, torch.permute, Tensor.transpose, Tensor.permute}
ARITHMETIC = {
    spelling: getattr(torch, name)
    for name in ("add", "sub", "mul", "div")
    for spelling in (getattr(torch, name), getattr(Tensor, name), getattr(Tensor, f"{name}_"))
}
# A stacked tensor may lie otherwise in memory than the model's.
ANY_LAYOUT: dict[Any, Any] = {Tensor.view: Tensor.reshape, Tensor.view_as: Tensor.reshape_as}
# The most for which our kernels beat torch's.
RECURRENT_UNITS = {torch.lstm: 192, torch.gru: 512}


@dataclass(frozen=True)
class Trace:
    nodes: list[Node]
    dropouts: list[layers.Dropout]


def trace(recording: Recording, device: torch.device) -> Trace | None:
    tracer = _Tracer(recording, device)
    try:
        for record in recording.records:
            tracer.read(record)
    except UnstackableError:
        return None
    return Trace(tracer.nodes, tracer.dropouts)


class _NoWeightError(Exception):
    """A layer's weight is computed, where we know the layer only with one of its own."""


class _Tracer:
    def __init__(self, recording: Recording, device: torch.device) -> None:
        self._recording, self._device = recording, device
        self.nodes: list[Node] = []
        self.dropouts: list[layers.Dropout] = []
        self._counters: list[Layer] = []  # of the batch norm that comes next

    def read(self, record: Record) -> None:
        recording, operands = self._recording, leaves((record.args, record.kwargs), Value)
        if all(value.index in recording.constants for value in record.results):
            return
        if record.function is Tensor.add_ and self._is_counter(record.args[0]):
            self._counters.append(layers.BatchCounter(self._name(record.args[0])))
            return
        has_samples = leaves(record, PerSample) or any(map(self._has_samples, operands))
        if has_samples and not all(map(self._has_samples, record.results)):
            raise UnstackableError
        try:
            chain = self._layers(record)
        except _NoWeightError:
            chain = None
        if chain:
            self._add(Chain(chain), record.args[:1], record.results)
        elif self._is_join(record):
            self._add(Join(ARITHMETIC[record.function]), record.args, record.results)
        elif record.function is F.embedding:
            self._add(self._embedding(*record.args, **record.kwargs), record.args, record.results)
        elif record.function is attend:
            self._add(self._attention(*record.args, **record.kwargs), record.args, record.results)
        elif record.function in RECURRENT_UNITS:
            self._add(self._recurrent(record), leaves(record.args[:2]), record.results)
        else:
            self._add_call(record)

    def _add(self, operation: Chain | Operation, inputs: Any, outputs: tuple[Value, ...]) -> None:
        for value in inputs:
            if name := self._recording.names.get(value.index):
                self.nodes.append(Node(Weight(name), (), (value.index,)))
            elif value.index in self._recording.constants:
                call = Call(Tensor.detach, (self._constant(value, self._device),), {})
                self.nodes.append(Node(call, (INPUT,), (value.index,)))
        indices = (tuple(value.index for value in values) for values in (inputs, outputs))
        self.nodes.append(Node(operation, *indices))

    def _add_call(self, record: Record) -> None:
        call, inputs = self._call(record, torch.device("cpu"))
        if not keeps_samples_apart(call, inputs, record.results, self._recording):
            raise UnstackableError
        self._add(*self._call(record, self._device), record.results)

    def _call(self, record: Record, device: torch.device) -> tuple[Call, list[Value]]:
        inputs = [Value(INPUT)]

        def placed(leaf: Any) -> Any:
            if not isinstance(leaf, Value):
                return device if isinstance(leaf, torch.device) else leaf
            is_changed = record.in_place and leaf == record.args[0]
            if leaf.index in self._recording.constants and not is_changed:
                return self._constant(leaf, device)
            inputs.append(leaf)
            return Value(len(inputs) - 1)

        function = ANY_LAYOUT.get(record.function, record.function)
        args, kwargs = mapped(placed, (record.args, record.kwargs))
        return Call(function, args, kwargs, record.in_place), inputs

    def _layers(self, record: Record) -> list[Layer] | None:
        """For a call that we know, on one value with samples."""
        function, (x, *args), kwargs = record.function, record.args or [None], record.kwargs
        if not isinstance(x, Value) or not self._has_samples(x) or len(record.results) != 1:
            return None
        shape, result = (self._recording.shapes[value.index] for value in (x, *record.results))
        tensor, result_tensor = (self._recording.tensors[v.index] for v in (x, *record.results))
        is_batch = shape[0] == result[0] == PerSample(1)
        if function in RESHAPES and is_batch and tensor.dtype == result_tensor.dtype:
            return [layers.Reshape(result[1:])]
        if leaves(record, PerSample):
            return None
        options = tuple(item for item in kwargs.items() if item[0] != "inplace")
        if (mask := mask_shape(function, tensor, kwargs)) is not None:
            return [self._dropout(x, mask, kwargs["p"])]
        if function in PERMUTATIONS:
            order = function(torch.empty(tuple(range(len(shape)))), *args, **kwargs).shape
            return [layers.Elementwise(torch.permute, ((0, *(axis + 1 for axis in order)),))]
        if function in RELUS:
            return [layers.RELU]
        if function in ACTIVATIONS:
            return [layers.Elementwise(function, tuple(args), options)]
        if function in ARITHMETIC and not leaves((args, kwargs), Value):
            return [layers.Elementwise(ARITHMETIC[function], tuple(args), options)]
        if function is F.linear and len(shape) > 1:
            dense = self._linear(*args, **kwargs)
            return [dense if len(shape) == 2 else layers.Positionwise(dense)]
        if function is F.layer_norm:
            return [self._layer_norm(*args, **kwargs)]
        if not is_batch:
            return None
        if function is F.log_softmax and len(shape) == 2 and kwargs["dim"] in (1, -1):
            return [layers.Elementwise(torch.log_softmax, (-1,))]
        if function in POOLS and len(shape) == 4:
            halves = function is F.max_pool2d and _halves(*args, **kwargs)
            return [layers.Pool(layers.Elementwise(function, tuple(args), options), halves)]
        if function is F.conv2d and len(shape) == 4:
            return self._conv(*args, **kwargs)
        if function is F.group_norm:
            return [self._group_norm(*args, **kwargs)]
        if function is F.batch_norm:
            counters, self._counters = self._counters, []
            return [*counters, self._norm(*args, **kwargs)]
        return None

    def _is_join(self, record: Record) -> bool:
        if record.function not in ARITHMETIC or record.kwargs:
            return False
        if not all(isinstance(argument, Value) for argument in record.args):
            return False
        shapes, tensors = self._recording.shapes, self._recording.tensors
        values = (*record.args, *record.results)
        return len({(shapes[value.index], tensors[value.index].dtype) for value in values}) == 1

    def _has_samples(self, value: Value) -> bool:
        return self._recording.axis(value) is not None

    def _is_counter(self, value: Value) -> bool:
        return self._recording.names.get(value.index, "").endswith(COUNTER)

    def _constant(self, value: Value, device: torch.device) -> Tensor:
        return self._recording.tensors[value.index].to(device)

    def _name(self, value: Value | None) -> str:
        if value is None or value.index not in self._recording.names:
            raise _NoWeightError
        return self._recording.names[value.index]

    def _optional(self, value: Value | None) -> str | None:
        return None if value is None else self._name(value)

    def _dropout(self, x: Value, mask: tuple[int, ...], p: float) -> Layer:
        shape, axis = self._recording.shapes[x.index], self._recording.axis(x) or 0
        if shape[0] == PerSample(1):
            self.dropouts.append(layers.Dropout(len(self.dropouts), mask, p))
        elif mask == self._recording.tensors[x.index].shape[1:]:
            sides = (math.prod(shape[:axis]), shape[axis].count * math.prod(shape[axis + 1 :]))
            self.dropouts.append(layers.InnerDropout(len(self.dropouts), sides, p))
        else:
            raise UnstackableError
        return self.dropouts[-1]

    def _embedding(
        self, tokens: Value, table: Value, padding_idx: int | None, norm_type: float, **options: Any
    ) -> Operation:
        """The options are a largest norm, sparse gradients, and gradients scaled by count."""
        if any(options.values()) or self._has_samples(table):
            raise UnstackableError
        return Embedding(padding_idx)

    def _attention(self, query: Value, *others: Value, is_causal: bool, scale: Any) -> Operation:
        if self._recording.axis(query) != 0 or any(map(self._recording.axis, others)):
            raise UnstackableError
        return Attention(is_causal, scale)

    def _recurrent(self, record: Record) -> Operation:
        x, _, weights, has_biases, *_, bidirectional, batch_first = record.args
        names = tuple(self._recording.names.get(value.index, "") for value in leaves(weights))
        count = 4 if has_biases else 2  # with a projection, there are more
        if not all(names) or len(names) != count * (1 + bidirectional):
            raise UnstackableError
        units = self._recording.shapes[weights[1].index][1]
        has_gain = self._device.type == "cpu" and units <= RECURRENT_UNITS[record.function]
        if not has_gain or self._recording.axis(x) != (0 if batch_first else 1):
            raise UnstackableError
        from fedreplay.learning.stacked.recurrent import Recurrent

        return Recurrent((names[:count], names[count:])[: 1 + bidirectional], batch_first)

    def _linear(self, weight: Value, bias: Value | None = None) -> Layer:
        if len(self._recording.shapes[weight.index]) != 2:
            raise _NoWeightError
        return Linear(self._name(weight), self._optional(bias))

    def _conv(
        self,
        weight: Value,
        bias: Value | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> list[Layer] | None:
        if isinstance(padding, str):
            sides = self._recording.shapes[weight.index][2:]
            reach = [d * (k - 1) for d, k in zip(_pair(dilation), sides, strict=True)]
            if padding == "same" and any(side % 2 for side in reach):
                return None
            padding = [side // 2 for side in reach] if padding == "same" else 0
        geometry = (_pair(stride), _pair(padding), _pair(dilation), groups)
        return [Conv(self._name(weight), self._optional(bias), *geometry)]

    def _norm(self, mean: Value, variance: Value, weight: Any, bias: Any, **options: Any) -> Layer:
        names = (
            self._name(mean),
            self._name(variance),
            self._optional(weight),
            self._optional(bias),
        )
        return layers.Norm(*names, **options)

    def _group_norm(self, groups: int, weight: Any, bias: Any, eps: float) -> Layer:
        return layers.GroupNorm(groups, self._optional(weight), self._optional(bias), eps)

    def _layer_norm(self, shape: Any, weight: Any, bias: Any, eps: float) -> Layer:
        return layers.LayerNorm(tuple(shape), self._optional(weight), self._optional(bias), eps)


def _halves(
    kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, **_: Any
) -> bool:
    geometry = [_pair(value) for value in (kernel_size, stride or kernel_size, padding, dilation)]
    return geometry == [(2, 2), (2, 2), (0, 0), (1, 1)] and not ceil_mode
