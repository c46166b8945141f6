"""Numbers from runs' curves. Accuracies are in percent."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

PERCENT = (0.0, 100.0)  # what an accuracy can be
Curves = dict[int, pd.DataFrame]  # each seed's metrics by round


def by_round(curves: Curves, metric: str) -> pd.DataFrame:
    """One metric, with a row for each round and a column for each seed."""
    columns = {seed: curve[metric] for seed, curve in curves.items() if metric in curve}
    return pd.DataFrame(columns).dropna(how="all")


def final_accuracy(curve: pd.DataFrame) -> float:
    return 100 * float(curve["test_accuracy"].dropna().iloc[-1])


def best_accuracy(curve: pd.DataFrame) -> float:
    """On the test set, of the model that was best on validation data."""
    return 100 * float(curve.loc[curve["val_accuracy"].idxmax(), "test_accuracy"])


def rounds_to(curve: pd.DataFrame, percent: float) -> float:
    """The first evaluated round above this accuracy, or infinity."""
    above = curve.index[100 * curve["test_accuracy"] > percent]
    return float(above[0]) if len(above) else math.inf


def running_total(curve: pd.DataFrame, metric: str) -> pd.Series:
    """A logged value is the mean of the rounds since the one before."""
    rounds, sums = _sums(curve, metric)
    return pd.Series(sums.cumsum(), index=rounds)


def total(curve: pd.DataFrame, metric: str) -> float:
    return float(_sums(curve, metric)[1].sum())


def per_round(curve: pd.DataFrame, metric: str) -> float:
    rounds, sums = _sums(curve, metric)
    return float(sums.sum() / rounds[-1])


def _sums(curve: pd.DataFrame, metric: str) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The rounds that logged it, and for each its sum over the rounds since the one before."""
    values = curve[metric].to_numpy(float)
    logged = ~np.isnan(values)
    rounds = curve.index.to_numpy()[logged]
    return rounds, values[logged] * np.diff(rounds, prepend=0)
