"""Arithmetic on the vectors of `simd`, and small matrix products, for Numba kernels."""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from fedreplay.learning.stacked.kernels import Array, helper, inner
from fedreplay.learning.stacked.simd import REGISTER_BYTES, Vector, block_product

WIDE = REGISTER_BYTES // 16  # vectors of a product's block, whose sums fill half the registers
STRIP = 8
FUSING = ["contract"]


def _define(operation: Any, instruction: str) -> None:
    """For two vectors, or for a number and a vector."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            first, second = args
            if not isinstance(left, Vector):
                number, first = context.cast(builder, first, left, right.dtype), second
                for lane in range(right.lanes):
                    first = builder.insert_element(first, number, cgutils.int32_t(lane))
            return getattr(builder, instruction)(first, second, flags=FUSING)

        return right(left, right), emit

    def call(left: Any, right: Any) -> Any:
        return apply(left, right)

    @overload(operation, jit_options={"forceinline": True})
    def choose(left: Any, right: Any) -> Any:
        is_ours = isinstance(left, Vector | types.Number) and isinstance(right, Vector)
        return call if is_ours else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """As 2^n times a Taylor series. It levels off short of overflow, and keeps a NaN."""
    info = np.finfo(str(x.dtype))
    limit, terms = (info.maxexp - 8) * math.log(2), 8 if info.bits == 32 else 14
    # Adding this rounds to a whole number, and leaves 2^n's exponent in the last bits.
    rounder = 1.5 * 2.0**info.nmant + info.maxexp - 1

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        (value,) = args
        same, integers = value.type, ir.VectorType(ir.IntType(info.bits), x.lanes)
        for side, bound in ((">", same(limit)), ("<", same(-limit))):
            value = builder.select(builder.fcmp_ordered(side, value, bound), bound, value)
        rounded = builder.fadd(builder.fmul(value, same(1 / math.log(2))), same(rounder))
        whole = builder.fsub(rounded, same(rounder))
        rest = builder.fsub(
            value, builder.fmul(whole, same(math.log(2)), flags=FUSING), flags=FUSING
        )
        series = same(1 / math.factorial(terms - 1))
        for degree in reversed(range(terms - 1)):
            product = builder.fmul(series, rest, flags=FUSING)
            series = builder.fadd(product, same(1 / math.factorial(degree)), flags=FUSING)
        power = builder.shl(builder.bitcast(rounded, integers), integers(int(info.nmant)))
        return builder.fmul(series, builder.bitcast(power, same))

    return x(x), emit


@helper
def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-1 * x))


@helper
def tanh(x: Any) -> Any:
    return 1 - 2 / (1 + exp(2 * x))


def _rows_product(height: int) -> Any:
    wide, narrow = block_product(height, WIDE), block_product(height, 1)

    @helper
    def multiply_rows(matrices: Any, steps: Any, row: int, column: int, size: int) -> None:
        to, left, right = matrices
        lanes, width, depth = REGISTER_BYTES // to.itemsize, to.shape[1], (1, len(right))
        at, a = (row * width + column, width, lanes), (row * steps[0], steps[0], 0, steps[1])
        if size == WIDE:
            wide(to, at, left, a, right, (column, lanes, 0, width), depth)
        else:
            narrow(to, at, left, a, right, (column, lanes, 0, width), depth)

    return multiply_rows


_four_rows, _two_rows, _one_row = _rows_product(4), _rows_product(2), _rows_product(1)


@inner
def _multiply(matrices: Any, steps: Any) -> None:
    (rows, width), lanes, column = matrices[0].shape, REGISTER_BYTES // matrices[0].itemsize, 0
    while column < width:
        size = WIDE if column + WIDE * lanes <= width else 1
        for row in range(0, rows - 3, 4):
            _four_rows(matrices, steps, row, column, size)
        if rows & 2:
            _two_rows(matrices, steps, rows - rows % 4, column, size)
        if rows & 1:
            _one_row(matrices, steps, rows - 1, column, size)
        column += size * lanes


@inner
def transpose(to: Array, source: Array) -> None:
    """A few rows at a time, which stay in the cache. `to` may be wider than it needs."""
    rows, columns = source.shape
    for top in range(0, rows, STRIP):
        for column in range(columns):
            for row in range(top, min(top + STRIP, rows)):
                to[np.uintp(column), np.uintp(row)] = source[np.uintp(row), np.uintp(column)]


@helper
def multiply(to: Array, left: Array, right: Array) -> None:
    """to = left @ right. The rows of `to` and `right` are whole vectors."""
    _multiply((to, left, right), (left.shape[1], np.intp(1)))


@helper
def multiply_transposed(to: Array, left: Array, right: Array) -> None:
    """to = left.T @ right, likewise."""
    _multiply((to, left, right), (np.intp(1), left.shape[1]))
