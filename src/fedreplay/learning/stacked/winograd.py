"""Wide 3x3 and 5x5 convolutions by Winograd's method, with their ReLU and max pooling.

After Lavin and Gray (arXiv:1509.09308). Each 6x6 patch of an image and each filter is transformed
to 36 points, where the convolution is one matrix product a point. That gives 4x4 outputs of a 3x3
filter with a quarter of the multiplications, or 2x2 outputs of a 5x5 filter with 36% of them. The
backward pass takes the same steps, transposed. Patches go in batches that stay in cache.

Images and weights are laid out as in `kernels`, and channels come in multiples of 16. A transformed
matrix is [vector of columns, point, row, lane].
"""

from typing import Any

import numpy as np

from fedreplay.learning.stacked.blocks import BLOCK_ROWS, add_block, write_block
from fedreplay.learning.stacked.kernels import (
    NO_WINNER,
    Array,
    copy_rows,
    helper,
    inner,
    kernel,
    marks_of,
    zeros,
)
from fedreplay.learning.stacked.simd import (
    add,
    broadcast,
    if_greater,
    lanes_of,
    load,
    sandwich,
    store,
    where_marked,
)

# With infinity. These are exact in binary, and round less than the usual 1 and 2.
NODES = np.array([0, 0.625, -0.625, 1.5, -1.5])
SIDE, POINTS = 6, 36
BATCH_BYTES, FEWEST_PATCHES = 400_000, 64


def _powers(count: int) -> Array:
    """Evaluates a polynomial of `count` coefficients at the nodes."""
    return np.vstack([np.vander(NODES, count, increasing=True), np.eye(count)[-1]])


# Lagrange's polynomials, whose divisors go to the filters.
_BASIS = [np.poly(np.delete(NODES, node)) for node in range(len(NODES))]
_DIVISORS = np.array([*map(np.polyval, _BASIS, NODES), 1])[:, None]
_PATCH = np.array([*([0, *polynomial] for polynomial in _BASIS), np.poly(NODES)])[:, ::-1]


def _by_filter(for_3: Array, for_5: Array) -> Any:
    """The transform by one matrix or the other, as the filter's side says."""
    small, large = sandwich(for_3), sandwich(for_5)

    @inner
    def transform(side: int, to: Array, to_place: Any, source: Array, place: Any) -> None:
        if side == 3:
            small(to, to_place, source, place)
        else:
            large(to, to_place, source, place)

    return transform


_from_patch, _add_to_patch = sandwich(_PATCH), sandwich(_PATCH.T, adds=True)
_from_filter = _by_filter(_powers(3) / _DIVISORS, _powers(5) / _DIVISORS)
_to_filter = _by_filter((_powers(3) / _DIVISORS).T, (_powers(5) / _DIVISORS).T)
_from_outputs = _by_filter(_powers(4), _powers(2))
_to_outputs = _by_filter(_powers(4).T, _powers(2).T)


