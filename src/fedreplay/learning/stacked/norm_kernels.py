"""Group norm, a residual sum and ReLU as one CPU kernel, an image at a time while it is in cache.

Images are [client, sample, row, column, channel], and channels come in multiples of 16. Sums go
row by row, which rounds less. `moments` is [client, sample, mean or 1 / deviation, channel].
"""

import numpy as np

from fedreplay.learning.stacked.kernels import Array, helper, kernel
from fedreplay.learning.stacked.simd import (
    add,
    add_product,
    broadcast,
    if_greater,
    lanes_of,
    load,
    store,
    subtract,
)


@helper
def _share(sums: Array, groups: int, pixels: int) -> None:
    """Each channel's sum over the pixels becomes its group's mean."""
    size = len(sums) // groups
    for first in range(0, len(sums), size):
        total = 0.0
        for channel in range(first, first + size):
            total += sums[np.uintp(channel)]
        for channel in range(first, first + size):
            sums[np.uintp(channel)] = total / (size * pixels)


@kernel
def forward(
    images: Array,
    weight: Array,
    groups: int,
    floor: float,
    moments: Array,
    out: Array,
    bias: Array,
    eps: float,
    shortcut: Array,
) -> None:
    """Fill `moments`, and `out` with at least `floor`. An empty `shortcut` is not added."""
    clients, samples, height, width, channels = images.shape
    lanes, line = lanes_of(images), width * channels
    constants, scales = np.zeros(2, images.dtype), np.empty(channels, images.dtype)
    constants[1] = floor
    zero, lowest = broadcast(constants, 0), broadcast(constants, 1)
    for image in range(clients * samples):
        client, sample = divmod(image, samples)
        means, inverses = moments[client, sample, 0], moments[client, sample, 1]
        start = image * height * line
        for channel in range(0, channels, lanes):
            total = zero
            for row in range(height):
                part = zero
                for column in range(width):
                    part = add(part, load(images, start + row * line + column * channels + channel))
                total = add(total, part)
            store(means, channel, total, lanes)
        _share(means, groups, height * width)
        for channel in range(0, channels, lanes):
            total, mean = zero, load(means, channel)
            for row in range(height):
                part = zero
                for column in range(width):
                    at = start + row * line + column * channels + channel
                    centred = subtract(load(images, at), mean)
                    part = add_product(part, centred, centred)
                total = add(total, part)
            store(inverses, channel, total, lanes)
        _share(inverses, groups, height * width)
        for channel in range(channels):
            inverses[channel] = 1 / np.sqrt(inverses[channel] + eps)
            scales[channel] = inverses[channel] * weight[client, channel]
        for channel in range(0, channels, lanes):
            mean, scale = load(means, channel), load(scales, channel)
            shift = load(bias, client * channels + channel)
            for pixel in range(height * width):
                at = start + pixel * channels + channel
                value = add_product(shift, subtract(load(images, at), mean), scale)
                if shortcut.size:
                    value = add(value, load(shortcut, at))
                store(out, at, if_greater(value, lowest, value, lowest), lanes)


@kernel
def backward(
    images: Array,
    weight: Array,
    groups: int,
    floor: float,
    moments: Array,
    out: Array,
    d_out: Array,
    d_images: Array,
    d_weight: Array,
    d_bias: Array,
    d_shortcut: Array,
) -> None:
    """Add to the gradients of weight and bias, and fill the others, which may be one array."""
    clients, samples, height, width, channels = images.shape
    lanes, line = lanes_of(images), width * channels
    constants, scales = np.zeros(2, images.dtype), np.empty(channels, images.dtype)
    constants[1] = floor
    zero, lowest = broadcast(constants, 0), broadcast(constants, 1)
    shifts, slopes = np.empty_like(scales), np.empty_like(scales)
    for image in range(clients * samples):
        client, sample = divmod(image, samples)
        means, inverses = moments[client, sample, 0], moments[client, sample, 1]
        start = image * height * line
        for channel in range(0, channels, lanes):
            total, moment, mean = zero, zero, load(means, channel)
            for row in range(height):
                part = row_moment = zero
                for column in range(width):
                    at = start + row * line + column * channels + channel
                    passed = if_greater(load(out, at), lowest, load(d_out, at), zero)
                    store(d_shortcut, at, passed, lanes)
                    part = add(part, passed)
                    row_moment = add_product(row_moment, passed, subtract(load(images, at), mean))
                total, moment = add(total, part), add(moment, row_moment)
            store(shifts, channel, total, lanes)
            store(slopes, channel, moment, lanes)
        for channel in range(channels):
            d_bias[client, channel] += shifts[channel]
            d_weight[client, channel] += slopes[channel] * inverses[channel]
            scales[channel] = inverses[channel] * weight[client, channel]
            shifts[channel] *= -scales[channel]
            slopes[channel] *= -scales[channel] * inverses[channel] * inverses[channel]
        _share(shifts, groups, height * width)
        _share(slopes, groups, height * width)
        for channel in range(0, channels, lanes):
            mean, scale = load(means, channel), load(scales, channel)
            shift, slope = load(shifts, channel), load(slopes, channel)
            for pixel in range(height * width):
                at = start + pixel * channels + channel
                value = add_product(shift, subtract(load(images, at), mean), slope)
                store(d_images, at, add_product(value, load(d_shortcut, at), scale), lanes)
