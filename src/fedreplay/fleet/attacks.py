"""What a misbehaving client does to its update after honest training."""

from dataclasses import replace

import numpy as np
import torch

from fedreplay.fleet.population import NOISE, SCALED, SIGN_FLIP, AttackSettings
from fedreplay.learning.local import Update
from fedreplay.learning.weights import Weights

TAMPERING = (SIGN_FLIP, SCALED, NOISE)


def tamper(
    update: Update,
    start: Weights,
    parameter_names: tuple[str, ...],
    role: int,
    attack: AttackSettings,
    rng: np.random.Generator,
) -> Update:
    """Buffers are left alone: a negative variance would give the attack away at once."""
    weights = dict(update.weights)
    for name in parameter_names:
        honest = weights[name]
        if role == NOISE:
            noise = torch.from_numpy(rng.normal(0, attack.noise, tuple(honest.shape)))
            weights[name] = honest + noise.to(honest)
        else:
            factor = -1 if role == SIGN_FLIP else attack.scale
            weights[name] = start[name] + factor * (honest - start[name])
    return replace(update, weights=weights)
