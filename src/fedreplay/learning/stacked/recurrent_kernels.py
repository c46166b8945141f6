"""All time steps of an LSTM or a GRU as one CPU kernel, for any number of clients.

Sequences are [client, time * sample, unit], and torch's gates lie side by side along the last axis.
`states` and `cells` start with the first ones. The units fill whole vectors. A GRU has no cells,
and keeps there the state's share of its third gate.
"""

from typing import Any

from fedreplay.learning.stacked.kernels import Array, helper, kernel
from fedreplay.learning.stacked.simd import REGISTER_BYTES, load, store
from fedreplay.learning.stacked.vector_math import (
    multiply,
    multiply_transposed,
    sigmoid,
    tanh,
    transpose,
)

LSTM_GATES = 4


@helper
def _three(array: Array, at: int, units: int) -> Any:
    return load(array, at), load(array, at + units), load(array, at + 2 * units)


@helper
def _put(array: Array, at: int, units: int, vectors: Any) -> None:
    for index in range(len(vectors)):
        store(array, at + index * units, vectors[index], REGISTER_BYTES // array.itemsize)


@kernel
def forward(
    x: Array,
    of_input: Array,
    of_state: Array,
    bias: Array,
    gates: Array,
    states: Array,
    cells: Array,
    sums: Array,
) -> None:
    """Weights are [client, unit, gate]. `bias` is in the state's share of a GRU's third gate."""
    (samples, width), units, lanes = sums.shape, states.shape[2], REGISTER_BYTES // x.itemsize
    for client in range(len(x)):
        own, state, cell = gates[client], states[client], cells[client]
        multiply(own, x[client], of_input[client])
        for first in range(0, len(own), samples):
            multiply(sums, state[first : first + samples], of_state[client])
            for row in range(first, first + samples):
                for unit in range(0, units, lanes):
                    at, now, here = (
                        row * width + unit,
                        row * units + unit,
                        (row - first) * width + unit,
                    )
                    a, b = _three(own, at, units), _three(sums, here, units)
                    keep = sigmoid(a[1] + b[1])
                    if width == LSTM_GATES * units:
                        admit, new = sigmoid(a[0] + b[0]), tanh(a[2] + b[2])
                        show = sigmoid(load(own, at + 3 * units) + load(sums, here + 3 * units))
                        _put(own, at, units, (admit, keep, new, show))
                        inner = keep * load(cell, now) + admit * new
                        outer = show * tanh(inner)
                    else:
                        reset, inner = (
                            sigmoid(a[0] + b[0]),
                            b[2] + load(bias, client * units + unit),
                        )
                        new = tanh(a[2] + reset * inner)
                        _put(own, at, units, (reset, keep, new))
                        outer = new + keep * (load(state, now) - new)
                    store(cell, now + samples * units, inner, lanes)
                    store(state, now + samples * units, outer, lanes)


@helper
def _gate_gradients(
    saved: Any, given: Array, d_firsts: Any, d_gates: Array, d_sums: Array, first: int
) -> None:
    """Of the time step that starts at row `first`. A GRU's `d_cell` is what passes its gates by."""
    (gates, states, cells), (d_state, d_cell) = saved, d_firsts
    (samples, units), width, lanes = d_state.shape, gates.shape[1], REGISTER_BYTES // gates.itemsize
    for row in range(first, first + samples):
        for unit in range(0, units, lanes):
            at, now, here = row * width + unit, row * units + unit, (row - first) * units + unit
            d_outer, inner = load(given, now) + load(d_state, here), load(cells, now + d_state.size)
            if width == LSTM_GATES * units:
                admit, keep, new = _three(gates, at, units)
                show, shown = load(gates, at + 3 * units), tanh(inner)
                d = load(d_cell, here) + d_outer * show * (1 - shown * shown)
                d_admit = d * new * admit * (1 - admit)
                d_keep = d * load(cells, now) * keep * (1 - keep)
                d_new, d_show = d * admit * (1 - new * new), d_outer * shown * show * (1 - show)
                _put(d_sums, at, units, (d_admit, d_keep, d_new, d_show))
            else:
                reset, keep, new = _three(gates, at, units)
                d = load(d_cell, here) + d_outer
                d_new = d * (1 - keep) * (1 - new * new)
                d_keep = d * (load(states, now) - new) * keep * (1 - keep)
                d_reset = d_new * inner * reset * (1 - reset)
                _put(d_gates, at, units, (d_reset, d_keep, d_new))
                _put(d_sums, at, units, (d_reset, d_keep, d_new * reset))
            store(d_cell, here, d * keep, lanes)


@kernel
def backward(
    x: Array,
    weights: tuple[Array, Array],
    saved: tuple[Array, Array, Array],
    d_states: Array,
    d_firsts: tuple[Array, Array],
    d_x: Array,
    d_weights: tuple[Array, Array],
    d_bias: Array,
    shares: tuple[Array, Array],
    transposed: tuple[Array, Array],
) -> None:
    """`d_firsts` come as those of the last state and cell.

    `shares` is room for one client's gradients of the input's and the state's share of the gates.
    For an LSTM, they are one array. `transposed` is room for its weights.
    """
    (d_gates, d_sums), (_, samples, units) = shares, d_firsts[0].shape
    for client in range(len(x)):
        own = (saved[0][client], saved[1][client], saved[2][client])
        d_state, d_cell = d_firsts[0][client], d_firsts[1][client]
        transpose(transposed[1], weights[1][client])
        for first in range(len(d_gates) - samples, -1, -samples):
            _gate_gradients(own, d_states[client], (d_state, d_cell), d_gates, d_sums, first)
            multiply(d_state, d_sums[first : first + samples], transposed[1])
        multiply_transposed(d_weights[0][client], x[client], d_gates)
        multiply_transposed(d_weights[1][client], own[1], d_sums)
        if len(d_x):
            transpose(transposed[0], weights[0][client])
            multiply(d_x[client], d_gates, transposed[0])
        if d_sums.shape[1] != LSTM_GATES * units:
            for row in range(len(d_sums)):
                for unit in range(units):
                    d_bias[client, unit] += d_sums[row, 2 * units + unit]
