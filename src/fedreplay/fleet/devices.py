"""One edge's devices over time: changing resources, batteries and the simulated clock."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedreplay.fleet import hardware
from fedreplay.fleet.hardware import (
    CPU,
    DISK,
    RAM,
    RESOURCES,
    Array,
    FleetSettings,
    Limits,
    Workload,
)
from fedreplay.fleet.population import FREE_RIDE, HONEST, AttackSettings, Population
from fedreplay.randomness import generator


@dataclass(frozen=True)
class Work:
    """What a task turns out to take on each picked device."""

    seconds: Array
    costs: Array
    on_time: Array


class Fleet:
    """Describes the coming round. Draws cover all devices, so that no pick changes another's."""

    def __init__(
        self,
        population: Population,
        workload: Workload,
        limits: Limits,
        settings: FleetSettings,
        attack: AttackSettings,
        seed: int,
        edge: int,
    ) -> None:
        self.population, self.workload, self.limits = population, workload, limits
        self.settings, self.attack = settings, attack
        self._seed, self._edge = seed, edge
        self.size = len(population.clients)
        self.full_battery = settings.battery_tasks * limits.median_cost
        self.battery = np.full(self.size, self.full_battery)
        rng = generator(seed, "resources", edge, 1)
        self.shares = hardware.draw_free_shares(self.size, settings, rng)
        self._begin(1, rng)

    def _begin(self, round: int, rng: np.random.Generator) -> None:
        self.round = round
        self.online = rng.random(self.size) < self.settings.availability
        self.luck = np.exp(self.settings.task_sigma * rng.standard_normal(self.size))
        self._describe()

    def _describe(self) -> None:
        s, capacity, model_bytes = (
            self.settings,
            self.population.capacity,
            self.workload.model_bytes,
        )
        self.roles = self.population.roles_in(self.round)
        self.free = capacity * self.shares
        flops = self.workload.training_flops(self.population.samples)
        self.sending, computing, self.costs = hardware.effort(
            2 * model_bytes, flops, capacity, self.free, s
        )
        self.seconds = self.sending + computing
        self.feasible = self.online
        if s.limited:
            self.feasible = (
                self.online
                & (self.seconds <= self.limits.deadline)
                & (self.battery >= self.costs)
                & (self.free[:, RAM] >= s.ram_models * model_bytes / 1e9)
                & (self.free[:, DISK] >= s.disk_models * model_bytes / 1e9)
            )

    def resize(self, id: int, samples: int) -> None:
        """A client on a host of its own says how much data it has."""
        self.population.samples[id] = samples
        self._describe()

    def work(self, ids: Array) -> Work:
        seconds = self.seconds[ids] * self.luck[ids]
        deadline = self.limits.deadline if self.settings.limited else np.inf
        return Work(seconds, self.costs[ids] * self.luck[ids], seconds <= deadline)

    def polling(self, ids: Array) -> tuple[Array, Array]:
        """Seconds and joules to fetch the model and compute its loss."""
        flops = self.workload.forward_flops * self.population.samples[ids]
        sending, computing, costs = hardware.effort(
            self.workload.model_bytes,
            flops,
            self.population.capacity[ids],
            self.free[ids],
            self.settings,
        )
        return sending + computing, costs

    def use(self, ids: Array, earlier_task: int = 0) -> Array:
        """log(observed use / expected use), [device, resource], now or in a task before the run."""
        s, attack = self.settings, self.attack
        round = 0 if earlier_task else self.round
        rng = generator(self._seed, "use", self._edge, round, earlier_task)
        noise = rng.standard_normal((self.size, len(RESOURCES)), np.float32)[ids]
        chance, position = rng.random((2, self.size))[:, ids]
        roles = (self.population.roles_in(0) if earlier_task else self.roles)[ids]
        lazy = roles == FREE_RIDE
        greedy = (roles != HONEST) & ~lazy & (not attack.stealthy)
        spiking = ~lazy & ~greedy & (chance < s.spike_rate)
        bounds = np.array([(1, 1), s.spike_use, attack.poison_use, attack.lazy_use])
        low, high = bounds[spiking + 2 * greedy + 3 * lazy].T
        factor = np.log(low + position * (high - low))
        use: Array = self.population.use_bias[ids] + s.use_noise * noise
        use[:, [CPU, RAM]] += (factor * lazy)[:, None]
        return use + (factor * ~lazy)[:, None]  # type: ignore[no-any-return]

    def advance(self, spent: Array) -> None:
        """Pay the joules that each device spent, and move to the next round."""
        s = self.settings
        left = np.maximum(self.battery - spent, 0) + s.recharge_tasks * self.limits.median_cost
        self.battery = np.minimum(left, self.full_battery)
        rng = generator(self._seed, "resources", self._edge, self.round + 1)
        shocks = s.free_sd * (1 - s.free_rho**2) ** 0.5 * rng.standard_normal(self.shares.shape)
        shares = s.free_mean * (1 - s.free_rho) + s.free_rho * self.shares + shocks
        self.shares = np.minimum(np.maximum(shares, s.free_min), 1)
        self._begin(self.round + 1, rng)

    def state_dict(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("round", "battery", "shares", "online", "luck")
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._describe()
