"""What local training is: its inputs, its order of batches and its result."""

import math
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from fedreplay.data.dataset import Rows
from fedreplay.learning.augmentation import Augmentation
from fedreplay.learning.memories import Memories
from fedreplay.learning.weights import Tree, Weights
from fedreplay.randomness import generator

PATHS = ("plain", "fused", "lockstep", "pooled", "compiled")


@dataclass(frozen=True)
class LocalTraining:
    """What holds for all clients and rounds. The optimizer starts anew in each round."""

    seed: int
    epochs: int
    batch_size: int
    momentum: float = 0.0
    optimizer: str = "sgd"
    weight_decay: float = 0.0
    clip_norm: float | None = None
    steps: int | None = None  # in place of epochs
    freeze_norm: bool = False
    precision: str = "float32"
    augmentation: Augmentation | None = None

    @property
    def is_plain_sgd(self) -> bool:
        """Whether a first step is linear in the gradient."""
        return self.optimizer == "sgd" and not self.clip_norm

    def epoch_steps(self, samples: int) -> int:
        return math.ceil(samples / self.batch_size)

    def full_steps(self, samples: int) -> int:
        """A round's, for a client that does all of its work."""
        return self.steps or self.epochs * self.epoch_steps(samples)

    def effective_steps(self, steps: int) -> float:
        """Wang et al.'s a: how many steps without momentum would travel as far."""
        m = self.momentum if self.optimizer == "sgd" else 0.0
        return (steps - m * (1 - m**steps) / (1 - m)) / (1 - m)


@dataclass(frozen=True)
class Participant:
    """`client` counts across all edges, and keys random draws. `id` counts within the edge."""

    client: int
    id: int
    rows: Rows
    steps: int
    flips_labels: bool = False


@dataclass(frozen=True)
class Cohort:
    """One round's training. With `only_mean`, nothing but the weighted mean will be used."""

    round: int
    lr: float
    weights: Weights  # the shared ones
    participants: Sequence[Participant]
    message: Tree = field(default_factory=dict)
    memories: Memories = field(default_factory=Memories)
    only_mean: bool = False
    server_state: Collection[str] = ()  # the algorithm's attributes that the server has changed


@dataclass(frozen=True)
class Update:
    """A client's result, with the mean and mean square of the per-sample losses that it met."""

    client: int
    weights: Weights
    samples: int
    loss: float = 0.0
    squared_loss: float = 0.0
    steps: int = 0
    effective_steps: float = 0.0
    extras: Tree = field(default_factory=dict)
    sent_bytes: int | None = None  # where they may differ from the weights'


def batches(participant: Participant, round: int, training: LocalTraining) -> Rows:
    """The rows of each step, [step, sample]. An epoch's short last batch is filled with -1."""
    count, steps = len(participant.rows), participant.steps
    if count <= training.batch_size:
        return np.tile(participant.rows, (steps, 1))
    rng = generator(training.seed, "batches", round, participant.client)
    epochs = math.ceil(steps / training.epoch_steps(count))
    rows = np.full((epochs, count + -count % training.batch_size), -1)
    for epoch in rows:
        epoch[:count] = rng.permutation(participant.rows)
    return rows.reshape(-1, training.batch_size)[:steps]


def batch_sizes(samples: int, batch_size: int) -> set[int]:
    return {min(samples, batch_size), samples % batch_size} - {0}


def training_mode(model: nn.Module, freeze_norm: bool) -> None:
    model.train()
    if freeze_norm:
        freeze_norms(model)


def freeze_norms(model: nn.Module) -> None:
    """Frozen batch norm uses its running statistics. Its scale and shift still learn."""
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.eval()


def arithmetic(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    if precision == "float32":
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
