"""Activations as our kernels take them: NumPy arrays of [client, sample, row, column, channel]."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedreplay.learning.stacked.kernels import Array


def channels_last(x: Tensor) -> Array:
    return np.ascontiguousarray(x.numpy().transpose(0, 1, 3, 4, 2))


def channels_first(array: Array) -> Tensor:
    return torch.from_numpy(array.transpose(0, 1, 4, 2, 3))


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Unlike NumPy's own, it starts on a cache line, so no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    spare = np.empty(size + 64, np.uint8)
    start = -spare.ctypes.data % 64
    return spare[start : start + size].view(dtype).reshape(shape)
