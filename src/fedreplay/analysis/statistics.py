"""Estimates and tests over seeds. No function here reads or writes anything."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

CONFIDENCE = 0.95
EQUAL_VARIANCES_BELOW = 4


@dataclass(frozen=True)
class Estimate:
    """A mean, its 95% t interval, and its two-sided p against zero. Both need two values."""

    mean: float
    low: float
    high: float
    p: float
    count: int


def estimate(values: ArrayLike) -> Estimate:
    """Of differences paired by seed, this is the paired t-test."""
    sample = np.asarray(values, float)
    count = len(sample)
    mean = float(sample.mean()) if count else math.nan
    if count < 2:
        return Estimate(mean, math.nan, math.nan, math.nan, count)
    error = float(sample.std(ddof=1)) / math.sqrt(count)
    if error < 1e-12:  # the test's limit: identical results mean no gap, and a constant gap is sure
        return Estimate(mean, mean, mean, float(abs(mean) < 1e-12), count)
    return _t_estimate(mean, error, count)


def projected(known: Estimate, count: int) -> Estimate:
    """What so many values would give, with the same mean and deviation. It never loses values."""
    if count <= known.count or not known.low < known.high:
        return known
    error = (known.high - known.mean) / float(_critical_t(known.count))
    return _t_estimate(known.mean, error * math.sqrt(known.count / count), count)


def _t_estimate(mean: float, error: float, count: int) -> Estimate:
    half = float(_critical_t(count)) * error
    return Estimate(mean, mean - half, mean + half, two_sided_p(mean / error, count - 1), count)


def _critical_t(count: ArrayLike) -> Any:
    return special.stdtrit(np.subtract(count, 1), (1 + CONFIDENCE) / 2)


def intervals(samples: pd.DataFrame) -> pd.DataFrame:
    """The `mean`, `low` and `high` of `estimate` for each row, in one pass."""
    values = samples.to_numpy(float)
    count = np.count_nonzero(~np.isnan(values), axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):  # a row may have one value, or none
        mean = np.nansum(values, axis=1) / count
        variance = np.nansum((values - mean[:, None]) ** 2, axis=1) / (count - 1)
        half = _critical_t(count) * np.sqrt(variance / count)
    return pd.DataFrame({"mean": mean, "low": mean - half, "high": mean + half}, samples.index)


def two_sided_p(t: float, degrees_of_freedom: float) -> float:
    return float(2 * special.stdtr(degrees_of_freedom, -abs(t)))


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Holm's adjusted p-values. A test that could not be made stays NaN, and is not counted."""
    p = np.asarray(p_values, float)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


@dataclass(frozen=True)
class PooledTest:
    variances: tuple[float, float]
    ratio: float
    welch: bool
    t: float
    p: float


def variance_ratio_then_t(first: ArrayLike, second: ArrayLike) -> PooledTest:
    """Rincon et al.'s procedure: Student's test for variances within 4 to 1, else Welch's."""
    samples = np.asarray(first, float), np.asarray(second, float)
    sizes = np.array([len(each) for each in samples])
    variances = np.array([each.var(ddof=1) for each in samples])
    ratio = float(variances.max() / variances.min()) if variances.min() else math.inf
    welch = ratio >= EQUAL_VARIANCES_BELOW
    # Of the two means. scipy.stats has both tests, but takes a second to import.
    squared_errors = (variances if welch else np.average(variances, weights=sizes - 1)) / sizes
    freedom = sizes.sum() - 2
    if welch:
        freedom = squared_errors.sum() ** 2 / (squared_errors**2 / (sizes - 1)).sum()
    t = float((samples[0].mean() - samples[1].mean()) / np.sqrt(squared_errors.sum()))
    return PooledTest(tuple(variances.tolist()), ratio, welch, t, two_sided_p(t, freedom))


def precision_recall(hits: float, false_alarms: float, misses: float) -> tuple[float, float]:
    return (hits / (hits + false_alarms), hits / (hits + misses)) if hits else (0.0, 0.0)


def f1_score(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
