"""Tables in Markdown, CSV and LaTeX. Whatever a cell holds stays text."""

import hashlib
import math
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from fedreplay.analysis.statistics import Estimate, estimate, holm
from fedreplay.csv_files import write_csv

LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}
NOTHING = "-"


def number(value: float) -> str:
    if not math.isfinite(value):
        return NOTHING
    return f"{value:.1e}" if 1e-12 < abs(value) < 5e-4 else f"{value:.{_decimals(value)}f}"


def with_interval(mean: float, low: float, high: float) -> str:
    if not math.isfinite(low):
        return number(mean)
    decimals = _decimals(max(abs(low), abs(high)))
    return f"{mean:.{decimals}f} ± {(high - low) / 2:.{decimals}f}"


def _decimals(value: float) -> int:
    """Three below 1, down to none from 1,000."""
    return sum(abs(value) < limit for limit in (1, 100, 1000))


def shown(value: Estimate) -> str:
    return with_interval(value.mean, value.low, value.high)


def paired_gaps(scores: Mapping[str, pd.Series], rivals: Mapping[str, str | None]) -> pd.DataFrame:
    """For each method, its scores by seed less its rival's, as a table's columns."""
    gaps = [
        estimate((own - scores[str(rivals[name])]).dropna() if rivals[name] in scores else [])
        for name, own in scores.items()
    ]
    adjusted = holm([gap.p for gap in gaps])
    columns = {
        "gap": list(map(shown, gaps)),
        "pairs": [gap.count or NOTHING for gap in gaps],
        "Holm p": [NOTHING if math.isnan(p) else f"{p:.2g}" for p in adjusted],
    }
    return pd.DataFrame(columns, index=list(scores))


def markdown_text(text: object) -> str:
    # An underscore between two letters or digits is no emphasis, and reads better unescaped.
    return re.sub(
        r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(text).split())
    )


def markdown(table: pd.DataFrame) -> str:
    header, *body = (" | ".join(map(markdown_text, row)) for row in _rows(table))
    return "".join(
        f"| {line} |\n" for line in (header, " | ".join(["---"] * table.shape[1]), *body)
    )


def latex(table: pd.DataFrame) -> str:
    """Needs the booktabs package."""
    escape = str.maketrans(LATEX)
    header, *body = (
        " & ".join(" ".join(str(cell).split()).translate(escape) for cell in row) + r" \\"
        for row in _rows(table)
    )
    columns = "l" + "r" * (table.shape[1] - 1)
    lines = (
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
    )
    return "\n".join([*lines, r"\end{tabular}", ""])


def write_table(table: pd.DataFrame, folder: Path, name: str, note: str = "") -> None:
    """`note` is about the data, and goes wherever the table goes."""
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(table.assign(data=note) if note else table, folder / f"{name}.csv")
    (folder / f"{name}.md").write_text(
        f"{markdown(table)}\n{markdown_text(note)}".strip() + "\n", encoding="utf-8"
    )
    (folder / f"{name}.tex").write_text(
        latex(table) + f"% {' '.join(note.split())}\n" * bool(note), encoding="utf-8"
    )


def file_name(text: str) -> str:
    """Safe on any system. Texts that differ keep different names."""
    safe = re.sub(r"[^a-z0-9_]+", "-", text).strip("-")[:80]
    plain = re.fullmatch(r"[a-z0-9_]+( [a-z0-9_]+)*", text) and len(text) <= 80
    return safe if plain else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _rows(table: pd.DataFrame) -> list[list[object]]:
    return [list(table.columns), *table.fillna(NOTHING).to_numpy().tolist()]
