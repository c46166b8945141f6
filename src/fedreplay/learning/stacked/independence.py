"""Whether a call keeps samples apart, so that a batch may be padded.

Each call is tried alone and on random values, since the model's own may hide what it does: behind a
weight that starts at zero, or a threshold that few inputs pass.
"""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from fedreplay.learning.stacked.layers import Step
from fedreplay.learning.stacked.nodes import Call
from fedreplay.learning.stacked.recording import PROBE_SIZES, Recording, Value

# Of the first batch: in a new order, some twice and some not at all.
PICKS = torch.tensor([5, 2, 2, 0, 6])


def keeps_samples_apart(
    call: Call, operands: Sequence[Value], results: Sequence[Value], recording: Recording
) -> bool:
    """Whether some of a batch's samples get the results that they got among all."""
    rng = torch.Generator().manual_seed(0)
    inputs = [_random_like(recording.tensors[value.index], rng)[None] for value in operands]

    def picked(tensors: Sequence[Tensor], values: Sequence[Value]) -> list[Tensor]:
        return [_picked(t, recording.axis(v)) for t, v in zip(tensors, values, strict=True)]

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")  # `vmap` would loop
            expected = picked(call(inputs, Step({})), results)
            found = call(picked(inputs, operands), Step({}))
    except (RuntimeError, IndexError, TypeError, ValueError, UserWarning):
        return False
    return all(
        a.shape == b.shape and torch.allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True)
        for a, b in zip(expected, found, strict=True)
    )


def _random_like(tensor: Tensor, rng: torch.Generator) -> Tensor:
    if tensor.is_floating_point() or tensor.is_complex():
        return torch.randn(tensor.shape, generator=rng, dtype=tensor.dtype)
    highest = max(1, int(tensor.max()))  # they may be indices
    return torch.randint(highest + 1, tensor.shape, generator=rng, dtype=tensor.dtype)


def _picked(x: Tensor, axis: int | None) -> Tensor:
    """A sample may have several neighbouring rows, as when it shares an axis with its heads."""
    if axis is None:
        return x
    rows = torch.unflatten(x, axis + 1, (PROBE_SIZES[0], -1))
    return rows.index_select(axis + 1, PICKS).flatten(axis + 1, axis + 2)
