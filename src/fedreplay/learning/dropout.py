"""Dropout masks that depend on the client and the round, and not on the training path."""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fedreplay.learning.composites import has_layers, layer_by_layer, scaled_dot_product
from fedreplay.randomness import generator

# torch's own code, but for its first lines, which would hand the call to `KeyedDropout` again.
_MULTI_HEAD = FunctionType(
    F.multi_head_attention_forward.__code__,
    vars(F) | {"has_torch_function": lambda _: False},
    argdefs=F.multi_head_attention_forward.__defaults__,
)


class Masks:
    """A stream for each dropout layer, the same whether drawn by the batch or by the epoch."""

    def __init__(self, seed: int, round: int, client: int) -> None:
        self._key = (seed, "dropout", round, client)
        self._streams: dict[int, np.random.Generator] = {}

    def restart(self) -> None:
        self._streams.clear()

    def kept(self, layer: int, shape: tuple[int, ...], p: float) -> NDArray[np.bool_]:
        if layer not in self._streams:
            self._streams[layer] = generator(*self._key, layer)
        return self._streams[layer].random(shape, np.float32) >= p


def mask_shape(function: Callable[..., Any], x: Tensor, options: Any) -> tuple[int, ...] | None:
    """One sample's mask for this call, or None if the call draws none of ours."""
    if function not in (F.dropout, F.dropout2d) or not (
        options["training"] and 0 < options["p"] < 1
    ):
        return None
    if function is F.dropout2d:
        return (x.shape[1], 1, 1) if x.dim() == 4 else None
    return tuple(x.shape[1:])


class KeyedDropout(TorchFunctionMode):
    """Within this, one forward pass takes its dropout from `masks`."""

    def __init__(self, masks: Masks) -> None:
        super().__init__()
        self.masks = masks
        self.layers = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (opened := _opened(func, args, kwargs or {})) and not _may_be_repeated():
            with self:
                return opened(*args, **(kwargs or {}))
        shape = mask_shape(func, args[0], kwargs) if args else None
        if shape is None or _may_be_repeated():
            return func(*args, **(kwargs or {}))
        x, p = args[0], kwargs["p"]
        kept = self.masks.kept(self.layers, (len(x), *shape), p)
        self.layers += 1
        mask = torch.from_numpy(kept).to(x.device, x.dtype, non_blocking=True) * (1 / (1 - p))
        return x.mul_(mask) if kwargs["inplace"] else x * mask


def _opened(function: Any, args: Any, kwargs: Any) -> Callable[..., Any] | None:
    """For a call that has dropout within it, a form in which that is a call of its own."""
    if function is F.multi_head_attention_forward and args[10] and kwargs["training"]:
        return _MULTI_HEAD
    if function is F.scaled_dot_product_attention and (any(args[4:5]) or kwargs.get("dropout_p")):
        return scaled_dot_product
    if has_layers(function, args) and args[5] and args[6]:
        return partial(layer_by_layer, function)
    return None


def _may_be_repeated() -> bool:
    """Checkpointing runs layers again for the backward pass, and repeats only torch's own draws."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("raised if checkpointing has any"):
            return not torch.is_grad_enabled()
    except RuntimeError:
        return True
