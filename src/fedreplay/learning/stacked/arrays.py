"""Activations as our kernels take them: NumPy arrays of [client, sample, row, column, channel]."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
CACHE_LINE = 64  # bytes; no vector is longer


def channels_last(x: Tensor) -> Array:
    return np.ascontiguousarray(x.numpy().transpose(0, 1, 3, 4, 2))


def channels_first(array: Array) -> Tensor:
    return torch.from_numpy(array.transpose(0, 1, 4, 2, 3))


def aligned(
    shape: tuple[int, ...], dtype: np.dtype[Any], make: Callable[..., Array] = np.empty
) -> Array:
    """Unlike NumPy's own, it starts on a cache line, so no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    spare = make(size + CACHE_LINE, np.uint8)
    start = -spare.ctypes.data % CACHE_LINE
    return spare[start : start + size].view(dtype).reshape(shape)
