"""What never changes about each device, who misbehaves included."""

from dataclasses import dataclass, fields

import numpy as np

from fedreplay.fleet.hardware import RESOURCES, Array, FleetSettings, draw_capacity
from fedreplay.randomness import generator
from fedreplay.ranges import one_of, positive, within

ATTACKS = ("label_flip", "sign_flip", "scaled", "noise", "free_ride")
HONEST = -1  # any other role is an index into ATTACKS
LABEL_FLIP, SIGN_FLIP, SCALED, NOISE, FREE_RIDE = range(len(ATTACKS))


@dataclass
class AttackSettings:
    share: float = within(0.0, 0, 1)
    kinds: list[str] = one_of(["label_flip"], *ATTACKS)
    onset_share: float = within(0.0, 0, 1)
    always_bad: bool = False
    stealthy: bool = False
    scale: float = positive(10.0)
    noise: float = positive(0.1)
    lazy_use: list[float] = positive([0.2, 0.6])
    poison_use: list[float] = positive([1.5, 3.0])


@dataclass(frozen=True)
class Population:
    clients: Array  # ids across all edges
    samples: Array
    capacity: Array
    use_bias: Array
    roles: Array
    onsets: Array  # the first round of misbehaviour; round 0 is the time before the run

    def take(self, members: Array) -> "Population":
        return Population(*(getattr(self, field.name)[members] for field in fields(self)))

    def roles_in(self, round: int) -> Array:
        return np.where(self.onsets <= round, self.roles, HONEST)


def draw_population(
    samples: Array, rounds: int, fleet: FleetSettings, attack: AttackSettings, seed: int
) -> Population:
    count = len(samples)
    rng = generator(seed, "devices")
    capacity = draw_capacity(count, fleet, rng)
    bias = rng.normal(0, fleet.use_bias, (count, len(RESOURCES)))
    rng = generator(seed, "misbehaviour")
    misbehaving = rng.permutation(count)[: round(attack.share * count)]
    roles = np.full(count, HONEST)
    roles[misbehaving] = np.resize([ATTACKS.index(kind) for kind in attack.kinds], len(misbehaving))
    onsets = rng.integers(1, max(1, round(attack.onset_share * rounds)), count, endpoint=True)
    return Population(
        np.arange(count), samples, capacity, bias, roles, onsets * (not attack.always_bad)
    )
