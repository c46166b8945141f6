"""The tidy tables of a set of runs."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from gzip import BadGzipFile
from pathlib import Path

import numpy as np
import pandas as pd

from fedreplay.analysis.measures import Curves
from fedreplay.analysis.versions import newest_runs
from fedreplay.csv_files import read_csv, write_csv
from fedreplay.description import DEFAULTS, is_setting, plain
from fedreplay.errors import FedreplayError
from fedreplay.migration import upgraded_run

# The tables beside `runs`, each with its columns of text.
TEXT_COLUMNS = {
    "curves": ("run",),
    "confusion": ("run", "model", "true", "predicted"),
    "clients": ("run", "role"),
    "client_scores": ("run", "name", "metric", "test_set"),
}
OPTIONAL = ("client_scores",)  # earlier runs and exports have none
MOST_EXPORTED_CLIENTS = 20  # of a run; every seed of larger ones would fill megabytes
NEEDED = ("run", "status", "format", "setting", "source", "seed", "asked_at", "experiment", "arm")
FACTS = ("dataset", "dataset_note", "fingerprint", "changes", "flaw", "package", "code")


@dataclass(frozen=True)
class Results:
    """`runs` has a row for each run, all in text. The other tables name theirs in `run`."""

    runs: pd.DataFrame
    curves: pd.DataFrame
    confusion: pd.DataFrame
    clients: pd.DataFrame
    client_scores: pd.DataFrame  # with the clients' names, which are private

    @classmethod
    def of(cls, runs: pd.DataFrame, pieces: Mapping[str, Sequence[pd.DataFrame]]) -> "Results":
        tables = {}
        for name, text in TEXT_COLUMNS.items():
            # An empty table has no types, and would turn the others' numbers into objects.
            filled = [table for table in pieces.get(name, ()) if len(table)]
            rows = pd.concat(filled or [pd.DataFrame()], ignore_index=True)
            tables[name] = rows.reindex(columns=list(dict.fromkeys([*text, *rows.columns])))
        runs = runs.reindex(
            columns=list(dict.fromkeys([*NEEDED, *FACTS, *runs.columns])), fill_value=""
        ).fillna("")
        kept = {name: table[table["run"].isin(runs["run"])] for name, table in tables.items()}
        # In one block. With a block for each of some 200 columns, taking rows is slow.
        runs = pd.DataFrame(runs.to_numpy(object), columns=runs.columns, dtype=object)
        return cls(runs, **kept)

    @classmethod
    def read(cls, folder: str | Path) -> "Results":
        listed = table_path(folder, "runs")
        runs = _with_lower_case_switches(_read(listed, None, NEEDED))
        try:
            runs = pd.DataFrame(map(upgraded_run, runs.to_dict("records")))
        except (KeyError, ValueError) as error:
            raise FedreplayError(f"{listed} lacks or spoils {error}; export it again") from None
        runs = runs if len(runs) else pd.DataFrame(columns=list(NEEDED))
        _refuse_spoiled_numbers(runs, listed)
        tables = {
            name: [_read(path, text, text)]
            for name, text in TEXT_COLUMNS.items()
            if (path := table_path(folder, name)).exists() or name not in OPTIONAL
        }
        finished = runs.loc[runs["status"] == "FINISHED", "run"]
        if lost := set(finished) - set(tables["curves"][0]["run"]):
            raise FedreplayError(f"{folder} has no curves of run {min(lost)}; export it again")
        return cls.of(runs, tables)

    @classmethod
    def merge(cls, several: Sequence["Results"]) -> "Results":
        runs = newest_runs(pd.concat([results.runs for results in several]).fillna(""))
        seen: set[str] = set()
        pieces: dict[str, list[pd.DataFrame]] = {name: [] for name in TEXT_COLUMNS}
        for results in several:  # a copied folder holds the same runs again
            for name, tables in pieces.items():
                table = getattr(results, name)
                tables.append(table[~table["run"].isin(seen)])
            seen |= set(results.runs["run"])
        return cls.of(runs, pieces)

    def write(self, folder: Path, *, every_client: bool = False) -> None:
        """Exports get published. So the clients' names, and their scores in runs that have many,
        are written only with `every_client`."""
        folder.mkdir(parents=True, exist_ok=True)
        tables = {name: getattr(self, name) for name in ("runs", *TEXT_COLUMNS)}
        if not every_client:
            scores = self.client_scores
            is_small = scores.groupby("run")["run"].transform("size") <= MOST_EXPORTED_CLIENTS
            tables["client_scores"] = scores[is_small].assign(name="")
        for name, table in tables.items():
            write_csv(table, table_path(folder, name))

    def curve(self, run: str) -> pd.DataFrame:
        """One run's metrics by round."""
        return self._curves[run]

    def curves_of(self, runs: pd.DataFrame) -> Curves:
        """Of those that finished, among runs of one setting."""
        rows = zip(*(runs[name].tolist() for name in ("seed", "run", "status")), strict=True)
        return {int(seed): self.curve(run) for seed, run, status in rows if status == "FINISHED"}

    def counts(self, run: str, model: str) -> pd.DataFrame:
        """One run's rows of `confusion`, for its best, final or client model."""
        return self.confusion.iloc[self._confusion_rows[run, model]]

    @cached_property
    def _confusion_rows(self) -> dict[tuple[str, str], Sequence[int]]:
        return self.confusion.groupby(["run", "model"]).indices  # type: ignore[no-any-return]

    @cached_property
    def _curves(self) -> dict[str, pd.DataFrame]:
        metrics = self.curves.drop(columns="run")
        values, names, curves = metrics.to_numpy(float), metrics.columns.to_numpy(), {}
        rounds = self.curves["round"].to_numpy(int)
        for run, rows in self.curves.groupby("run").indices.items():
            logged = ~np.isnan(values[rows]).all(axis=0)
            index = pd.Index(rounds[rows], name="round")
            curves[run] = pd.DataFrame(values[rows][:, logged], index, names[logged])
        return curves


