"""One layer of an LSTM or a GRU over stacked clients, on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fedreplay.learning.stacked import recurrent_kernels as kernels
from fedreplay.learning.stacked.arrays import aligned
from fedreplay.learning.stacked.kernels import Array
from fedreplay.learning.stacked.layers import Step
from fedreplay.learning.stacked.simd import REGISTER_BYTES


@dataclass(frozen=True)
class Recurrent:
    """It takes a sequence and the first states, with an LSTM's cells. It gives the like."""

    directions: tuple[tuple[str, ...], ...]  # each one's weights, then its biases if it has any
    batch_first: bool

    def __call__(self, inputs: Sequence[Tensor], step: Step) -> Sequence[Tensor]:
        x, *firsts = inputs
        x = x.transpose(1, 2) if self.batch_first else x
        sequences, lasts = [], []
        for backwards, names in enumerate(self.directions):
            weights = [step.weights[name] for name in names]
            own = [first[:, backwards] for first in firsts]
            states, cell = _direction(x.flip(1) if backwards else x, own, *weights)
            sequences.append(states.flip(1) if backwards else states)
            lasts.append((states[:, -1], cell)[: len(firsts)])
        y = torch.cat(sequences, dim=3) if len(sequences) > 1 else sequences[0]
        ends = [torch.stack(each, dim=1) for each in zip(*lasts, strict=True)]
        return (y.transpose(1, 2) if self.batch_first else y, *ends)


def _direction(
    x: Tensor, firsts: list[Tensor], of_input: Tensor, of_state: Tensor, *biases: Tensor
) -> tuple[Tensor, Tensor]:
    """The states, [client, time, sample, unit], and the last cells."""
    clients, width, units = of_state.shape
    spare = _spare(units, of_state.itemsize)
    input_bias, state_bias = biases or of_state.new_zeros(2, clients, width)
    third_bias = state_bias[:, 2 * units : 3 * units]
    if len(firsts) == 1:  # a GRU's reset gate acts on its third bias
        state_bias = F.pad(state_bias[:, : 2 * units], (0, units))
    # The bias is the weight of one more feature, which is 1.
    rows = F.pad(x.to(of_state.dtype), (0, 1), value=1).flatten(1, 2)
    of_input = torch.cat([of_input.mT, (input_bias + state_bias).unsqueeze(1)], dim=1)
    of_state = of_state.mT
    if spare:  # units with no weights, which stay at zero
        third_bias, *firsts = (F.pad(t, (0, spare)) for t in (third_bias, *firsts))
        of_input, of_state = (
            F.pad(weight.unflatten(2, (-1, units)), (0, spare)).flatten(2)
            for weight in (of_input, F.pad(of_state, (0, 0, 0, spare)))
        )
    states, cell = _Steps.apply(rows, of_input, of_state, third_bias, firsts[0], firsts[-1])
    states = states.unflatten(1, x.shape[1:3])
    return (states[..., :units], cell[..., :units]) if spare else (states, cell)


class _Steps(torch.autograd.Function):
    """In NumPy, since each small operation of torch's passes the interpreter lock around."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        x, of_input, of_state, bias, state, cell = map(_array, tensors)
        (clients, samples, units), rows, width = state.shape, x.shape[1], of_state.shape[2]
        gates, sums = _empty(x, clients, rows, width), _empty(x, samples, width)
        states, cells = _empty(x, 2, clients, samples + rows, units)
        states[:, :samples], cells[:, :samples] = state, cell
        kernels.forward(x, of_input, of_state, bias, gates, states, cells, sums)
        ctx.arrays = (x, (of_input, of_state), (gates, states, cells))
        return torch.from_numpy(states[:, samples:]), torch.from_numpy(cells[:, rows:])

    @staticmethod
    def backward(ctx: Any, d_states: Tensor, d_cell: Tensor) -> Any:
        x, weights, _ = ctx.arrays
        (clients, rows, features), (_, units, width) = x.shape, weights[1].shape
        padded = features + _spare(features, x.itemsize)
        d_firsts = (np.zeros(d_cell.shape, x.dtype), d_cell.numpy().copy())
        d_x = _empty(x, clients if ctx.needs_input_grad[0] else 0, rows, padded)
        d_weights = tuple(_empty(x, *weight.shape) for weight in weights)
        d_bias, d_gates = np.zeros((clients, units), x.dtype), _empty(x, rows, width)
        d_sums = d_gates if width == kernels.LSTM_GATES * units else _empty(x, rows, width)
        transposed = (_empty(x, width, padded), _empty(x, width, units))
        transposed[0].fill(0)
        results = (d_firsts, d_x, d_weights, d_bias)
        kernels.backward(*ctx.arrays, _array(d_states), *results, (d_gates, d_sums), transposed)
        found = map(torch.from_numpy, (*d_weights, d_bias, *d_firsts))
        return torch.from_numpy(d_x[..., :features]) if len(d_x) else None, *found


def _spare(count: int, itemsize: int) -> int:
    """How many more fill whole vectors."""
    return -count % (REGISTER_BYTES // itemsize)


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy())


def _empty(like: Array, *shape: int) -> Array:
    return aligned(shape, like.dtype)
