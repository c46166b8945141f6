"""What exp1 to exp4 share: the paper's Table 1, a column at a time."""

from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from fedreplay.analysis.claims import (
    Band,
    Claim,
    Order,
    Unjudged,
    minus,
    near,
    percent_above,
    relative,
)
from fedreplay.analysis.measures import best_accuracy, final_accuracy, rounds_to, total
from fedreplay.analysis.statistics import estimate
from fedreplay.analysis.study import MissingRunsError, Study
from fedreplay.analysis.tables import NOTHING, number, shown

ASSUMED = (
    "What the paper leaves out of its training is as in the authors' code: momentum 0.5, the "
    "network's pooling and dropout, and the scaling of the pixels."
)
ONE_MACHINE = "All agents share one machine."
TIMES = Unjudged("times depend on the machine, so we compare them only with each other")


@dataclass(frozen=True)
class Column:
    """A column of Table 1. Its methods measure the same on our runs, within the paper's epochs."""

    title: str
    experiment: str
    arm: str
    epochs: int
    reported_accuracy: float
    reported_minutes: float
    reported_mean: float
    reported_variance: float

    def accuracy(self, study: Study) -> pd.Series:
        return self._runs(study).by_seed(self.arm, lambda c: best_accuracy(c.loc[: self.epochs]))

    def last(self, study: Study) -> pd.Series:
        return self._runs(study).by_seed(self.arm, lambda c: final_accuracy(c.loc[: self.epochs]))

    def minutes(self, study: Study) -> pd.Series:
        return self._runs(study).by_seed(
            self.arm, lambda c: total(c.loc[: self.epochs], "round_seconds") / 60
        )

    def epochs_to_90(self, study: Study) -> pd.Series:
        """A run that never gets there counts as one more than it ran."""
        return self._runs(study).by_seed(self.arm, lambda c: min(rounds_to(c, 90), c.index[-1] + 1))

    def variance(self, study: Study) -> pd.Series:
        """Each seed's part of it: their mean is the sample variance, and they pair by seed."""
        last = self.last(study)
        return (last - last.mean()) ** 2 * len(last) / (len(last) - 1)

    def _runs(self, study: Study) -> Study:
        return study.other(self.experiment)

    def claims(self, prefix: str = "") -> list[Claim]:
        """One for each number. A variance or a time is judged against centralized training's."""
        within = f"{self.epochs} {'epochs' if self is CENTRALIZED else 'rounds'}"
        accuracy, mean = self.reported_accuracy, self.reported_mean
        return [
            Claim(
                f"{prefix}accuracy within {within}, %",
                f"{accuracy:g}",
                self.accuracy,
                near(accuracy),
                ASSUMED,
                headline=True,
            ),
            Claim(
                f"{prefix}mean accuracy after {within}, %",
                f"{mean:.2f}",
                self.last,
                near(mean),
                ASSUMED,
            ),
            *([] if self is CENTRALIZED else self._against_centralized(prefix)),
            Claim(
                f"{prefix}minutes for {within}",
                f"{self.reported_minutes:g}",
                self.minutes,
                TIMES,
                headline=True,
            ),
        ]

    def _against_centralized(self, prefix: str) -> list[Claim]:
        is_faster = self.reported_minutes < CENTRALIZED.reported_minutes
        faster, slower = (self, CENTRALIZED) if is_faster else (CENTRALIZED, self)
        return [
            Claim(
                f"{prefix}accuracy has less variance over seeds than in centralized training",
                f"{self.reported_variance} against {CENTRALIZED.reported_variance}",
                minus(CENTRALIZED.variance, self.variance),
                Order(),
            ),
            Claim(
                f"{prefix}takes {'fewer' if is_faster else 'more'} minutes "
                "than centralized training, %",
                f"{self.reported_minutes:g} against {CENTRALIZED.reported_minutes:g}",
                relative(slower.minutes, faster.minutes),
                Order(percent_above(slower.reported_minutes, faster.reported_minutes)),
                ONE_MACHINE,
            ),
        ]

    def passes_90(self) -> Claim:
        band = Band(0.75 * self.epochs, 1.25 * self.epochs)
        text, reported = "epochs to pass 90%", f"{self.epochs}"
        return Claim(text, reported, self.epochs_to_90, band, ASSUMED, headline=True)


CENTRALIZED = Column("exp1", "exp1", "paper", 20, 95, 5, 94.69, 1.17)
FEDERATED = Column("exp2", "exp2", "paper", 5, 96.5, 3, 95.10, 0.52)
LOCAL_EPOCHS = {
    1: Column("exp3.1", "exp3", "local_epochs_1", 4, 93.56, 1, 94.68, 1.16),
    2: Column("exp3.2", "exp3", "local_epochs_2", 4, 93.58, 3, 94.93, 0.83),
    5: Column("exp3.3", "exp3", "local_epochs_5", 4, 96.49, 7, 94.95, 0.78),
}
LATE = Column("exp4", "exp4", "paper", 4, 97.1, 10, 95.05, 0.58)


def table_1(study: Study) -> pd.DataFrame:
    """The paper's Table 1, with our row under each of its own. exp3.1, exp3.2 and exp3.3 have one,
    two and five local epochs. Accuracy is the best model's; mean and variance are of the last
    model's accuracy, over seeds."""
    kinds = ("accuracy, %", "minutes", "mean, %", "variance")
    table = {
        "": [
            "epochs",
            "seeds",
            *(f"{kind} ({who})" for kind in kinds for who in ("paper", study.ours)),
        ]
    }
    for c in (CENTRALIZED, FEDERATED, *LOCAL_EPOCHS.values(), LATE):
        ours, seeds = [NOTHING] * 4, 0
        with suppress(MissingRunsError):
            ours = [shown(estimate(measure(study))) for measure in (c.accuracy, c.minutes, c.last)]
            ours, seeds = [*ours, number(c.last(study).var())], len(c.last(study))
        theirs = (c.reported_accuracy, c.reported_minutes, c.reported_mean, c.reported_variance)
        cells = (
            cell for paper, own in zip(theirs, ours, strict=True) for cell in (f"{paper:g}", own)
        )
        table[c.title] = [str(c.epochs), str(seeds), *cells]
    return pd.DataFrame(table)