def table_path(folder: str | Path, name: str) -> Path:
    """A table that a folder holds only in gzip is read so, and written so again."""
    plain, compressed = Path(folder, f"{name}.csv"), Path(folder, f"{name}.csv.gz")
    return compressed if compressed.is_file() and not plain.exists() else plain


def is_export(folder: Path) -> bool:
    return table_path(folder, "runs").is_file()


def _with_lower_case_switches(runs: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet saves true as TRUE. A name, such as an arm's, may be TRUE in earnest."""
    spelling = {"TRUE": "true", "FALSE": "false"}
    switches = [key for key in runs if DEFAULTS.get(key) in spelling.values()]
    if not runs[switches].isin(list(spelling)).any(axis=None):
        return runs
    # The types of a section's keys and of a part's arguments cannot be told from the defaults.
    keys = {*switches, *(key for key in runs if "." in key and is_setting(key))}
    return runs.replace(dict.fromkeys(keys, spelling))


def _refuse_spoiled_numbers(runs: pd.DataFrame, path: Path) -> None:
    for key in runs:
        for value in runs[key].dropna().unique():
            try:
                plain(key, value)
            except ValueError:
                raise FedreplayError(
                    f"{path} has {value!r} for {key}, which is a number; export it again"
                ) from None


def _read(path: Path, text: Sequence[str] | None, needed: Sequence[str]) -> pd.DataFrame:
    try:
        table = read_csv(path, text)
    except (ValueError, EOFError, BadGzipFile, zlib.error) as error:
        raise FedreplayError(
            f"{path} is not as fedreplay wrote it ({str(error).strip()}); export it again"
        ) from error
    if missing := [column for column in needed if column not in table]:
        raise FedreplayError(f"{path} has no column {missing[0]}; export it again")
    return table[(table["run"] != "")]
