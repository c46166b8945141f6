"""Rjoub et al.'s selection by deep Q-learning.

One network serves all devices: it values skipping and assigning a device from that device's own
state. It learns in practice episodes before the run, and only plays during it.
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedreplay.fleet.hardware import Array, FleetSettings
from fedreplay.randomness import generator, seeded_globals
from fedreplay.ranges import fraction, positive, within
from fedreplay.selection.protocol import Practice, RoundOutcome, RoundView, top

SKIP, ASSIGN = 0, 1
FEATURES = 8


@dataclass
class DqnSettings:
    hidden: int = within(64, 1)
    gamma: float = fraction(0.9)
    lr: float = positive(0.001)
    replay: int = within(50_000, 1)
    batch_size: int = within(256, 1)
    target_every: int = within(200, 1)
    final_epsilon: float = within(0.05, 0, 1)
    episodes: int = within(30, 0)
    episode_rounds: int = within(200, 2)
    episode_clients: int = within(100, 1)
    episode_picks: int = within(20, 1)


class Dqn:
    def __init__(self, dqn: DqnSettings, fleet: FleetSettings, seed: int) -> None:
        self.settings, self._seed = dqn, seed
        self._largest = np.array(
            [max(fleet.cores), max(fleet.ram_gb), 3 * fleet.bandwidth_mbit, fleet.disk_gb[1]]
        )
        with seeded_globals(generator(seed, "q network")):
            self.online = nn.Sequential(
                nn.Linear(FEATURES, dqn.hidden),
                nn.ReLU(),
                nn.Linear(dqn.hidden, dqn.hidden),
                nn.ReLU(),
                nn.Linear(dqn.hidden, 2),
            )
        self._learner: Learner | None = None

    def fit(self, practice: Practice) -> None:
        s = self.settings
        self._learner = Learner(self.online, s, generator(self._seed, "replay"))
        for _ in range(s.episodes):
            self._learner.begin_episode()
            practice(rounds=s.episode_rounds, clients=s.episode_clients, k=s.episode_picks)
        self._learner = None

    def select(self, view: RoundView, k: int, rng: np.random.Generator) -> Array:
        states = np.empty((len(view.samples), FEATURES), np.float32)
        states[:, 0], states[:, 1] = view.trust, view.battery
        states[:, 2], states[:, 3] = view.seconds / view.deadline, view.costs / view.max_cost
        states[:, 4:] = view.resources / self._largest
        np.minimum(states, 2, out=states)
        values = q_values(self.online, torch.from_numpy(states[view.available])).numpy()
        picked = top(view.available, values[:, ASSIGN] - values[:, SKIP], k)
        if self._learner:
            self._learner.see(states, view.available)
            kept = picked[rng.random(len(picked)) >= self._learner.epsilon]
            others = rng.permutation(np.setdiff1d(view.available, kept, assume_unique=True))
            picked = np.r_[kept, others[: len(picked) - len(kept)]]
        return picked

    def observe(self, outcome: RoundOutcome) -> None:
        if self._learner:
            self._learner.learn(outcome.picked, outcome.rewards)

    def metrics(self) -> dict[str, float]:
        learner = self._learner
        return {"dqn_loss": learner.loss, "dqn_epsilon": learner.epsilon} if learner else {}

    def state_dict(self) -> dict[str, Any]:
        return dict(self.online.state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.online.load_state_dict(state)


def q_values(network: nn.Module, states: Tensor) -> Tensor:
    with torch.no_grad():
        return network(states)  # type: ignore[no-any-return]


def td_targets(rewards: Tensor, next_values: Tensor, next_feasible: Tensor, gamma: float) -> Tensor:
    """A device that cannot be assigned next round can only be skipped."""
    return rewards + gamma * torch.where(
        next_feasible, next_values.amax(dim=1), next_values[:, SKIP]
    )


class Learner:
    """The target network, the replay memory and the optimizer. One update a round."""

    def __init__(self, online: nn.Module, settings: DqnSettings, rng: np.random.Generator) -> None:
        self.online, self.target = online, copy.deepcopy(online)
        self.settings, self._rng = settings, rng
        self.updates, self.loss = 0, 0.0
        self._optimizer = torch.optim.Adam(online.parameters(), settings.lr, fused=True)
        # A row: the state, the action, the reward, the next state, and whether it is feasible.
        self._memory = np.zeros((settings.replay, 2 * FEATURES + 3), np.float32)
        self._stored = 0
        self.begin_episode()

    @property
    def epsilon(self) -> float:
        """From 1 to its final value over the first half of the training."""
        s = self.settings
        progress = min(1, 2 * self.updates / (s.episodes * s.episode_rounds))
        return 1 + progress * (s.final_epsilon - 1)

    def begin_episode(self) -> None:
        self._open = np.zeros((0, self._memory.shape[1]), np.float32)

    def see(self, states: Array, feasible: Array) -> None:
        """Close every device's transition of the round before, and open this round's."""
        if len(self._open):
            self._open[:, FEATURES + 2 : -1] = states
            self._open[feasible, -1] = 1
            self._memory[(self._stored + np.arange(len(states))) % len(self._memory)] = self._open
            self._stored += len(states)
        self._open = np.zeros((len(states), self._memory.shape[1]), np.float32)
        self._open[:, :FEATURES] = states

    def learn(self, assigned: Array, rewards: Array) -> None:
        self._open[assigned, FEATURES], self._open[assigned, FEATURES + 1] = ASSIGN, rewards
        if self._stored:
            self._update()

    def _update(self) -> None:
        s = self.settings
        rows = self._rng.integers(min(self._stored, len(self._memory)), size=s.batch_size)
        batch = torch.from_numpy(self._memory[rows])
        states, actions, rewards, later, feasible = batch.split(
            [FEATURES, 1, 1, FEATURES, 1], dim=1
        )
        targets = td_targets(
            rewards[:, 0], q_values(self.target, later), feasible[:, 0] > 0, s.gamma
        )
        loss = F.mse_loss(self.online(states).gather(1, actions.long())[:, 0], targets)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        self.updates, self.loss = self.updates + 1, loss.item()
        if self.updates % s.target_every == 0:
            self.target.load_state_dict(self.online.state_dict())
