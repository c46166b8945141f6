"""The round at which a run reaches a target, as McMahan et al. count it."""

import math

import pandas as pd

from fedreplay.analysis.metrics import metric_named


def rounds_to_reach(curve: pd.DataFrame, metric: str, target: float) -> float:
    """Where the best value so far crosses the target, between two evaluated rounds, or infinity.

    The target is in the units that are logged: an accuracy is from 0 to 1.
    """
    lead = (metric_named(metric).direction * (curve[metric].dropna() - target)).cummax()
    short, past = lead[lead < 0], lead[lead >= 0]
    if past.empty:
        return math.inf
    if short.empty:
        return float(past.index[0])
    share = short.iloc[-1] / (short.iloc[-1] - past.iloc[0])
    return float(short.index[-1] + share * (past.index[0] - short.index[-1]))
