"""Which values are black and white, in images of more than 8 bits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreplay.errors import FedreplayError

Range = tuple[float, float]

SIXTEEN_BITS = (0.0, 65535.0)
# Hosts whose own extremes differ a little still come to the same one of these.
USUAL_RANGES = (
    *((0, 1), (-1, 1), (0, 255), (0, 1023), (0, 4095), (-2048, 2047), (-1024, 3071)),
    *((0, 16383), (0, 65535), (-32768, 32767)),
)
MIN_FILL = 1 / 8  # of a usual range, by all images together
FAINT = 1 / 16  # of the range, by one image
MAX_FAINT_SHARE = 0.1


def stated_range(bounds: Sequence[float]) -> Range:
    if len(bounds) != 2 or not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise FedreplayError(
            f"data.pixel_range={list(bounds)} must be black's value, then white's, as in [0,4095]"
        )
    return float(bounds[0]), float(bounds[1])


def guessed_range(lows: NDArray[Any], highs: NDArray[Any]) -> Range:
    """From each image's extremes: the first usual range that suits them all, or else their own."""
    low, high = float(lows.min()), float(highs.max())
    suitable = (
        (float(black), float(white))
        for black, white in USUAL_RANGES
        if black <= low and high <= white and high - low >= MIN_FILL * (white - black)
    )
    black, white = next(suitable, (low, high if high > low else low + 1))
    faint = (highs > lows) & (highs - lows < FAINT * (white - black))
    if faint.mean() > MAX_FAINT_SHARE:
        raise FedreplayError(
            f"the images' values run from {low:g} to {high:g}, so {faint.sum():,} of "
            f"{len(lows):,} would be nearly blank (they keep within {lows[faint].min():g} to "
            f"{highs[faint].max():g}); save them all on one scale, or state it with "
            "data.pixel_range=[black,white]"
        )
    return black, white


def to_8_bits(values: NDArray[Any], pixel_range: Range) -> NDArray[np.uint8]:
    """Cut the range into 256 equal steps. What lies beyond it is black or white."""
    black, white = pixel_range
    steps = (values.astype(np.float64) - black) * 256 / (white - black)
    return np.asarray(steps.clip(0, 255), np.uint8)
