"""Dense layers at small batches as CPU kernels, and the loop that trains a chain of them.

Weights are [out, in] and activations [sample, feature]. Rows that are read as vectors must be a
whole number of them long.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from fedreplay.learning.stacked.kernels import Array, helper, kernel
from fedreplay.learning.stacked.simd import (
    REGISTER_BYTES,
    Vector,
    add_product,
    broadcast,
    load,
    store,
)

# A block of sums stays in registers. The code names four columns, and unused ones cost nothing.
ROWS, COLUMNS = 5, 4 if REGISTER_BYTES == 64 else 2
TERMS = 40  # of a sum at a time, so that their rows stay in cache

# The columns of a chain's table. It has a row for the inputs, then one for each layer.
WIDTH, STRIDE, RELU, FIRST_MASK, FIRST_WEIGHT = range(5)


@intrinsic
def _zero(_: Any, like: Any) -> Any:
    def emit(context: Any, _: Any, signature: Any, __: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return Vector(like.dtype)(like), emit


@intrinsic
def _add_pairs(_: Any, left: Any, right: Any) -> Any:
    """The sums of neighbouring lanes: those of `left`, and then those of `right`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        indices = ir.VectorType(ir.IntType(32), left.lanes)
        even, odd = (indices(list(range(first, 2 * left.lanes, 2))) for first in (0, 1))
        return builder.fadd(builder.shuffle_vector(*args, even), builder.shuffle_vector(*args, odd))

    return left(left, right), emit


@helper
def _five(first: int, count: int, stride: int) -> Any:
    """Where five rows start. Past the last of `count`, that one is repeated."""
    at, last = first * stride, (count - 1) * stride
    return (
        at,
        min(at + stride, last),
        min(at + 2 * stride, last),
        min(at + 3 * stride, last),
        min(at + 4 * stride, last),
    )


@helper
def _load(array: Array, at: int, offsets: Any) -> Any:
    return (
        load(array, at + offsets[0]),
        load(array, at + offsets[1]),
        load(array, at + offsets[2]),
        load(array, at + offsets[3]),
    )


@helper
def _add(sums: Any, factor: Any, vectors: Any) -> Any:
    return (
        add_product(sums[0], factor, vectors[0]),
        add_product(sums[1], factor, vectors[1]),
        add_product(sums[2], factor, vectors[2]),
        add_product(sums[3], factor, vectors[3]),
    )


@helper
def _store(array: Array, at: int, vectors: Any, count: int) -> None:
    lanes = REGISTER_BYTES // array.itemsize
    store(array, at, vectors[0], lanes)
    if count > 1:
        store(array, at + lanes, vectors[1], lanes)
    if count > 2:
        store(array, at + 2 * lanes, vectors[2], lanes)
        store(array, at + 3 * lanes, vectors[3], lanes)


@helper
def _store_totals(array: Array, at: int, sums: Any, count: int) -> None:
    """Write the sum of the lanes of each of the first `count` vectors."""
    totals = _add_pairs(sums[0], sums[1])
    totals = _add_pairs(totals, _add_pairs(sums[2], sums[3]) if COLUMNS > 2 else totals)
    lanes_each = REGISTER_BYTES // array.itemsize // 4
    while lanes_each > 1:
        totals, lanes_each = _add_pairs(totals, totals), lanes_each // 2
    store(array, at, totals, count)


@kernel
def _multiply(y: Array, x: Array, weight: Array) -> None:
    """y = x @ weight.T, in the first columns of y."""
    (samples, width), outputs, lanes = x.shape, len(weight), REGISTER_BYTES // x.itemsize
    for chunk in range(0, samples, TERMS):
        for output in range(0, outputs, COLUMNS):
            rows, count = _five(output, outputs, width), min(COLUMNS, outputs - output)
            for sample in range(chunk, min(chunk + TERMS, samples), ROWS):
                at, zero = _five(sample, samples, width), _zero(x)
                s0 = s1 = s2 = s3 = s4 = (zero, zero, zero, zero)
                for column in range(0, width, lanes):
                    w = _load(weight, column, rows)
                    s0 = _add(s0, load(x, at[0] + column), w)
                    s1 = _add(s1, load(x, at[1] + column), w)
                    s2 = _add(s2, load(x, at[2] + column), w)
                    s3 = _add(s3, load(x, at[3] + column), w)
                    s4 = _add(s4, load(x, at[4] + column), w)
                to = _five(sample, samples, y.shape[1])
                _store_totals(y, to[0] + output, s0, count)
                _store_totals(y, to[1] + output, s1, count)
                _store_totals(y, to[2] + output, s2, count)
                _store_totals(y, to[3] + output, s3, count)
                _store_totals(y, to[4] + output, s4, count)


