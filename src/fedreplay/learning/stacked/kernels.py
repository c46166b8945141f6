"""Convolution, 2x2 max pooling and ReLU as one CPU kernel, for any number of clients.

Forward, a window's four sums stay in registers and only the winner is written. Backward, only
winners with a gradient cost anything: at most a quarter of the convolution's outputs.

Images are [client, sample, row, column, channel] and weights [client, out, in, row, column].
A `geometry` is (padding, stride, side of a pooling window). Here the last two are 1 and 2.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fedreplay.learning.stacked.simd import (
    REGISTER_BYTES,
    add_product,
    broadcast,
    copy,
    if_greater,
    lanes_of,
    load,
    store,
)

Array = NDArray[Any]
NO_WINNER = 4  # a window's corners are 0 to 3; this one was cut off by the ReLU
UNROLL = 6  # vectors that _accumulate keeps in registers
SHARED = ("blocks", "kernels", "simd", "vector_math")  # modules that other kernels take code from


def kernel(function: Callable[..., None]) -> Any:
    """Compiled once, and kept on disk under a name that changes with its code.

    Numba itself looks only at the function's own file, and would keep an earlier release's helpers.
    """
    files = [Path(inspect.getfile(function)), *(Path(__file__).with_stem(name) for name in SHARED)]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    function.__qualname__ += f"_{digest[:8]}"
    return njit(function, nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True)


_private = partial(njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
helper = _private(forceinline=True)
# It allocates nothing, so it need not count references to arrays, which stalls the stores.
inner = _private(forceinline=True, _nrt=False)


@helper
def zeros(size: int, like: Array) -> Array:
    """Zeros that start on a register boundary, with room to read one vector past the end."""
    spare = np.zeros(size + 2 * REGISTER_BYTES, like.dtype)
    return spare[(REGISTER_BYTES - np.intp(spare.ctypes.data) % REGISTER_BYTES) // like.itemsize :]


@helper
def marks_of(floor: float, like: Array) -> Array:
    """The corners, NO_WINNER and the floor, as numbers that a kernel can broadcast."""
    marks = zeros(NO_WINNER + 2, like)
    for corner in range(NO_WINNER + 1):
        marks[corner] = corner
    marks[NO_WINNER + 1] = floor
    return marks


@helper
def _window_origins(out: Array, stride: int, channels: int) -> Array:
    """Where each pooling window's patch starts in a padded image with `stride` values a row."""
    rows, columns = out.shape[2:4]
    origins = np.empty(rows * columns, np.intp)
    for window in range(rows * columns):
        origins[window] = 2 * (window // columns * stride + window % columns * channels)
    return origins


@inner
def copy_rows(
    to: Array, at: int, to_stride: int, source: Array, start: int, stride: int, rows: int, size: int
) -> None:
    for row in range(rows):
        copy(to, at + row * to_stride, source, start + row * stride, size)


@inner
def _pool(sums: Any, marks: Array, out: Array, winners: Array, at: int, count: int) -> None:
    best, winner = broadcast(marks, NO_WINNER + 1), broadcast(marks, NO_WINNER)
    for corner in range(4):
        winner = if_greater(sums[corner], best, broadcast(marks, corner), winner)
        best = if_greater(sums[corner], best, sums[corner], best)
    if count >= lanes_of(out):  # without AVX-512, storing only some lanes is slow
        store(out, at, best, lanes_of(out))
        store(winners, at, winner, lanes_of(out))
    else:
        store(out, at, best, count)
        store(winners, at, winner, count)


@kernel
def forward(
    images: Array,
    weight: Array,
    geometry: Any,
    winners: Array,
    bias: Array,
    floor: float,
    out: Array,
) -> None:
    """Fill `out` with each window's maximum, at least `floor`, and `winners` with its corner."""
    clients, samples, height, width, channels = images.shape
    outputs, _, tall, wide = weight.shape[1:]
    lanes, pad = lanes_of(images), geometry[0]
    line, stride, taps = width * channels, (width + 2 * pad) * channels, tall * wide * channels
    origins = _window_origins(out, stride, channels)
    windows, pixels = len(origins), images.reshape(-1)
    canvas = zeros((height + 2 * pad) * stride, images)
    packed = zeros((outputs + lanes) * taps, images)
    biases, marks = zeros(outputs, images), marks_of(floor, images)
    offsets = np.empty(taps, np.intp)
    for tap in range(taps):
        offsets[tap] = tap // (wide * channels) * stride + tap % (wide * channels)

    for client in range(clients):
        for output in range(outputs):
            biases[output] = bias[client, output]
            start = output // lanes * taps * lanes + output % lanes
            exchange(weight[client, output], packed, (start, wide * channels * lanes, lanes), True)
        for image in range(client * samples, (client + 1) * samples):
            inset = pad * (stride + channels)
            copy_rows(canvas, inset, stride, pixels, image * height * line, line, height, line)
            for output in range(0, outputs, lanes):
                for first in range(0, windows, 2):
                    second = min(first + 1, windows - 1)
                    a, b = origins[first], origins[second]
                    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = load(biases, output)
                    for tap in range(taps):
                        w = load(packed, output * taps + tap * lanes)
                        top = offsets[tap]
                        low = top + stride
                        a0 = add_product(a0, w, broadcast(canvas, a + top))
                        a1 = add_product(a1, w, broadcast(canvas, a + top + channels))
                        a2 = add_product(a2, w, broadcast(canvas, a + low))
                        a3 = add_product(a3, w, broadcast(canvas, a + low + channels))
                        b0 = add_product(b0, w, broadcast(canvas, b + top))
                        b1 = add_product(b1, w, broadcast(canvas, b + top + channels))
                        b2 = add_product(b2, w, broadcast(canvas, b + low))
                        b3 = add_product(b3, w, broadcast(canvas, b + low + channels))
                    at, count = image * windows * outputs + output, outputs - output
                    _pool((a0, a1, a2, a3), marks, out, winners, at + first * outputs, count)
                    _pool((b0, b1, b2, b3), marks, out, winners, at + second * outputs, count)


@inner
def _accumulate(
    to: Array, at: int, to_offsets: Array, source: Array, offsets: Array, terms: Any, span: Any
) -> None:
    """Add to the patch at `at` a weighted sum of patches of `source`: the terms in `span`."""
    factors, starts, constants = terms
    lanes = lanes_of(to)
    for i in range(0, len(offsets) if span[1] > span[0] else 0, UNROLL):
        s0 = s1 = s2 = s3 = s4 = s5 = broadcast(constants, 0)
        for term in range(span[0], span[1]):
            factor, start = broadcast(factors, term), starts[np.uintp(term)]
            s0 = add_product(s0, factor, load(source, start + offsets[np.uintp(i)]))
            s1 = add_product(s1, factor, load(source, start + offsets[np.uintp(i + 1)]))
            s2 = add_product(s2, factor, load(source, start + offsets[np.uintp(i + 2)]))
            s3 = add_product(s3, factor, load(source, start + offsets[np.uintp(i + 3)]))
            s4 = add_product(s4, factor, load(source, start + offsets[np.uintp(i + 4)]))
            s5 = add_product(s5, factor, load(source, start + offsets[np.uintp(i + 5)]))
        one, sums = broadcast(constants, 1), (s0, s1, s2, s3, s4, s5)
        for j in range(UNROLL):
            target = at + to_offsets[np.uintp(i + j)]
            store(to, target, add_product(load(to, target), one, sums[j]), lanes)


@inner
def exchange(weight: Array, packed: Array, strides: Any, pack: bool) -> None:
    """Copy one output's [in, row, column] weights into their packed order, or back out of it."""
    channels, tall, wide = weight.shape
    for row in range(tall):
        for column in range(wide):
            start = strides[0] + row * strides[1] + column * channels * strides[2]
            for channel in range(channels):
                at = np.uintp(start + channel * strides[2])
                if pack:
                    packed[at] = weight[channel, row, column]
                else:
                    weight[channel, row, column] = packed[at]


@inner
def _keep_live(live: Array, live_corners: Array, gradients: Array, corners: Array) -> None:
    """Where no corner won, no gradient counts, and the reverse. LLVM makes vectors of this."""
    zero, none = live.dtype.type(0), np.uint8(NO_WINNER)
    for i in range(len(gradients)):
        gradient, corner = gradients[i], corners[i]
        live[i] = zero if corner == none else gradient
        live_corners[i] = none if gradient == zero else corner


@kernel
def backward(
    images: Array,
    weight: Array,
    geometry: Any,
    winners: Array,
    d_out: Array,
    d_images: Array,
    d_weight: Array,
    d_bias: Array,
) -> None:
    """Fill the gradients of weight and bias, and of the images unless `d_images` is empty."""
    clients, samples, height, width, channels = images.shape
    outputs, _, tall, wide = weight.shape[1:]
    lanes, pad = lanes_of(images), geometry[0]
    line, stride = width * channels, (width + 2 * pad) * channels
    origins = _window_origins(d_out, stride, channels)
    windows, inset, area = len(origins), pad * (stride + channels), (height + 2 * pad) * stride
    shifts = np.array([0, channels, stride, stride + channels, 0])
    pixels, d_pixels = images.reshape(-1), d_images.reshape(-1)
    gradients = d_out.reshape(clients * samples, -1)
    corners = winners.reshape(clients * samples, -1)

    # A patch is `tall` rows of whole vectors. The lanes past a row's end meet zero weights.
    per_row = -(-wide * channels // lanes)
    vectors = -(-tall * per_row // UNROLL) * UNROLL
    patch = vectors * lanes
    in_weights, in_canvas = np.empty(vectors, np.intp), np.zeros(vectors, np.intp)
    for vector in range(vectors):
        in_weights[vector] = vector * lanes
        if vector < tall * per_row:
            in_canvas[vector] = vector // per_row * stride + vector % per_row * lanes
    canvas, d_canvas = zeros(area, images), zeros(area, images)
    packed, d_packed = zeros(outputs * patch, images), zeros(outputs * patch, images)
    room = max(windows, (NO_WINNER + 1) * outputs)
    factors, starts, constants = zeros(room, images), np.zeros(room, np.intp), zeros(2, images)
    constants[1] = 1
    terms, ends = (factors, starts, constants), np.empty(NO_WINNER + 1, np.uintp)
    live, live_corners = zeros(windows * outputs, images), np.empty(windows * outputs, np.uint8)

    for client in range(clients):
        for output in range(outputs if d_pixels.size else 0):
            exchange(weight[client, output], packed, (output * patch, per_row * lanes, 1), True)
        d_packed.fill(0)
        sums = zeros(outputs, images)
        for image in range(client * samples, (client + 1) * samples):
            copy_rows(canvas, inset, stride, pixels, image * height * line, line, height, line)
            _keep_live(live, live_corners, gradients[image], corners[image])
            for output in range(0, outputs, lanes):
                total = load(sums, output)
                for window in range(windows):
                    row = load(live, window * outputs + output)
                    total = add_product(total, broadcast(constants, 1), row)
                store(sums, output, total, lanes)
            for output in range(outputs):
                count = 0
                for window in range(windows):
                    at = np.uintp(window * outputs + output)
                    corner = live_corners[at]
                    factors[np.uintp(count)] = live[at]
                    starts[np.uintp(count)] = origins[window] + shifts[corner]
                    count += corner != NO_WINNER
                _accumulate(
                    d_packed, output * patch, in_weights, canvas, in_canvas, terms, (0, count)
                )
            if d_pixels.size == 0:
                continue
            d_canvas.fill(0)
            for window in range(windows):
                for each in range(NO_WINNER + 1):  # one list of terms for each corner
                    ends[each] = each * outputs
                for output in range(outputs):
                    at = np.uintp(window * outputs + output)
                    end = ends[live_corners[at]]
                    factors[end], starts[end] = live[at], output * patch
                    ends[live_corners[at]] = end + np.uintp(1)
                for each in range(4):
                    origin, span = (
                        origins[window] + shifts[each],
                        (each * outputs, np.intp(ends[each])),
                    )
                    _accumulate(d_canvas, origin, in_canvas, packed, in_weights, terms, span)
            copy_rows(d_pixels, image * height * line, line, d_canvas, inset, stride, height, line)
        for output in range(outputs):
            d_bias[client, output] = sums[output]
            exchange(
                d_weight[client, output], d_packed, (output * patch, per_row * lanes, 1), False
            )
