"""One experiment's runs, on one dataset at one scale, by arm."""

import importlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fedreplay.analysis.measures import Curves, by_round
from fedreplay.analysis.results import Results

DECIDING_SEEDS = 5
AXES = ("edges", "clients_per_edge")


def runner(experiment: str) -> Any:
    """What `experiments/` declares for it."""
    return importlib.import_module(f"fedreplay.experiments.{experiment}").EXPERIMENT


class MissingRunsError(Exception):
    """The message is the command that would make them."""


@dataclass(frozen=True)
class Study:
    """With `modified`, the runs were asked for as arms, but with further overrides."""

    results: Results
    experiment: str
    runs: pd.DataFrame
    modified: bool = False
    _found: dict[object, pd.DataFrame] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def best(cls, results: Results, experiment: str, dataset: str | None = None) -> "Study":
        """The most telling set of runs: the paper's data, then enough seeds, then full size."""
        runs = results.runs
        runs = runs[
            (runs["experiment"] == experiment)
            & (runs["arm"] != "")
            & (runs["status"] == "FINISHED")
        ]
        if dataset and len(runs):
            runs = runs[runs["dataset"] == dataset]
        if runs.empty:
            return cls(results, experiment, runs)
        scale = runs["profile"].where(runs["scaled_down"] == "true", "full")

        def rank(rows: pd.DataFrame) -> tuple[bool, ...]:
            study, size = cls(results, experiment, rows), scale[rows.index[0]]
            enough = rows["seed"].nunique() >= DECIDING_SEEDS
            sound = not study.first("flaw")
            return (not study.is_stand_in, sound, enough, size == "full", size != "quick")

        # Each folder of images is a dataset of its own.
        folder = runs["fingerprint"].where(runs["dataset"] == "image_folder", "")
        sets = runs.groupby(["dataset", "dataset_note", "flaw", folder, scale])
        return cls(results, experiment, max((rows for _, rows in sets), key=rank))

    @property
    def papers_data(self) -> str:
        return str(runner(self.experiment).paper.dataset)

    @property
    def is_stand_in(self) -> bool:
        return self.first("dataset") not in ("", self.papers_data)

    @property
    def ours(self) -> str:
        """What a table calls this study's numbers."""
        return f"stand-in {self.first('dataset')}" if self.is_stand_in else "ours"

    @property
    def note(self) -> str:
        """What a reader of any of its numbers must know."""
        notes = [self.first("dataset_note"), self.first("flaw")]
        if self.is_stand_in:
            notes.append(
                f"These numbers cannot be held to the paper's, which are of {self.papers_data}."
            )
        if self.first("changes"):
            notes.append(f"On this data the runs take {self.first('changes')}.")
        return " ".join(filter(None, notes))

    def other(self, experiment: str) -> "Study":
        """Another experiment of the same paper, on the same data."""
        if experiment == self.experiment:
            return self
        return Study.best(self.results, experiment, self.first("dataset") or None)

    @property
    def unmeasurable(self) -> tuple[type[Exception], ...]:
        """What a measure may raise: overrides can switch off the very metric that it reads."""
        return (MissingRunsError, LookupError, ValueError) if self.modified else (MissingRunsError,)

    def first(self, column: str) -> str:
        return str(self.runs[column].iloc[0]) if len(self.runs) and column in self.runs else ""

    def rows(self, arm: str, **point: int) -> pd.DataFrame:
        """One run a seed, all of one setting: the newest, if releases have differed."""
        key = (arm, *point.items())
        if key not in self._found:
            self._found[key] = self._find(arm, point)
        return self._found[key]

    def _find(self, arm: str, point: dict[str, int]) -> pd.DataFrame:
        wanted = self.runs["arm"] == arm
        for axis, value in point.items():
            wanted &= wanted.any() and self.runs[axis] == str(value)
        rows = self.runs[wanted]
        if rows.empty:
            left_out = self.has(arm) and self.first("scaled_down") == "true"  # of a smaller grid
            raise MissingRunsError(f"make {self.experiment}{' PROFILE=paper' * left_out}")
        newest = rows["setting"].iloc[pd.to_numeric(rows["asked_at"]).argmax()]
        return rows[rows["setting"] == newest]

    def has(self, arm: str) -> bool:
        return bool((self.runs["arm"] == arm).any())

    def axis(self, arm: str, name: str) -> list[int]:
        self.rows(arm)
        return sorted(
            {int(value) for value in self.runs.loc[self.runs["arm"] == arm, name] if value}
        )

    def points(self, arm: str, **fixed: int) -> Iterator[dict[str, int]]:
        axes = {
            name: values for name in AXES if name not in fixed and (values := self.axis(arm, name))
        }
        return (
            dict(zip(axes, values, strict=True)) | fixed
            for values in itertools.product(*axes.values())
        )

    def curves(self, arm: str, **point: int) -> Curves:
        return self.results.curves_of(self.rows(arm, **point))

    def by_seed(self, arm: str, value: Callable[[pd.DataFrame], float], **fixed: int) -> pd.Series:
        """`value` of each seed's curve, averaged over the axes of the grid that are not fixed."""
        each = [
            pd.Series({seed: value(curve) for seed, curve in self.curves(arm, **point).items()})
            for point in self.points(arm, **fixed)
        ]
        return (sum(each) / len(each)).dropna()  # type: ignore[union-attr]

    def metric(self, arm: str, name: str, **point: int) -> pd.DataFrame:
        return by_round(self.curves(arm, **point), name)

    def confusions(self, arm: str, model: str) -> dict[int, pd.DataFrame]:
        """Each seed's test counts, with a row for each true class."""
        table, rows = self.results.confusion, self.rows(arm)
        counts = table[table["model"] == model].groupby("run")
        return {
            int(seed): matrix(counts.get_group(run))
            for seed, run in zip(rows["seed"], rows["run"], strict=True)
        }


def matrix(counts: pd.DataFrame) -> pd.DataFrame:
    classes = counts.loc[counts["true"] == counts["predicted"], "true"].tolist()
    square = counts.pivot(index="true", columns="predicted", values="count")
    return square.reindex(index=classes, columns=classes).fillna(0)
