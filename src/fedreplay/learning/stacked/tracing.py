"""Reading a model's layers off one forward pass.

A model can be stacked if each call that it makes is one that we know, and takes the result of
the call before. Modules and functional calls look alike here, since both end in the same
functions.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from fedreplay.data.task import Task
from fedreplay.learning.dropout import mask_shape
from fedreplay.learning.stacked import layers
from fedreplay.learning.stacked.conv import Conv
from fedreplay.learning.stacked.dense import Linear
from fedreplay.learning.stacked.layers import Layer

PROBE_SAMPLES = 7
SIZES = {Tensor.size, Tensor.shape.__get__}  # type: ignore[attr-defined]
QUESTIONS = {*SIZES, Tensor.dim, Tensor.ndim.__get__}  # type: ignore[attr-defined]
RELUS = {F.relu, torch.relu, Tensor.relu}
ACTIVATIONS = {
    *(F.leaky_relu, F.elu, F.gelu, F.silu, F.hardtanh, F.relu6),
    *(torch.tanh, torch.sigmoid, Tensor.tanh, Tensor.sigmoid),
}
POOLS = {F.max_pool2d, F.avg_pool2d, F.adaptive_avg_pool2d}
RESHAPES = {
    torch.flatten,
    Tensor.flatten,
    torch.reshape,
    Tensor.reshape,
    Tensor.view,
    torch.squeeze,
    Tensor.squeeze,
    Tensor.contiguous,
}


class UnstackableError(Exception):
    pass


@dataclass(frozen=True)
class Trace:
    layers: list[Layer]
    asks_size: bool  # if so, a batch of another size may take other layers


def trace(model: nn.Module, task: Task, samples: int = PROBE_SAMPLES) -> Trace | None:
    """The layers of `model` in its present mode, or None. The pass moves its running statistics."""
    if task.vocabulary:
        return None
    state = model.state_dict(keep_vars=True)
    x = next(model.parameters()).new_zeros(samples, *task.input_shape)
    recorder = _Recorder({id(tensor): name for name, tensor in state.items()}, x)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), recorder:
            scores = model(x)
    except UnstackableError:
        return None
    weights_are_tied = len(recorder.names) < len(state)
    if scores is not recorder.latest or weights_are_tied:
        return None
    return Trace(recorder.layers, recorder.asks_size)


class _Recorder(TorchFunctionMode):
    def __init__(self, names: dict[int, str], x: Tensor) -> None:
        super().__init__()
        self.names, self.latest, self.samples = names, x, len(x)
        self.asks_size = False
        self.layers: list[Layer] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func in QUESTIONS:
            self.asks_size |= func in SIZES
            return result
        if func is Tensor.add_ and self._name(args[0]).endswith("num_batches_tracked"):
            self.layers.append(layers.Counter(self._name(args[0])))
            return result
        if not args or args[0] is not self.latest or not isinstance(result, Tensor):
            raise UnstackableError
        if result.shape[:1] != (self.samples,):
            raise UnstackableError
        self.layers += self._read(func, args[0], args[1:], kwargs, result)
        self.latest = result
        return result

    def _read(self, func: Any, x: Tensor, args: Any, kwargs: Any, result: Tensor) -> list[Layer]:
        options = tuple(item for item in kwargs.items() if item[0] != "inplace")
        if shape := mask_shape(func, x, kwargs):
            index = sum(isinstance(layer, layers.Dropout) for layer in self.layers)
            return [layers.Dropout(index, shape, kwargs["p"])]
        if func in (F.dropout, F.dropout2d) and not (kwargs["training"] and kwargs["p"]):
            return []
        if func in RELUS:
            return [layers.RELU]
        if func in ACTIVATIONS:
            return [layers.Elementwise(func, args, options)]
        if func is F.log_softmax and x.dim() == 2 and kwargs["dim"] in (1, -1):
            return [layers.Elementwise(torch.log_softmax, (-1,))]
        if func in RESHAPES and result.dtype == x.dtype:
            return [layers.Reshape(tuple(result.shape[1:]))]
        if func in POOLS and x.dim() == 4:
            halves = func is F.max_pool2d and _halves(*args, **kwargs)
            return [layers.Pool(layers.Elementwise(func, args, options), halves)]
        if func is F.linear and x.dim() == 2:
            return [self._linear(*args, **kwargs)]
        if func is F.conv2d and x.dim() == 4:
            return [self._conv(*args, **kwargs)]
        if func is F.batch_norm:
            return [self._norm(*args, **kwargs)]
        raise UnstackableError

    def _name(self, tensor: Tensor | None) -> str:
        if id(tensor) not in self.names:
            raise UnstackableError
        return self.names[id(tensor)]

    def _optional(self, tensor: Tensor | None) -> str | None:
        return None if tensor is None else self._name(tensor)

    def _linear(self, weight: Tensor, bias: Tensor | None = None) -> Layer:
        return Linear(self._name(weight), self._optional(bias))

    def _conv(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Layer:
        if isinstance(padding, str):
            reach = [d * (k - 1) for d, k in zip(_pair(dilation), weight.shape[2:], strict=True)]
            if padding == "same" and any(side % 2 for side in reach):
                raise UnstackableError
            padding = [side // 2 for side in reach] if padding == "same" else 0
        geometry = (_pair(stride), _pair(padding), _pair(dilation), groups)
        return Conv(self._name(weight), self._optional(bias), *geometry)

    def _norm(
        self, mean: Tensor, variance: Tensor, weight: Any, bias: Any, **options: Any
    ) -> Layer:
        names = (
            self._name(mean),
            self._name(variance),
            self._optional(weight),
            self._optional(bias),
        )
        return layers.Norm(*names, **options)


def _halves(
    kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, **_: Any
) -> bool:
    geometry = [_pair(value) for value in (kernel_size, stride or kernel_size, padding, dilation)]
    return geometry == [(2, 2), (2, 2), (0, 0), (1, 1)] and not ceil_mode
