"""Arrays that are costly to make, kept on disk and checked when they are read."""

import hashlib
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from fedreplay.data.dataset import cache_folder


def cached_array(kind: str, inputs: object, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """`make()`, or its earlier result for these inputs if that is undamaged."""
    key = hashlib.sha256(ascii(inputs).encode()).hexdigest()
    path = cache_folder() / f"{kind}-{key[:32]}.safetensors"
    with suppress(FileNotFoundError, SafetensorError, KeyError):
        stored = load_file(path)
        if np.array_equal(stored["checksum"], _checksum(stored["array"])):
            return stored["array"]
    array = np.ascontiguousarray(make())  # safetensors writes an array's memory as it lies
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        save_file({"array": array, "checksum": _checksum(array)}, Path(scratch, kind))
        Path(scratch, kind).replace(path)
    return array


def _checksum(array: NDArray[Any]) -> NDArray[np.int64]:
    return np.array([zlib.crc32(array.data), *array.shape], np.int64)
