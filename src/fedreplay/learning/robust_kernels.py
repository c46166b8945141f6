"""What the robust rules spend their time on, for a block of [update, coordinate] on the CPU."""

from functools import cache
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]
SORTED_COLUMNS, SUMMED_COLUMNS = 128, 1024  # at a time, so that they stay in the first cache


def sort_columns(values: Array) -> None:
    """In place, with NaN last. A sorting network does the same to all columns, as vectors."""
    _exchange(values, _network(len(values)))


@cache
def _network(count: int) -> Array:
    """The pairs of rows that Batcher's odd-even merge sort compares, in order."""
    powers = [2**exponent for exponent in range((count - 1).bit_length())]
    pairs = [
        (low, low + gap)
        for run in powers
        for gap in reversed(powers[: run.bit_length()])
        for start in range(gap % run, count - gap, 2 * gap)
        for low in range(start, min(start + gap, count - gap))
        if low // (2 * run) == (low + gap) // (2 * run)
    ]
    return np.array(pairs, np.intp).reshape(-1, 2)


@njit(nogil=True, cache=True)
def _exchange(values: Array, pairs: Array) -> None:
    strip = np.zeros((len(values), SORTED_COLUMNS), values.dtype)
    for start in range(0, values.shape[1], SORTED_COLUMNS):
        width = min(SORTED_COLUMNS, values.shape[1] - start)
        for row in range(len(values)):
            _copy(values[row, start:], strip[row], width)
        for pair in range(len(pairs)):
            low, high = pairs[pair, 0], pairs[pair, 1]
            for column in range(width):
                a, b = strip[low, column], strip[high, column]
                swap = (b < a) | np.isnan(a)
                strip[low, column], strip[high, column] = (b, a) if swap else (a, b)
        for row in range(len(values)):
            _copy(strip[row], values[row, start:], width)


@njit(forceinline=True)
def _copy(source: Array, target: Array, count: int) -> None:
    """Numba's own assignment of slices is not vectorized."""
    for index in range(count):
        target[index] = source[index]


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def squared_distances(points: Array) -> Array:
    """From the differences themselves: in a Gram matrix, a huge update would drown the rest."""
    count, zero = len(points), points.dtype.type(0)
    squares = np.zeros((count + 3, count))
    for start in range(0, points.shape[1], SUMMED_COLUMNS):
        span = slice(start, start + SUMMED_COLUMNS)
        for i in range(0, count, 4):  # four rows share each load of another
            a, b = points[i][span], points[min(i + 1, count - 1)][span]
            c, d = points[min(i + 2, count - 1)][span], points[min(i + 3, count - 1)][span]
            for j in range(i, count):
                other = points[j][span]
                to_a = to_b = to_c = to_d = zero
                for k in range(len(other)):
                    to_a += (a[k] - other[k]) * (a[k] - other[k])
                    to_b += (b[k] - other[k]) * (b[k] - other[k])
                    to_c += (c[k] - other[k]) * (c[k] - other[k])
                    to_d += (d[k] - other[k]) * (d[k] - other[k])
                for row, total in enumerate((to_a, to_b, to_c, to_d)):
                    squares[i + row, j] += total
    for i in range(count):
        for j in range(i):
            squares[i, j] = squares[j, i]
    return squares[:count]
