"""Claims as data, and the rule that gives each its verdict."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fedreplay.analysis.sources import Sources, noting_sources
from fedreplay.analysis.statistics import Estimate, estimate, holm, projected
from fedreplay.analysis.study import DECIDING_SEEDS, Missing, MissingRunsError, Study
from fedreplay.analysis.tables import shown
from fedreplay.errors import FedreplayError

REPRODUCED, NOT_REPRODUCED, UNDECIDED = "reproduced", "not reproduced", "undecided"
VERDICTS = (REPRODUCED, NOT_REPRODUCED, UNDECIDED)
NOT_JUDGED = "not judged"
SIGNIFICANCE = 0.05
FLAT = 10  # percent of growth
ROUND_NUMBERS = (*range(6, 10), 10, 12, 15, 20, 25, 30, 40, 50, 70, 100, 150, 200, 300, 500, 1000)
COLUMNS = (
    *("paper", "experiment", "claim", "reported", "measured", "ci_low", "ci_high"),
    *("seeds", "profile", "verdict", "note"),
)
Measure = Callable[[Study], pd.Series]  # a value for each seed
Verdict = tuple[str, str]  # and its reason


@dataclass(frozen=True)
class Band:
    """For a number: our interval lies inside the band, wholly outside it, or neither."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise FedreplayError(f"a band goes from low to high, not {self.low} to {self.high}")

    def judge(self, ours: Estimate, p: float) -> Verdict:
        band = f"the band {self.low:.4g} to {self.high:.4g}"
        if self.low <= ours.low and ours.high <= self.high:
            return REPRODUCED, f"inside {band}"
        if ours.high < self.low or ours.low > self.high:
            return NOT_REPRODUCED, f"{'below' if ours.high < self.low else 'above'} {band}"
        return UNDECIDED, f"the interval crosses an end of {band}"


def near(low: float, high: float | None = None, margin: float = 1.0) -> Band:
    return Band(low - margin, (low if high is None else high) + margin)


@dataclass(frozen=True)
class Order:
    """For a gap that the paper has as positive."""

    papers_gap: float | None = None  # in the measure's units; in percent where scales differ

    def judge(self, ours: Estimate, p: float) -> Verdict:
        test = f"Holm p = {p:.2g}"
        if ours.low == ours.high and p == 1:
            return NOT_REPRODUCED, "identical results"
        if p < SIGNIFICANCE and ours.mean < 0:
            return NOT_REPRODUCED, f"reversed, {test}"
        if self.papers_gap and ours.high < self.papers_gap / 2:
            why = f"under half the paper's gap of {self.papers_gap:.3g}"
            return NOT_REPRODUCED, f"significant, but {why}" if p < SIGNIFICANCE else why
        if p < SIGNIFICANCE:
            return REPRODUCED, f"significant, {test}"
        return UNDECIDED, f"not significant, {test}"


@dataclass(frozen=True)
class NoGrowth:
    """For a time that the paper has as flat. The measure is its growth in percent."""

    def judge(self, ours: Estimate, p: float) -> Verdict:
        if ours.high < FLAT:
            return REPRODUCED, f"its growth is under {FLAT}%"
        if p < SIGNIFICANCE and ours.mean > 0:
            return NOT_REPRODUCED, f"it grows, Holm p = {p:.2g}"
        return UNDECIDED, f"no growth found (Holm p = {p:.2g}), but it may be {FLAT}% or more"


@dataclass(frozen=True)
class Unjudged:
    """For a number that is only shown beside the paper's. It counts as no claim."""

    why: str


@dataclass(frozen=True)
class Claim:
    text: str
    reported: str | float
    measure: Measure
    rule: Band | Order | NoGrowth | Unjudged
    rests_on: str | Sequence[str] = ()  # our assumptions
    headline: bool = False
    controls: bool = False  # whether it uses the runs of controls
    optional: bool = False  # it counts as a claim only once it has runs

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Band | Order | NoGrowth | Unjudged):
            raise FedreplayError(
                f"claim {self.text!r} needs a rule, such as near(95) or Order(), not {self.rule!r}"
            )

    @property
    def assumptions(self) -> Sequence[str]:
        return [self.rests_on] if isinstance(self.rests_on, str) else self.rests_on

    @property
    def is_gap(self) -> bool:
        return isinstance(self.rule, Order | NoGrowth)


def minus(first: Measure, second: Measure) -> Measure:
    """Paired by seed."""
    return lambda study: _paired(operator.sub, first(study), second(study))


def relative(first: Measure, second: Measure) -> Measure:
    """By how many percent the first exceeds the second, paired by seed."""
    return lambda study: _paired(percent_above, first(study), second(study))


def _paired(
    gap: Callable[[pd.Series, pd.Series], pd.Series], first: pd.Series, second: pd.Series
) -> pd.Series:
    """A seed that never reached a target must not drop out, as one without a run does."""
    gaps, is_infinite = gap(first, second), abs(first) + abs(second) == math.inf
    return gaps.mask(is_infinite & gaps.isna(), math.inf) if np.any(is_infinite) else gaps


def percent_above[Number: (float, pd.Series)](first: Number, second: Number) -> Number:
    """How far their ratio is from 1, which no scale changes."""
    return 100 * (first - second) / abs(second)


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    study: Study
    measured: Estimate
    verdict: str
    reason: str
    obstacle: str = ""  # what kept the rule from deciding, if the runs did
    missing: Missing | None = None  # the runs that would remove it
    sources: Sources = field(default_factory=dict)
    seeds_needed: float | None = None  # where the evidence is too weak; infinite beyond any count

    @property
    def ours(self) -> str:
        """What was judged, with its interval."""
        is_gap = self.claim.is_gap and math.isfinite(self.measured.mean)
        return f"gap {shown(self.measured)}" if is_gap else shown(self.measured)

    @property
    def is_waived(self) -> bool:
        return self.claim.optional and not self.measured.count

    @property
    def uses_scaled_down_runs(self) -> bool:
        """Of any experiment. A measure that asked for no runs goes by its study's."""
        studies = [self.study.other(experiment) for experiment, _ in self.sources] or [self.study]
        return any(study.is_scaled_down for study in studies)

    @property
    def note(self) -> str:
        """All that a row of claims.csv needs, to be read on its own."""
        rests_on = (f"we assume: {each.rstrip('.')}" for each in self.claim.assumptions)
        return "; ".join(filter(None, (self.reason, *rests_on, self.study.note)))


