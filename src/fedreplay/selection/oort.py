"""Lai, Zhu, Madhyastha and Chowdhury (OSDI 2021), "Oort: Efficient Federated Learning via Guided
Participant Selection"."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedreplay.fleet.hardware import Array
from fedreplay.ranges import within
from fedreplay.selection.protocol import RoundOutcome, RoundView, draw

STALLED, JUMPED = 0.1, 5.0  # changes of utility that move the pacer, relative to the one before


@dataclass
class OortSettings:
    explore: float = within(0.9, 0, 1)
    explore_decay: float = within(0.95, 0, 1)
    explore_min: float = within(0.2, 0, 1)
    clip_percentile: float = within(95.0, 1, 100)
    cutoff: float = within(0.7, 0, 1)
    penalty: float = within(2.0, 0)
    duration_percentile: float = within(30.0, 1, 100)
    pacer_rounds: int = within(20, 1)
    pacer_step: float = within(5.0, 0, 100)


def statistical_utility(samples: Array, squared_losses: Array) -> Array:
    return samples * np.sqrt(squared_losses)


def system_utility(durations: Array, preferred: float, penalty: float) -> Array:
    return np.minimum(preferred / durations, 1) ** penalty


def exploitation_scores(
    utility: Array, last_round: Array, round: int, clip_percentile: float
) -> Array:
    """Utility, clipped and scaled to [0, 1], plus a bonus for not having been picked lately."""
    clipped = np.minimum(utility, np.percentile(utility, clip_percentile))
    scaled = (clipped - clipped.min()) / max(np.ptp(clipped), 1e-12)
    return scaled + np.sqrt(0.1 * np.log(round) / last_round)  # type: ignore[no-any-return]


class Oort:
    def __init__(self, oort: OortSettings) -> None:
        self.settings = oort
        self.percentile = oort.duration_percentile
        self.gains: list[
            float
        ] = []  # the mean utility of each round since the pacer's last but one
        self.samples = self.utility = self.durations = self.last_round = np.zeros(0)

    def select(self, view: RoundView, k: int, rng: np.random.Generator) -> Array:
        s = self.settings
        if not len(self.samples):
            self.samples, self.durations = view.samples.copy(), view.seconds.copy()
            self.utility, self.last_round = np.zeros((2, len(view.samples)))
        explored = view.available[self.last_round[view.available] > 0]
        new = view.available[self.last_round[view.available] == 0]
        self.durations[new] = view.seconds[new]
        preferred = float(np.percentile(self.durations, self.percentile))
        speed = system_utility(self.durations, preferred, s.penalty)
        explore = max(s.explore * s.explore_decay ** (view.round - 1), s.explore_min)
        known = min(len(explored), max(int(round((1 - explore) * k, 9)), k - len(new)))
        exploited = explored[:0]
        if known:
            history = (self.utility[explored], self.last_round[explored], view.round)
            scores = exploitation_scores(*history, s.clip_percentile) * speed[explored]
            close = scores >= s.cutoff * np.sort(scores)[-known]
            exploited = draw(explored[close], scores[close], known, rng)
        return np.r_[exploited, draw(new, (self.samples * speed)[new], k - known, rng)]  # type: ignore[no-any-return]

    def observe(self, outcome: RoundOutcome) -> None:
        finished = outcome.finished
        self.last_round[outcome.picked] = outcome.round
        self.utility[outcome.picked] = 0
        self.utility[finished] = statistical_utility(self.samples[finished], outcome.squared_losses)
        self.durations[finished] = outcome.durations
        self.gains.append(float(self.utility[finished].sum() / max(len(finished), 1)))
        self._pace()

    def _pace(self) -> None:
        window, step = self.settings.pacer_rounds, self.settings.pacer_step
        if len(self.gains) < 2 * window:
            return
        before, now = sum(self.gains[:window]), sum(self.gains[window:])
        if abs(now - before) <= STALLED * before:
            self.percentile = min(self.percentile + step, 100)
        elif abs(now - before) >= JUMPED * before:
            self.percentile = max(self.percentile - step, step)
        del self.gains[:window]

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "settings"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
