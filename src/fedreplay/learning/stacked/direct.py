"""A convolution of any stride with its ReLU, as matrix products straight on the padded image.

It serves small layers, such as a network's first, on which torch spends more around the products
than in them. Arrays are laid out as in `kernels`, and outputs come in multiples of 16. A row of a
filter, with all its channels, lies in one piece in the image. That piece is a run.
"""

from typing import Any

import numpy as np

from fedreplay.learning.stacked.blocks import BLOCK_ROWS, add_block, write_block
from fedreplay.learning.stacked.kernels import (
    NO_WINNER,
    Array,
    copy_rows,
    exchange,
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
    store,
    where_marked,
)


@inner
def _exchange_filters(weight: Array, packed: Array, run: int, pack: bool) -> None:
    """To or from [vector of outputs, row, place in the run, lane]."""
    lanes, size = lanes_of(weight), weight.shape[2] * run
    for output in range(len(weight)):
        start = output // lanes * size * lanes + output % lanes
        exchange(weight[output], packed, (start, run * lanes, lanes), pack)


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
    """As `kernels.forward`, for windows of one pixel."""
    clients, samples, height, width, channels = images.shape
    (outputs, _, tall, wide), (rows, columns) = weight.shape[1:], out.shape[2:4]
    lanes, (pad, step, _) = lanes_of(images), geometry
    line, stride, run = width * channels, (width + 2 * pad) * channels, wide * channels
    canvas = zeros((height + 2 * pad) * stride + BLOCK_ROWS * step * channels, images)
    packed, sums = zeros(outputs * tall * run, images), zeros(BLOCK_ROWS * 2 * lanes, images)
    marks = marks_of(floor, images)
    lowest, passed = broadcast(marks, NO_WINNER + 1), broadcast(marks, 0)
    for image in range(clients * samples):
        client, inset = image // samples, pad * (stride + channels)
        if image % samples == 0:
            _exchange_filters(weight[client], packed, run, np.bool_(True))
        copy_rows(canvas, inset, stride, images, image * height * line, line, height, line)
        for output in range(0, outputs, 2 * lanes):
            vectors = min(2, (outputs - output) // lanes)
            b = (output * tall * run, tall * run * lanes, run * lanes, lanes)
            for row in range(rows):
                for first in range(0, columns, BLOCK_ROWS):
                    a = (step * (row * stride + first * channels), step * channels, stride, 1)
                    place = (0, lanes, BLOCK_ROWS * lanes)
                    write_block(sums, place, canvas, a, packed, b, (tall, run), vectors)
                    for vector in range(vectors):
                        start = output + vector * lanes
                        shift = load(bias, client * outputs + start)
                        for pixel in range(min(BLOCK_ROWS, columns - first)):
                            value = add(load(sums, (vector * BLOCK_ROWS + pixel) * lanes), shift)
                            winner = if_greater(value, lowest, passed, broadcast(marks, NO_WINNER))
                            at = ((image * rows + row) * columns + first + pixel) * outputs + start
                            store(out, at, if_greater(value, lowest, value, lowest), lanes)
                            store(winners, at, winner, lanes)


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
    clients, samples, height, width, channels = images.shape
    (outputs, _, tall, wide), (rows, columns) = weight.shape[1:], d_out.shape[2:4]
    lanes, (pad, step, _) = lanes_of(images), geometry
    line, stride = width * channels, (width + 2 * pad) * channels
    run, inset = -(-wide * channels // lanes) * lanes, pad * (stride + channels)
    area = (height + 2 * pad) * stride + BLOCK_ROWS * step * channels
    canvas, d_canvas = zeros(area, images), zeros(area, images)
    size, live_line = tall * run, (columns + BLOCK_ROWS) * outputs
    packed, d_packed = zeros(outputs * size, images), zeros(outputs * size, images)
    live = zeros(rows * live_line, images)  # zeros follow each row, for its last block
    zero = broadcast(live, 0)
    d_bias.fill(0)

    for image in range(clients * samples):
        client = image // samples
        for output in range(outputs if d_images.size and image % samples == 0 else 0):
            exchange(weight[client, output], packed, (output * size, run, 1), True)
        copy_rows(canvas, inset, stride, images, image * height * line, line, height, line)
        for row in range(rows):
            for output in range(0, outputs, lanes):
                total = zero
                for column in range(columns):
                    at = ((image * rows + row) * columns + column) * outputs + output
                    value = where_marked(winners, at, 0, load(d_out, at))
                    store(live, row * live_line + column * outputs + output, value, lanes)
                    total = add(total, value)
                at = client * outputs + output
                store(d_bias, at, add(load(d_bias, at), total), lanes)
        for output in range(0, outputs, 2 * lanes):
            b, vectors = (output, lanes, live_line, outputs), (outputs - output) // lanes
            for tap in range(tall):
                for first in range(0, wide * channels, BLOCK_ROWS):
                    place = (output * size + (tap * run + first) * lanes, lanes, size * lanes)
                    a = (tap * stride + first, 1, step * stride, step * channels)
                    add_block(d_packed, place, canvas, a, live, b, (rows, columns), vectors)
        if image % samples == samples - 1:
            _exchange_filters(d_weight[client], d_packed, run, np.bool_(False))
            d_packed.fill(0)
        if d_images.size:
            d_canvas.fill(0)
            for row in range(rows):
                for column in range(0, columns, BLOCK_ROWS):
                    a = (row * live_line + column * outputs, outputs, 0, 1)
                    for tap in range(tall):
                        origin = (step * row + tap) * stride + step * column * channels
                        for first in range(0, run, 2 * lanes):
                            b, vectors = (tap * run + first, lanes, 0, size), (run - first) // lanes
                            place = (origin + first, step * channels, lanes)
                            add_block(d_canvas, place, live, a, packed, b, (1, outputs), vectors)
            copy_rows(d_images, image * height * line, line, d_canvas, inset, stride, height, line)