@helper
def _add_block(c: Array, a: Array, b: Array, rows: Any, terms: Any, at: int, count: int) -> None:
    """For five rows of c, and `count` vectors from the column `at`."""
    (to, factors), (first, end, step), lanes = rows, terms, REGISTER_BYTES // c.itemsize
    offsets = (at, at + lanes, at + 2 * lanes, at + 3 * lanes)
    s0, s1, s2 = _load(c, to[0], offsets), _load(c, to[1], offsets), _load(c, to[2], offsets)
    s3, s4 = _load(c, to[3], offsets), _load(c, to[4], offsets)
    for term in range(first, end):
        vectors = _load(b, term * b.shape[1], offsets)
        s0 = _add(s0, broadcast(a, factors[0] + term * step), vectors)
        s1 = _add(s1, broadcast(a, factors[1] + term * step), vectors)
        s2 = _add(s2, broadcast(a, factors[2] + term * step), vectors)
        s3 = _add(s3, broadcast(a, factors[3] + term * step), vectors)
        s4 = _add(s4, broadcast(a, factors[4] + term * step), vectors)
    _store(c, to[0] + at, s0, count)
    _store(c, to[1] + at, s1, count)
    _store(c, to[2] + at, s2, count)
    _store(c, to[3] + at, s3, count)
    _store(c, to[4] + at, s4, count)


@kernel
def _add_product(c: Array, a: Array, strides: tuple[int, int], b: Array) -> None:
    """c += a @ b, where a is read with these strides, in elements."""
    (height, width), lanes = c.shape, REGISTER_BYTES // c.itemsize
    whole = width - width % (COLUMNS * lanes)
    for first in range(0, len(b), TERMS):
        terms = (first, min(first + TERMS, len(b)), strides[1])
        for row in range(0, height, ROWS):
            rows = (_five(row, height, width), _five(row, height, strides[0]))
            for column in range(0, whole, COLUMNS * lanes):
                _add_block(c, a, b, rows, terms, column, COLUMNS)
            for column in range(whole, width, lanes):
                _add_block(c, a, b, rows, terms, column, 1)


@helper
def _matrix(values: Array, start: int, rows: int, stride: int) -> Array:
    return values[start : start + rows * stride].reshape(rows, stride)


@helper
def _gate(values: Array, y: Array, layer: Array, masks: Array) -> None:
    """ReLU and dropout: on the outputs `y` themselves, or on their gradient."""
    zero = values.dtype.type(0)
    for sample in range(len(values)):
        row, outputs, mask = values[sample], y[sample], masks[sample, layer[FIRST_MASK] :]
        for i in range(layer[WIDTH] if layer[RELU] else 0):
            row[i] = zero if outputs[i] <= 0 else row[i]
        for i in range(layer[WIDTH] if layer[FIRST_MASK] >= 0 else 0):
            row[i] *= mask[i]


@helper
def _loss(y: Array, target: float, classes: int, factor: float, d_y: Array) -> Any:
    """One sample's, as `Task.losses` has it. `d_y` gets its gradient times `factor`."""
    if not classes:
        d_y[0] = 2 * factor * (y[0] - target)
        return (y[0] - target) ** 2
    if len(y) == 1:
        d_y[0] = factor * (1 / (1 + np.exp(-y[0])) - target)
        return max(y[0], 0) - target * y[0] + np.log1p(np.exp(-abs(y[0])))
    top, total = y[0], 0.0
    for i in range(len(y)):
        top = max(top, y[i])
    for i in range(len(y)):
        d_y[i] = np.exp(y[i] - top)
        total += d_y[i]
    for i in range(len(y)):
        d_y[i] = factor * (d_y[i] / total - (i == target))
    return np.log(total) + top - y[int(target)]


