"""Lai, Zhu, Madhyastha and Chowdhury (OSDI 2021), "Oort: Efficient Federated Learning via Guided
Participant Selection". Where the paper and its authors' code differ, this follows the code."""

from dataclasses import dataclass

import numpy as np

from fedreplay.fleet.hardware import Array
from fedreplay.ranges import within
from fedreplay.selection.protocol import RoundOutcome, RoundView, draw, top

STALLED, JUMPED = 0.1, 5.0  # changes of utility that move the pacer, relative to the one before


@dataclass
class OortSettings:
    explore: float = within(0.9, 0, 1)
    explore_decay: float = within(0.95, 0, 1)
    explore_min: float = within(0.2, 0, 1)
    explore_window: float = within(5.0, 1)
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


def ranked(values: Array, percentile: float) -> float:
    """The value with this percentage of the values before it, without interpolation."""
    return float(np.sort(values)[min(int(len(values) * percentile / 100), len(values) - 1)])


def scaled_utility(utility: Array, clip_percentile: float) -> Array:
    """Clipped, and then measured from the least utility above 0, in units of the whole range."""
    positive = utility[utility > 0]
    if not len(positive):
        return utility
    clipped = np.clip(utility, positive.min(), ranked(positive, clip_percentile))
    return (clipped - positive.min()) / max(np.ptp(positive), 1e-4)  # type: ignore[no-any-return]


def staleness_bonus(last_round: Array, round: int) -> Array:
    return np.sqrt(0.1 * np.log(round) / last_round)  # type: ignore[no-any-return]


class Oort:
    def __init__(self, oort: OortSettings) -> None:
        self.settings = oort
        self.percentile = oort.duration_percentile
        # The exploited clients' mean utility in each of the pacer's last rounds, from round 0.
        self.gains = [0.0]
        self.exploited = np.zeros(0, np.intp)
        self.samples = self.utility = self.durations = self.last_round = np.zeros(0)

    def select(self, view: RoundView, k: int, rng: np.random.Generator) -> Array:
        s = self.settings
        if not len(self.samples):
            self.samples, self.durations = view.samples.copy(), view.seconds.copy()
            self.utility = view.samples.astype(float)  # until a client has reported a loss
            self.last_round = np.zeros(len(view.samples))
        new = view.available[self.last_round[view.available] == 0]
        self.durations[new] = view.seconds[new]
        speed = system_utility(self.durations, ranked(self.durations, self.percentile), s.penalty)
        explore = max(s.explore * s.explore_decay**view.round, s.explore_min)
        known = k if self.last_round.all() else int(round((1 - explore) * k, 9))
        self.exploited = self._exploit(view, speed, known, rng)
        picked = np.r_[self.exploited, self._explore(new, speed, k - len(self.exploited), rng)]
        others = rng.permutation(np.setdiff1d(view.available, picked, assume_unique=True))
        return np.r_[picked, others[: k - len(picked)]]  # type: ignore[no-any-return]

    def _exploit(self, view: RoundView, speed: Array, k: int, rng: np.random.Generator) -> Array:
        """Draw by score, among those that come close to the first that would be left out."""
        tried = self.last_round[view.available] > 0
        ids = view.available[tried]
        if not len(ids):
            return ids
        utility = scaled_utility(self.utility[view.available], self.settings.clip_percentile)
        scores = (utility[tried] + staleness_bonus(self.last_round[ids], view.round)) * speed[ids]
        close = scores >= self.settings.cutoff * np.sort(scores)[max(0, len(ids) - k - 1)]
        return draw(ids[close], scores[close], k, rng)

    def _explore(self, new: Array, speed: Array, k: int, rng: np.random.Generator) -> Array:
        """Draw by size and speed, among the best few times as many as are needed."""
        promise, shuffled = self.samples * speed, rng.permutation(new)  # so ties favour no id
        best = top(shuffled, promise[shuffled], int(self.settings.explore_window * k))
        return draw(best, promise[best], k, rng)

    def observe(self, outcome: RoundOutcome) -> None:
        finished = outcome.finished
        self.last_round[outcome.picked] = outcome.round
        self.utility[outcome.picked] = 0
        self.utility[finished] = statistical_utility(self.samples[finished], outcome.squared_losses)
        self.durations[finished] = outcome.durations
        gained = self.utility[np.intersect1d(self.exploited, finished)]
        self.gains.append(float(gained.sum() / max(len(gained), 1)))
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
