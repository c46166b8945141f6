"""Nested state in one safetensors file: arrays as tensors, and the rest as JSON beside them."""

import json
import logging
import os
import zlib
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from fedreplay.errors import FedreplayError
from fedreplay.formats import FORMAT, checked_format

log = logging.getLogger(__name__)

SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def save_state(path: Path, state: Mapping[str, Any]) -> None:
    """Whole or not at all. The caller holds a lock on `path`."""
    tensors: dict[str, torch.Tensor] = {}
    tree = json.dumps(_pack(state, tensors))
    metadata = {"format": str(FORMAT), "tree": tree}
    metadata["checksum"] = _checksum(metadata, tensors)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            file.write(save(tensors, metadata))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def load_state(path: Path) -> dict[str, Any] | None:
    """None if there is no such file, or it is damaged."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except (FileNotFoundError, SafetensorError):
        return None
    if not _is_whole(metadata, tensors):
        log.info("%s is damaged, so its work is done again", path)
        return None
    checked_format(metadata["format"], path)
    return _unpack(json.loads(metadata["tree"]), tensors)  # type: ignore[no-any-return]


def _is_whole(metadata: dict[str, str], tensors: Mapping[str, torch.Tensor]) -> bool:
    if metadata.keys() == {"format", "tree"}:  # format 1 had no checksum
        return True
    stated = metadata.pop("checksum", None)
    return stated == _checksum(metadata, tensors)


def _checksum(metadata: Mapping[str, str], tensors: Mapping[str, torch.Tensor]) -> str:
    kinds = [(name, str(tensor.dtype), list(tensor.shape)) for name, tensor in tensors.items()]
    total = zlib.crc32(ascii((sorted(metadata.items()), sorted(kinds))).encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def _pack(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        name, is_tensor = str(len(tensors)), isinstance(value, torch.Tensor)
        tensor = (
            value.detach() if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
        )
        tensors[name] = tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        return [
            "tensor" if is_tensor else "array" if isinstance(value, np.ndarray) else "scalar",
            name,
        ]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return [
            "dict",
            [[_pack(key, tensors), _pack(item, tensors)] for key, item in value.items()],
        ]
    if isinstance(value, deque):
        return ["deque", _pack((list(value), value.maxlen), tensors)]
    for kind, sequence in SEQUENCES.items():
        if isinstance(value, sequence):
            return [kind, [_pack(item, tensors) for item in value]]
    raise FedreplayError(
        f"a state_dict holds a {type(value).__name__}, which cannot be saved without pickle; "
        "use numbers, text, arrays, tensors, and dicts, lists or sets of them"
    )


def _unpack(node: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    match node:
        case ["tensor", name]:
            return tensors[name]
        case ["array", name]:
            return tensors[name].numpy()
        case ["scalar", name]:
            return tensors[name].numpy()[()]
        case ["dict", items]:
            return {_unpack(key, tensors): _unpack(item, tensors) for key, item in items}
        case ["deque", arguments]:
            return deque(*_unpack(arguments, tensors))
        case [kind, items]:
            return SEQUENCES[kind](_unpack(item, tensors) for item in items)
    return node
