"""One experiment's runs, on one dataset at one scale, by arm."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from fedreplay.analysis.catalogue import load_paper, our_papers, paper_with
from fedreplay.analysis.groups import as_number
from fedreplay.analysis.measures import Curves, by_round
from fedreplay.analysis.paper import Experiment, Paper
from fedreplay.analysis.results import Results
from fedreplay.analysis.sources import note
from fedreplay.errors import FedreplayError

DECIDING_SEEDS = 5
Value = float | str  # along an axis: a number, or a name


@dataclass(frozen=True)
class Missing:
    """The runs that a claim still needs."""

    experiment: str
    full_size: bool = False
    controls: bool = False
    arm: str = field(default="", compare=False)

    def command(self, paper: Paper) -> str:
        """Only our own papers have targets in the Makefile."""
        if paper.import_path:
            start = f"fedreplay-replay {self.experiment} --paper {paper.import_path}"
            size, seeds, controls = "profile=paper", f"--seeds {DECIDING_SEEDS}", "--controls"
        else:
            start = f"make {self.experiment}"
            size, seeds, controls = "PROFILE=paper", f"SEEDS={DECIDING_SEEDS}", "CONTROLS=1"
        words = [start, size if self.full_size else "", seeds, controls if self.controls else ""]
        return " ".join(filter(None, words))


class MissingRunsError(Exception):
    def __init__(self, experiment: str, arm: str = "", full_size: bool = False) -> None:
        super().__init__(f"runs of {experiment} are missing")
        self.missing = Missing(experiment, full_size, arm=arm)


@dataclass(frozen=True)
class Study:
    """With `modified`, the runs were asked for as arms, but with further overrides."""

    results: Results
    paper: Paper
    experiment: str
    runs: pd.DataFrame
    modified: bool = False
    _found: dict[object, pd.DataFrame] = field(default_factory=dict, init=False, repr=False)
    _others: dict[str, "Study"] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def best(
        cls,
        results: Results,
        experiment: str,
        dataset: str | None = None,
        paper: Paper | str | None = None,
    ) -> "Study":
        """The most telling set of runs: the paper's data, then enough seeds, then full size. A
        user's `paper` must be given, itself or by its import path."""
        home = load_paper(paper) if isinstance(paper, str) else paper
        home = home or paper_with(experiment, our_papers())
        if home is None:
            raise FedreplayError(
                f"none of our papers has an experiment {experiment}; for your own, give paper="
            )
        experiment = home.experiment(experiment).name
        runs = results.runs
        runs = runs[
            (runs["experiment"] == experiment)
            & (runs["arm"] != "")
            & (runs["status"] == "FINISHED")
        ]
        if dataset and len(runs):
            runs = runs[runs["dataset"] == dataset]
        if runs.empty:
            return cls(results, home, experiment, runs)
        scale = runs["profile"].where(runs["scaled_down"] == "true", "full")

        def rank(rows: pd.DataFrame) -> tuple[bool, ...]:
            study, size = cls(results, home, experiment, rows), scale[rows.index[0]]
            enough = rows["seed"].nunique() >= DECIDING_SEEDS
            sound = not study.first("flaw")
            return (not study.is_stand_in, sound, enough, size == "full", size != "quick")

        # Each folder of images is a dataset of its own.
        folder = runs["fingerprint"].where(runs["dataset"] == "image_folder", "")
        sets = runs.groupby(["dataset", "dataset_note", "flaw", folder, scale])
        return cls(results, home, experiment, max((rows for _, rows in sets), key=rank))

    @property
    def declared(self) -> Experiment:
        return self.paper.experiment(self.experiment)

    @property
    def papers_data(self) -> str:
        return self.paper.dataset_of(self.experiment)

    @property
    def is_stand_in(self) -> bool:
        return self.first("dataset") not in ("", self.papers_data)

    @property
    def is_scaled_down(self) -> bool:
        return self.first("scaled_down") == "true"

    @property
    def has_papers_profile(self) -> bool:
        return self.first("profile") == "paper"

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
        """Another experiment of the same paper: on the same data, if the paper has both on one."""
        if experiment == self.experiment:
            return self
        dataset = self.paper.dataset_of(experiment)
        if dataset == self.papers_data:
            dataset = self.first("dataset")
        if experiment not in self._others:
            self._others[experiment] = Study.best(self.results, experiment, dataset, self.paper)
        return self._others[experiment]

    @property
    def unmeasurable(self) -> tuple[type[Exception], ...]:
        """What a measure may raise: overrides can switch off the very metric that it reads."""
        return (MissingRunsError, LookupError, ValueError) if self.modified else (MissingRunsError,)

    def first(self, column: str) -> str:
        return str(self.runs[column].iloc[0]) if len(self.runs) and column in self.runs else ""

    def rows(self, arm: str, **point: Value) -> pd.DataFrame:
        """One run a seed, all of one setting: the newest, if releases have differed."""
        key = (arm, *point.items())
        if key not in self._found:
            self._found[key] = self._find(arm, point)
        note(self.experiment, arm, self._found[key]["run"])
        return self._found[key]

    def _find(self, arm: str, point: Mapping[str, Value]) -> pd.DataFrame:
        rows = self.runs.iloc[self._at(arm, point)]
        if rows.empty:
            raise self._missing(arm)
        newest = rows["setting"].iloc[pd.to_numeric(rows["asked_at"]).argmax()]
        return rows[rows["setting"] == newest]

    def _missing(self, arm: str) -> MissingRunsError:
        left_out = self.has(arm) and self.is_scaled_down  # of a smaller grid
        return MissingRunsError(self.experiment, arm, full_size=left_out or self.has_papers_profile)

    def _at(self, arm: str, point: Mapping[str, Value]) -> list[int]:
        """The places of the arm's runs that have these values."""
        places = self._places.get(arm, [])
        for axis, value in point.items():
            values, wanted = self._along(axis), _value(value)
            places = [place for place in places if values[place] == wanted]
        return places

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        return {arm: list(places) for arm, places in self.runs.groupby("arm").indices.items()}

    @cached_property
    def _values(self) -> dict[str, list[Value]]:
        columns = self.runs.reindex(columns=list(self.paper.axes), fill_value="")
        return {axis: list(map(_value, columns[axis])) for axis in columns}

    def _along(self, axis: str) -> list[Value]:
        """Each run's value, which is empty where the run does not use that setting."""
        if axis not in self.paper.axes:
            raise FedreplayError(f"paper {self.paper.name} does not have {axis} among its axes")
        return self._values[axis]

    def has(self, arm: str, **point: Value) -> bool:
        return bool(self._at(arm, point))

    def axis(self, arm: str, name: str, **fixed: Value) -> list[Any]:
        """The values at which the arm was run: numbers in rising order, then names."""
        if not (places := self._at(arm, fixed)):
            raise self._missing(arm)
        values = {self._along(name)[place] for place in places} - {""}
        return sorted(values, key=lambda value: (isinstance(value, str), value))

    def points(self, arm: str, **fixed: Value) -> Iterator[dict[str, Any]]:
        free = (name for name in self.paper.axes if name not in fixed)
        axes = {name: values for name in free if (values := self.axis(arm, name, **fixed))}
        return (
            dict(zip(axes, values, strict=True)) | fixed
            for values in itertools.product(*axes.values())
        )

    def curves(self, arm: str, **point: Value) -> Curves:
        return self.results.curves_of(self.rows(arm, **point))

    def by_seed(
        self, arm: str, value: Callable[[pd.DataFrame], float], **fixed: Value
    ) -> pd.Series:
        """`value` of each seed's curve, averaged over the axes of the grid that are not fixed."""
        each = [
            pd.Series({seed: value(curve) for seed, curve in self.curves(arm, **point).items()})
            for point in self.points(arm, **fixed)
        ]
        return (sum(each) / len(each)).dropna()  # type: ignore[union-attr]

    def metric(self, arm: str, name: str, **point: Value) -> pd.DataFrame:
        return by_round(self.curves(arm, **point), name)

    def confusions(self, arm: str, model: str) -> dict[int, pd.DataFrame]:
        """Each seed's test counts, with a row for each true class."""
        rows = self.rows(arm)
        return {
            int(seed): matrix(self.results.counts(run, model))
            for seed, run in zip(rows["seed"], rows["run"], strict=True)
        }


def _value(value: Value) -> Value:
    """One spelling, whether it comes from a claim or from the runs' text."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if (number := as_number(text)) is None:
        return text
    return int(number) if number.is_integer() else number


def matrix(counts: pd.DataFrame) -> pd.DataFrame:
    pairs = list(zip(counts["true"].tolist(), counts["predicted"].tolist(), strict=True))
    cells = dict(zip(pairs, counts["count"].tolist(), strict=True))
    classes = [true for true, predicted in pairs if true == predicted]
    return pd.DataFrame(
        [[cells.get((true, predicted), 0) for predicted in classes] for true in classes],
        pd.Index(classes, name="true"),
        pd.Index(classes, name="predicted"),
    )