@helper
def _matrices(rows: int, columns: int, like: Array) -> Array:
    """With a spare row, so that the points do not compete for the same places in the cache."""
    lanes, size = lanes_of(like), POINTS * (rows + 1) * columns
    spare = np.empty(size + lanes, like.dtype)
    start = -np.intp(spare.ctypes.data) % lanes_of(like)
    return spare[start : start + size].reshape(columns // lanes, POINTS, rows + 1, lanes)


@inner
def _at(matrices: Array, vector: int, point: int, row: int) -> int:
    lanes = lanes_of(matrices)
    return ((vector * POINTS + point) * matrices.shape[2] + row) * lanes


@inner
def _points(matrices: Array, vector: int, row: int) -> Any:
    """The place of one entry's 6x6 points."""
    return _at(matrices, vector, 0, row), _at(matrices, 0, SIDE, 0), _at(matrices, 0, 1, 0)


@inner
def _multiply(to: Array, left: Array, right: Array, point: int, rows: int) -> None:
    """to = left @ right, at one point."""
    lanes = lanes_of(to)
    depth = (len(left), lanes)
    for vector in range(0, len(to), 2):
        b = (_at(right, vector, point, 0), _at(right, 1, 0, 0), lanes * lanes, lanes)
        for row in range(0, rows, BLOCK_ROWS):
            a = (_at(left, 0, point, row), lanes, _at(left, 1, 0, 0), 1)
            place = (_at(to, vector, point, row), lanes, _at(to, 1, 0, 0))
            write_block(to, place, left, a, right, b, depth, len(to) - vector)


@inner
def _add_transposed(to: Array, left: Array, right: Array, point: int, rows: int) -> None:
    """to += left.T @ right, at one point."""
    lanes = lanes_of(to)
    for vector in range(0, len(to), 2):
        b = (_at(right, vector, point, 0), _at(right, 1, 0, 0), 0, lanes)
        for row in range(0, len(left) * lanes, BLOCK_ROWS):
            a = (_at(left, row // lanes, point, 0) + row % lanes, 1, 0, lanes)
            place = (_at(to, vector, point, row), lanes, _at(to, 1, 0, 0))
            add_block(to, place, left, a, right, b, (1, rows), len(to) - vector)


@helper
def _transform_filters(to: Array, weight: Array, row_step: int, column_step: int) -> None:
    """The steps count filters, and so say whether inputs or outputs are the matrices' rows."""
    lanes, side = lanes_of(to), weight.shape[2]
    taps, values = side * side, weight.reshape(-1)
    filters = zeros(lanes * taps * lanes, weight)
    for vector in range(len(to)):
        for first in range(0, to.shape[2] - 1, lanes):
            for lane in range(lanes):
                for row in range(lanes):
                    start = (
                        (first + row) * row_step + (vector * lanes + lane) * column_step
                    ) * taps
                    for tap in range(taps):
                        at = (row * taps + tap) * lanes + lane
                        filters[np.uintp(at)] = values[np.uintp(start + tap)]
            for row in range(lanes):
                place = (row * taps * lanes, side * lanes, lanes)
                _from_filter(side, to, _points(to, vector, first + row), filters, place)


@helper
def _restore_filters(weight: Array, matrices: Array) -> None:
    """The transpose of `_transform_filters`, for matrices whose rows are inputs."""
    lanes, (_, channels, side, _) = lanes_of(weight), weight.shape
    size, values = channels * side * side, weight.reshape(-1)
    filters = zeros(size * lanes, weight)
    for vector in range(len(matrices)):
        for row in range(channels):
            place = (row * side * side * lanes, side * lanes, lanes)
            _to_filter(side, filters, place, matrices, _points(matrices, vector, row))
        for lane in range(lanes):
            for at in range(size):
                values[np.uintp((vector * lanes + lane) * size + at)] = filters[
                    np.uintp(at * lanes + lane)
                ]


@helper
def _layout(images: Array, out: Array, side: int, pad: int, window: int) -> Any:
    """A patch's step, the patches down and across, a padded image, its stride, and a batch."""
    _, samples, height, width, channels = images.shape
    step = SIDE + 1 - side
    down, across = -(-out.shape[2] * window // step), -(-out.shape[3] * window // step)
    stride = (width + 2 * pad + step) * channels
    canvas = zeros((height + 2 * pad + step) * stride, images)
    fitting = BATCH_BYTES // (POINTS * (channels + out.shape[4]) * images.itemsize)
    batches = max(1, samples * down * across // max(fitting, FEWEST_PATCHES))
    batch = max(1, -(-samples * down * across // (batches * BLOCK_ROWS))) * BLOCK_ROWS
    return step, down, across, canvas, stride, batch


@inner
def _transform_patches(
    to: Array, images: Array, pad: int, layout: Any, first: int, count: int
) -> None:
    """One client's patches from `first` on. The canvas keeps its image between calls."""
    step, down, across, canvas, stride, _ = layout
    _, height, width, channels = images.shape
    lanes, line = lanes_of(to), width * channels
    for row in range(count):
        image, patch = divmod(first + row, down * across)
        if patch == 0:
            inset = pad * (stride + channels)
            copy_rows(canvas, inset, stride, images, image * height * line, line, height, line)
        origin = step * (patch // across * stride + patch % across * channels)
        for vector in range(len(to)):
            place = (origin + vector * lanes, stride, channels)
            _from_patch(to, _points(to, vector, row), canvas, place)


@inner
def _windows(out: Array, layout: Any, window: int, client: int, index: int) -> Any:
    """Where a patch's results start in `out`, and how many rows and columns of them exist."""
    step, down, across = layout[0], layout[1], layout[2]
    _, samples, height, width, outputs = out.shape
    image, patch = divmod(index, down * across)
    span = step // window
    top, left = patch // across * span, patch % across * span
    start = (((client * samples + image) * height + top) * width + left) * outputs
    return start, min(span, height - top), min(span, width - left)


@inner
def _write_results(
    out: Array, winners: Array, window: int, square: Array, shift: Any, marks: Array, at: Any
) -> None:
    """Add the bias to a square of outputs, and pool it."""
    lanes, (start, rows, columns) = lanes_of(out), at
    lowest, none = broadcast(marks, NO_WINNER + 1), broadcast(marks, NO_WINNER)
    for row in range(rows):
        for column in range(columns):
            best, winner = lowest, none
            for corner in range(4 if window == 2 else 1):
                cell = window * (4 * row + column) + corner // 2 * 4 + corner % 2
                value = add(load(square, cell * lanes), shift)
                winner = if_greater(value, best, broadcast(marks, corner), winner)
                best = if_greater(value, best, value, best)
            target = start + (row * out.shape[3] + column) * out.shape[4]
            store(out, target, best, lanes)
            store(winners, target, winner, lanes)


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
    """As `kernels.forward`, for pooling windows whose side is 2, or 1 for no pooling."""
    outputs, channels, side, _ = weight.shape[1:]
    lanes, (pad, _, window) = lanes_of(images), geometry
    layout = _layout(images, out, side, pad, window)
    total, batch = images.shape[1] * layout[1] * layout[2], layout[5]
    filters = _matrices(channels, outputs, images)
    patches, products = _matrices(batch, channels, images), _matrices(batch, outputs, images)
    square, marks = zeros(16 * lanes, images), marks_of(floor, images)

    for client in range(len(images)):
        _transform_filters(filters, weight[client], np.intp(1), channels)
        for first in range(0, total, batch):
            count = min(batch, total - first)
            _transform_patches(patches, images[client], pad, layout, first, count)
            for point in range(POINTS):
                _multiply(products, patches, filters, point, count)
            for patch in range(count):
                start, rows, columns = _windows(out, layout, window, client, first + patch)
                for vector in range(len(products)):
                    points = _points(products, vector, patch)
                    _to_outputs(side, square, (0, 4 * lanes, lanes), products, points)
                    shift = load(bias, client * outputs + vector * lanes)
                    at = (start + vector * lanes, rows, columns)
                    _write_results(out, winners, window, square, shift, marks, at)


@inner
def _read_gradients(
    d_out: Array, winners: Array, window: int, square: Array, zero: Any, at: Any
) -> Any:
    """The transpose of `_write_results`. Returns the square's sum."""
    lanes, (start, rows, columns), total = lanes_of(d_out), at, zero
    for cell in range(16):
        store(square, cell * lanes, zero, lanes)
    for row in range(rows):
        for column in range(columns):
            source = start + (row * d_out.shape[3] + column) * d_out.shape[4]
            for corner in range(4 if window == 2 else 1):
                cell = window * (4 * row + column) + corner // 2 * 4 + corner % 2
                value = where_marked(winners, source, corner, load(d_out, source))
                store(square, cell * lanes, value, lanes)
                total = add(total, value)
    return total


@inner
def _restore_patches(
    images: Array, matrices: Array, pad: int, layout: Any, canvas: Array, first: int, count: int
) -> None:
    """The transpose of `_transform_patches`: where patches overlap, they add up."""
    step, down, across, _, stride, _ = layout
    _, height, width, channels = images.shape
    lanes, line = lanes_of(images), width * channels
    for row in range(count):
        image, patch = divmod(first + row, down * across)
        origin = step * (patch // across * stride + patch % across * channels)
        for vector in range(len(matrices)):
            place = (origin + vector * lanes, stride, channels)
            _add_to_patch(canvas, place, matrices, _points(matrices, vector, row))
        if patch == down * across - 1:
            inset = pad * (stride + channels)
            copy_rows(images, image * height * line, line, canvas, inset, stride, height, line)
            canvas.fill(0)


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
    """As `kernels.backward`."""
    outputs, channels, side, _ = weight.shape[1:]
    lanes, (pad, _, window) = lanes_of(images), geometry
    layout = _layout(images, d_out, side, pad, window)
    total, batch = images.shape[1] * layout[1] * layout[2], layout[5]
    filters, d_filters = _matrices(outputs, channels, images), _matrices(channels, outputs, images)
    patches, d_products = _matrices(batch, channels, images), _matrices(batch, outputs, images)
    square, d_canvas = zeros(16 * lanes, images), zeros(len(layout[3]), images)
    zero = broadcast(square, 0)
    d_bias.fill(0)

    for client in range(len(images)):
        if d_images.size:
            _transform_filters(filters, weight[client], channels, np.intp(1))
        d_filters.reshape(-1).fill(0)
        for first in range(0, total, batch):
            count = min(batch, total - first)
            _transform_patches(patches, images[client], pad, layout, first, count)
            for patch in range(count):
                start, rows, columns = _windows(d_out, layout, window, client, first + patch)
                for vector in range(len(d_products)):
                    place = (start + vector * lanes, rows, columns)
                    d_shift = _read_gradients(d_out, winners, window, square, zero, place)
                    at = client * outputs + vector * lanes
                    store(d_bias, at, add(load(d_bias, at), d_shift), lanes)
                    points = _points(d_products, vector, patch)
                    _from_outputs(side, d_products, points, square, (0, 4 * lanes, lanes))
            for point in range(POINTS):
                _add_transposed(d_filters, patches, d_products, point, count)
                if d_images.size:  # the patches have served, and their gradients take their place
                    _multiply(patches, d_products, filters, point, count)
            if d_images.size:
                _restore_patches(d_images[client], patches, pad, layout, d_canvas, first, count)
        _restore_filters(d_weight[client], d_filters)
