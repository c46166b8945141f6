"""Cho, Wang and Joshi (2020), "Client Selection in Federated Learning: Convergence Analysis and
Power-of-Choice Selection Strategies"."""

import math
from dataclasses import dataclass

import numpy as np

from fedreplay.fleet.hardware import Array
from fedreplay.ranges import within
from fedreplay.selection.protocol import RoundOutcome, RoundView, draw, top
from fedreplay.selection.simple import Unobservant


@dataclass
class PowerOfChoiceSettings:
    candidates_per_pick: float = within(2.0, 1)


class PowerOfChoice(Unobservant):
    """pow-d: draw d candidates by data size, ask each for its loss, and take the k highest."""

    def __init__(self, power_of_choice: PowerOfChoiceSettings) -> None:
        self.candidates_per_pick = power_of_choice.candidates_per_pick

    def select(self, view: RoundView, k: int, rng: np.random.Generator) -> Array:
        d = math.ceil(self.candidates_per_pick * k)
        candidates = rng.permutation(draw(view.available, view.samples[view.available], d, rng))
        return top(candidates, self.losses(view, candidates), k)

    def losses(self, view: RoundView, candidates: Array) -> Array:
        return view.losses(candidates)


class CheapPowerOfChoice(PowerOfChoice):
    """rpow-d: each client's last reported loss instead, and infinity before its first."""

    def __init__(self, power_of_choice: PowerOfChoiceSettings) -> None:
        super().__init__(power_of_choice)
        self.reported = np.zeros(0)

    def losses(self, view: RoundView, candidates: Array) -> Array:
        if not len(self.reported):
            self.reported = np.full(len(view.samples), np.inf)
        return self.reported[candidates]

    def observe(self, outcome: RoundOutcome) -> None:
        self.reported[outcome.finished] = outcome.losses
