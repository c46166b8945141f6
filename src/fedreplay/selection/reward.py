"""Rjoub et al.'s reward for assigning a task to a device."""

from dataclasses import dataclass

import numpy as np

from fedreplay.fleet.hardware import Array
from fedreplay.ranges import within


@dataclass
class RewardSettings:
    time_weight: float = within(0.5, 0)
    cost_weight: float = within(0.5, 0)


def reward(delivered: Array, time: Array, cost: Array, weights: RewardSettings) -> Array:
    """`delivered` is trust, or 0 if late; `time` and `cost` are shares of deadline and maximum."""
    penalty: Array = weights.time_weight * np.minimum(time, 1) + weights.cost_weight * np.minimum(
        cost, 1
    )
    return delivered - penalty
