"""The block of a matrix product from which the convolutions are made."""

from typing import Any

from fedreplay.learning.stacked.kernels import Array, inner
from fedreplay.learning.stacked.simd import REGISTER_BYTES, block_product

BLOCK_ROWS = REGISTER_BYTES // 8  # of two vectors each, so the sums take half of the registers


def _block(adds: bool) -> Any:
    wide, narrow = block_product(BLOCK_ROWS, 2, adds), block_product(BLOCK_ROWS, 1, adds)

    @inner
    def multiply(
        to: Array, at: Any, left: Array, a: Any, right: Array, b: Any, depth: Any, vectors: int
    ) -> None:
        """As `block_product` says. The block is one vector wide if only one is left."""
        if vectors > 1:
            wide(to, at, left, a, right, b, depth)
        else:
            narrow(to, at, left, a, right, b, depth)

    return multiply


write_block, add_block = _block(adds=False), _block(adds=True)
