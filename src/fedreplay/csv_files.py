"""CSV in which names stay text, also in a spreadsheet."""

import csv
import gzip
import io
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

# A spreadsheet runs a cell that starts like this, so it gets an apostrophe, which reading removes.
FORMULA = r"^(?=['=+@\t\r]|-(?![\d.e+-]*$))"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A path that ends in .gz is compressed, into the same bytes whenever it is written."""
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n")
    writer.writerow(re.sub(FORMULA, "'", str(name)) for name in table.columns)
    writer.writerows(zip(*(_cells(column) for _, column in table.items()), strict=True))
    data = content.getvalue().encode()
    path.write_bytes(gzip.compress(data, 6, mtime=0) if path.suffix == ".gz" else data)


def _cells(column: pd.Series) -> list[str]:
    """Each distinct value is spelt once: most cells of the large tables are empty or alike."""
    codes, values = pd.factorize(column)
    if column.dtype.kind == "f":
        texts = [f"{value:.6g}" for value in values.tolist()]
    else:
        texts = [re.sub(FORMULA, "'", v) if isinstance(v, str) else str(v) for v in values.tolist()]
    cells: list[str] = np.array([*texts, ""], object)[codes].tolist()  # a gap's code is -1
    return cells


def read_csv(path: Path | IO[bytes], text: Collection[str] | None = None) -> pd.DataFrame:
    """The columns in `text` are read as text and the others as numbers; all as text for None."""
    kinds = defaultdict(
        lambda: "object" if text is None else "float64", dict.fromkeys(text or (), "object")
    )
    table = pd.read_csv(path, dtype=kinds, keep_default_na=False, na_values=[""])
    names = table.select_dtypes(["object", "string"]).fillna("").map(_unescaped)
    table = table.copy().assign(**names)  # the copy joins its columns into a few blocks
    return table.rename(columns=_unescaped)


def _unescaped(text: str) -> str:
    return text.removeprefix("'")
