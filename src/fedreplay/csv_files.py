"""CSV in which names stay text, also in a spreadsheet."""

import gzip
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import IO

import pandas as pd

# A spreadsheet runs a cell that starts like this, so it gets an apostrophe, which reading removes.
FORMULA = r"^(?=['=+@\t\r]|-(?![\d.e+-]*$))"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A path that ends in .gz is compressed, into the same bytes whenever it is written."""
    text = table.select_dtypes(["object", "string"]).replace(FORMULA, "'", regex=True)
    header = [re.sub(FORMULA, "'", str(name)) for name in table.columns]
    table = table.copy()
    table[text.columns] = text
    content = table.to_csv(header=header, index=False, float_format="%.6g").encode()
    path.write_bytes(gzip.compress(content, 6, mtime=0) if path.suffix == ".gz" else content)


def read_csv(path: Path | IO[bytes], text: Collection[str] | None = None) -> pd.DataFrame:
    """The columns in `text` are read as text and the others as numbers; all as text for None."""
    kinds = defaultdict(
        lambda: "object" if text is None else "float64", dict.fromkeys(text or (), "object")
    )
    table = pd.read_csv(path, dtype=kinds, keep_default_na=False, na_values=[""])
    names = table.select_dtypes(["object", "string"]).fillna("").replace("^'", "", regex=True)
    table = table.copy().assign(**names)  # the copy joins its columns into a few blocks
    return table.rename(columns=lambda name: name.removeprefix("'"))
