"""A confusion matrix as a PNG. Nearly every run has one, and matplotlib would take as long over
its hundred numbers as a short run takes in all."""

import textwrap
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

SIDE, MARGIN, LINE = 520, 44, 16  # pixels
MOST_LABELS, LONGEST_LABEL = 20, 30


def count_picture(
    counts: NDArray[np.int64], classes: Sequence[str], title: str, note: str
) -> Image.Image:
    """`counts` is [true, predicted]. The more there are, the darker a cell."""
    shades = np.round(255 * (1 - counts / max(1, int(counts.max())))).astype(np.uint8)
    names = [name[:LONGEST_LABEL] for name in classes] if len(classes) <= MOST_LABELS else []
    room = 8 + int(max(map(_font(15).getlength, names), default=0))
    left, bottom, cell = MARGIN + room, MARGIN + SIDE, SIDE / len(classes)
    is_upright = room <= cell
    notes, below = textwrap.wrap(note, 90), bottom + (28 if is_upright else room)
    picture = Image.new("L", (left + SIDE + LINE, below + MARGIN + LINE * len(notes)), "white")
    picture.paste(
        Image.fromarray(shades).resize((SIDE, SIDE), Image.Resampling.BOX), (left, MARGIN)
    )
    pen = ImageDraw.Draw(picture)
    pen.rectangle((left - 1, MARGIN - 1, left + SIDE, bottom), outline=0)
    pen.text((left + SIDE / 2, MARGIN / 2), title, 0, _font(20), "mm")
    pen.text((left + SIDE / 2, below + LINE), "predicted", 0, _font(17), "mm")
    _write_upwards(picture, "true", 17, (MARGIN / 2, MARGIN + SIDE / 2 - LINE))
    for place, line in enumerate(notes):
        pen.text((picture.width / 2, below + MARGIN + LINE * place), line, 70, _font(12), "mm")
    size = int(min(15, 1.4 * cell / len(str(counts.max()))))
    for row, name in enumerate(names):
        along = (row + 0.5) * cell
        pen.text((left - 6, MARGIN + along), name, 0, _font(15), "rm")
        if is_upright:
            pen.text((left + along, bottom + LINE), name, 0, _font(15), "mm")
        else:
            _write_upwards(picture, name, 15, (left + along, bottom + 6))
        for column, count in enumerate(counts[row]):
            ink = 255 if shades[row, column] < 140 else 0
            pen.text(
                (left + (column + 0.5) * cell, MARGIN + along), str(count), ink, _font(size), "mm"
            )
    return picture


def _write_upwards(picture: Image.Image, text: str, size: int, end: tuple[float, float]) -> None:
    strip = Image.new("L", (int(_font(size).getlength(text)) + 1, 2 * size))
    ImageDraw.Draw(strip).text((0, size), text, 255, _font(size), "lm")
    picture.paste(0, (int(end[0] - size), int(end[1])), strip.rotate(90, expand=True))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """That of the other pictures."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    file = Path(spec.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)