def judge(claims: Sequence[Claim], study: Study) -> list[Judgement]:
    """Tests of order are Holm-corrected together."""
    measured = [_measure(claim, study) for claim in claims]
    corrected = _corrected(measured, [each.measured for each in measured])
    judged = [_judge(each, p) for each, p in zip(measured, corrected, strict=True)]
    needed = _seeds_needed(judged)
    return [
        _with_seeds_needed(each, needed[index]) if index in needed else each
        for index, each in enumerate(judged)
    ]


def claims_table(judgements: Iterable[Judgement]) -> pd.DataFrame:
    """As in claims.csv."""
    rows = [
        (
            *(each.study.paper.name, each.study.experiment),
            *(each.claim.text, str(each.claim.reported)),
            *(each.measured.mean, each.measured.low, each.measured.high, each.measured.count),
            *(each.study.first("profile"), each.verdict, each.note),
        )
        for each in judgements
        if each.verdict != NOT_JUDGED
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _corrected(judged: Sequence[Judgement], estimates: Sequence[Estimate]) -> list[float]:
    """A test whose runs are still missing counts, so that fewer runs make no verdict easier."""
    tests = np.array([ours.p if ours.count else 1.0 for ours in estimates])
    counted = [each.claim.is_gap and not each.is_waived for each in judged]
    return list(holm(np.where(counted, tests, math.nan)))


def _measure(claim: Claim, study: Study) -> Judgement:
    """It has no verdict yet."""
    values, missing = pd.Series(dtype=float), None
    with noting_sources() as sources:
        try:
            values = claim.measure(study)
        except MissingRunsError as error:
            missing = replace(error.missing, controls=claim.controls)
        except study.unmeasurable:
            pass
    if not isinstance(values, pd.Series):
        raise FedreplayError(
            f"the measure of claim {claim.text!r} must give a pandas Series with a value for each "
            f"seed, as study.by_seed does, not a {type(values).__name__}"
        )
    with np.errstate(invalid="ignore"):  # the spread of infinite values
        ours = estimate(values.dropna())
    return Judgement(claim, study, ours, UNDECIDED, "", missing=missing, sources=sources)


def _judge(measured: Judgement, p: float) -> Judgement:
    claim, study, ours = measured.claim, measured.study, measured.measured

    def undecided(obstacle: str, detail: str = "", missing: Missing | None = None) -> Judgement:
        reason = f"{obstacle}: {detail}" if detail else obstacle
        return replace(measured, reason=reason, obstacle=obstacle, missing=missing)

    if isinstance(claim.rule, Unjudged):
        return replace(measured, verdict=NOT_JUDGED, reason=claim.rule.why, missing=None)
    if measured.is_waived:
        return replace(measured, verdict=NOT_JUDGED, reason="it has no runs", missing=None)
    if missing := measured.missing:
        return undecided("runs are missing", missing.command(study.paper), missing)
    if study.modified:
        return undecided("the settings were modified")
    if study.first("flaw"):
        return undecided("an earlier release may have got these runs wrong")
    more_runs = Missing(study.experiment, study.has_papers_profile, claim.controls)
    if study.is_stand_in:
        return undecided(f"{study.first('dataset')} is not the paper's data", missing=more_runs)
    if ours.count < DECIDING_SEEDS:
        return undecided(f"there are fewer than {DECIDING_SEEDS} seeds", missing=more_runs)
    if not math.isfinite(ours.mean):
        return undecided("a seed's value is infinite")
    verdict, reason = claim.rule.judge(ours, p)
    if verdict == NOT_REPRODUCED and measured.uses_scaled_down_runs:
        refuted = undecided("scaled-down runs refute nothing", reason)
        return _with_seeds_needed(refuted, ours.count)
    return replace(measured, verdict=verdict, reason=reason)


def _seeds_needed(judged: Sequence[Judgement]) -> dict[int, float]:
    """By the place of each claim whose evidence is too weak: the round number of seeds that would
    decide it, if all claims kept their means and spreads."""
    weak = (i for i, each in enumerate(judged) if each.verdict == UNDECIDED and not each.obstacle)
    needed = dict.fromkeys(weak, math.inf)
    for seeds in ROUND_NUMBERS:
        if not (still_open := [index for index, count in needed.items() if count == math.inf]):
            break
        estimates = [projected(each.measured, seeds) for each in judged]
        corrected = _corrected(judged, estimates)
        for index in still_open:
            rule = judged[index].claim.rule
            assert not isinstance(rule, Unjudged)
            verdict, _ = rule.judge(estimates[index], corrected[index])
            if verdict != UNDECIDED and seeds > judged[index].measured.count:
                needed[index] = seeds
    return needed


def _with_seeds_needed(judged: Judgement, seeds: float) -> Judgement:
    count = f"about {seeds}" if math.isfinite(seeds) else f"over {ROUND_NUMBERS[-1]}"
    size = " at full size" if judged.uses_scaled_down_runs else ""
    reason = f"{judged.reason}; {count} seeds{size} would decide it"
    return replace(judged, reason=reason, seeds_needed=seeds)
