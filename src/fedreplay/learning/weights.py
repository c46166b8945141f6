"""A model's state as plain data."""

import hashlib
from collections.abc import Iterable, Mapping

import torch
from safetensors.torch import save
from torch import Tensor, nn

Weights = dict[str, Tensor]


def weights_of(model: nn.Module) -> Weights:
    """A copy of the parameters and buffers."""
    return copied(model.state_dict())


def copied(weights: Mapping[str, Tensor]) -> Weights:
    layout = torch.contiguous_format
    return {name: tensor.clone(memory_format=layout) for name, tensor in weights.items()}


def moved(weights: Weights, device: torch.device) -> Weights:
    return {name: tensor.to(device) for name, tensor in weights.items()}


def encode(weights: Weights) -> bytes:
    """Copies, since safetensors refuses tensors that share memory."""
    layout = torch.contiguous_format
    return save({name: t.to("cpu", memory_format=layout, copy=True) for name, t in weights.items()})


def sha256(weights: Weights) -> str:
    return hashlib.sha256(encode(weights)).hexdigest()


def is_same(tensor: Tensor, other: Tensor) -> bool:
    """Value for value, with NaN equal to itself."""
    if torch.equal(tensor, other):
        return True
    return tensor.shape == other.shape and not _differs(tensor, other).any()


def unchanged(before: Weights, versions: list[Weights], names: Iterable[str]) -> Weights:
    """Those of the named entries of `before` that are the same in all `versions`."""
    return {
        name: before[name]
        for name in names
        if all(is_same(tensor, before[name]) for tensor in {version[name] for version in versions})
    }


def is_finite(weights: Weights, before: Weights) -> bool:
    """But for the infinities that were there `before`, such as an attention mask's."""
    floats = {name: tensor for name, tensor in weights.items() if tensor.is_floating_point()}
    return _all_finite(list(floats.values())) or _all_finite(
        [tensor[_differs(tensor, before[name])] for name, tensor in floats.items()]
    )


def _differs(tensor: Tensor, other: Tensor) -> Tensor:
    return (tensor != other) & ~(tensor.isnan() & other.isnan())


def _all_finite(floats: list[Tensor]) -> bool:
    # A NaN or an infinity survives the sum. So does a value whose square overflows: as bad.
    return not floats or bool(torch.stack(torch._foreach_norm(floats)).sum().isfinite())
