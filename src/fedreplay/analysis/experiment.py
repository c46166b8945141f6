"""What a runner in `experiments/` declares, and its table beside the paper."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import pandas as pd
from matplotlib.figure import Figure

from fedreplay.analysis.claims import Claim, judge
from fedreplay.analysis.plots import footnote
from fedreplay.analysis.study import Study, runner
from fedreplay.analysis.tables import with_interval

NAMES = tuple(f"exp{number}" for number in range(1, 10))
Made = TypeVar("Made")


@dataclass(frozen=True)
class Paper:
    name: str
    title: str
    dataset: str
    oddities: Sequence[str]  # what does not add up in it
    tables: Mapping[str, Callable[[Study], pd.DataFrame]] = field(default_factory=dict)
    figures: Mapping[str, Callable[[], Figure]] = field(default_factory=dict)  # that need no runs


@dataclass(frozen=True)
class Experiment:
    """A table's or figure's function has its caption as its docstring."""

    name: str
    paper: Paper
    title: str
    claims: Sequence[Claim]
    figures: Mapping[str, Callable[[Study], Figure]]
    tables: Mapping[str, Callable[[Study], pd.DataFrame]] = field(default_factory=dict)
    controls: Mapping[str, Callable[[Study], pd.DataFrame]] = field(default_factory=dict)  # tables
    remark: Callable[[Study], str] = lambda _: ""  # one line under its table

    def verdicts(self, study: Study) -> pd.DataFrame:
        return judge(self.claims, study, self.paper.name)

    def draw(self, study: Study) -> Iterator[tuple[str, str, Figure]]:
        for name, caption, figure in possible(self.figures, study):
            yield name, caption, footnote(figure, study.note)

    def headlines(self, study: Study, reference: pd.DataFrame) -> pd.DataFrame:
        """Its main numbers: the paper's, this study's, and those of the reference claims."""
        ours = self.verdicts(study)[[claim.headline for claim in self.claims]]
        theirs = (
            reference[reference["experiment"] == self.name]
            .set_index("claim")
            .reindex(ours["claim"])
        )
        on = f", on {study.papers_data}" if study.is_stand_in else ""
        columns = {
            "": ours["claim"].tolist(),
            f"paper{on}": ours["reported"].tolist(),
            study.ours if study.is_stand_in else "this run": measured(ours),
            f"our reference{on}": measured(theirs),
            "its verdict": theirs["verdict"].fillna("").tolist(),
        }
        return pd.DataFrame(columns)


def measured(claims: pd.DataFrame) -> list[str]:
    return [
        with_interval(*row) for row in claims[["measured", "ci_low", "ci_high"]].to_numpy(float)
    ]


def possible(
    makers: Mapping[str, Callable[[Study], Made]], study: Study
) -> Iterator[tuple[str, str, Made]]:
    """The name, caption and product of each maker that has the runs it needs."""
    for name, make in makers.items():
        with suppress(*study.unmeasurable):
            yield name, " ".join((make.__doc__ or "").split()), make(study)


def experiment(name: str) -> Experiment:
    return runner(name)  # type: ignore[no-any-return]