@helper
def _backward(state: Any, numbers: Array, x: Array, d_y: Array, d_x: Array) -> None:
    """A layer's step, and its inputs' gradient unless `d_x` is empty, in one pass over it.

    The weights' gradient is added where it is needed, and is never written out.
    """
    (lr, _, pull, momentum), width, zero = numbers, x.shape[1], x.dtype.type(0)
    d_x.fill(0)
    for output in range(0, len(state[0]) // width, TERMS):
        start, end = output * width, (output + TERMS) * width
        weights, velocity, shift = state[0][start:end], state[1][start:end], state[2][start:end]
        factors, stride = d_y.reshape(-1)[output:], d_y.shape[1]
        if len(d_x):
            _add_product(d_x, factors, (stride, 1), weights.reshape(-1, width))
        if len(velocity):
            for i in range(len(weights)):
                drift = pull * weights[i] + (shift[i] if len(shift) else zero)
                velocity[i] = momentum * velocity[i] - lr * drift
        elif pull or len(shift):
            for i in range(len(weights)):
                weights[i] -= lr * (pull * weights[i] + (shift[i] if len(shift) else zero))
        moving = velocity if len(velocity) else weights
        _add_product(moving.reshape(-1, width), factors, (1, stride), x)
        for i in range(len(velocity)):
            weights[i] += velocity[i]


@kernel
def take_steps(data: Any, steps: Array, samples: Any, chain: Any, state: Any, results: Any) -> None:
    """SGD, in which the optimizer gets scale * gradient + pull * weights + shift.

    `DenseChain` makes the arguments. A lane's velocity and shift, and `d_inputs`, may be empty.
    The deltas and the velocity are kept times -lr, so that they can be added as they are.
    """
    inputs, mean, inverse_std = data
    rows, targets, masks = samples
    table, classes, activations, deltas = chain
    losses, d_inputs = results
    last = len(table) - 1
    for lane, start, size in steps:
        weights, velocity, shift = state[0][lane], state[1][lane], state[2][lane]
        numbers, own_masks = state[3][lane], masks[start : start + size]
        lr, scale = numbers[0], numbers[1]
        y = _matrix(activations[0], 0, size, table[0, STRIDE])
        for sample in range(size):
            row, stored = y[sample], inputs[rows[start + sample]]
            for i in range(len(stored)):
                row[i] = (row.dtype.type(stored[i]) - mean) * inverse_std
        _gate(y, y, table[0], own_masks)
        for index in range(1, last + 1):
            layer, x = table[index], y
            y = _matrix(activations[index], 0, size, layer[STRIDE])
            _multiply(y, x, _matrix(weights, layer[FIRST_WEIGHT], layer[WIDTH], x.shape[1]))
            _gate(y, y, layer, own_masks)

        d_y, factor = _matrix(deltas[last], 0, size, y.shape[1]), -lr * scale / size
        for sample in range(size):
            outputs, target = y[sample, : table[last, WIDTH]], targets[start + sample]
            losses[start + sample] = _loss(outputs, target, classes, factor, d_y[sample])

        for index in range(last, 0, -1):
            layer, stride = table[index], table[index - 1, STRIDE]
            x = _matrix(activations[index - 1], 0, size, stride)
            d_x = _matrix(deltas[index - 1], 0, size if index > 1 or d_inputs.size else 0, stride)
            first, end = layer[FIRST_WEIGHT], layer[FIRST_WEIGHT] + layer[WIDTH] * stride
            _gate(d_y, y, layer, own_masks)
            own = (weights[first:end], velocity[first:end], shift[first:end])
            _backward(own, numbers, x, d_y, d_x)
            y, d_y = x, d_x
        for sample in range(len(d_y) if lr else 0):
            row, delta = d_inputs[start + sample], d_y[sample]
            for i in range(len(row)):
                row[i] = delta[i] / -lr
