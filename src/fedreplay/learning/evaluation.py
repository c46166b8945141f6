"""The one evaluation."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from fedreplay.data.dataset import Rows, Samples
from fedreplay.learning.local import Task
from fedreplay.learning.plain import Replica
from fedreplay.learning.stacked.layers import Step
from fedreplay.learning.stacked.stack import stack_of
from fedreplay.learning.weights import Weights
from fedreplay.learning.workers import Workers
from fedreplay.randomness import generator, seeded_globals

# Input values of one batch: in cache on the CPU, in memory on a GPU.
BATCH_VALUES = {"cpu": 100_000, "cuda": 2_000_000}


@dataclass(frozen=True)
class Score:
    losses: NDArray[np.float64]  # a sample
    confusion: NDArray[np.int64]  # [true class, predicted class]

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def loss(self) -> float:
        return float(self.losses.mean())


class Evaluator:
    """Scores weights at full precision, in batches that do not depend on the number of workers."""

    def __init__(self, model: nn.Module, image_shape: tuple[int, ...], workers: Workers) -> None:
        shape, device = torch.Size(image_shape), workers.device
        self._workers = workers
        self._dtype = next(model.parameters()).dtype
        self._stack = stack_of(copy.deepcopy(model).eval(), shape, device, "float32")
        self._replica = None if self._stack else Replica(model, shape, device)
        self._batch = math.ceil(BATCH_VALUES[device.type] / shape.numel())

    def score(self, weights: Weights, samples: Samples, rows: Rows | None = None) -> Score:
        """`samples` must be on the workers' device."""
        index = torch.arange(len(samples)) if rows is None else torch.from_numpy(rows)
        scores = torch.cat(self._scores(weights, samples, index)).cpu()
        labels, classes = samples.labels[index], scores.shape[1]
        pairs = torch.bincount(labels * classes + scores.argmax(dim=1), minlength=classes**2)
        losses = F.cross_entropy(scores, labels, reduction="none")
        return Score(losses.double().numpy(), pairs.view(classes, classes).numpy())

    def task_losses(self, weights: Weights, samples: Samples, tasks: list[Task]) -> NDArray[Any]:
        """The mean loss that each task's client would report, on its labels as it sees them."""
        if not tasks:
            return np.zeros(0)
        sizes = np.array([len(task.rows) for task in tasks])
        index = torch.from_numpy(np.concatenate([task.rows for task in tasks]))
        scores = torch.cat(self._scores(weights, samples, index)).cpu()
        shifts = torch.from_numpy(np.repeat([task.label_shift for task in tasks], sizes))
        labels = (samples.labels[index] + shifts) % scores.shape[1]
        losses = F.cross_entropy(scores, labels, reduction="none").double().numpy()
        return np.add.reduceat(losses, sizes.cumsum() - sizes) / sizes  # type: ignore[no-any-return]

    def _scores(self, weights: Weights, samples: Samples, index: Tensor) -> list[Tensor]:
        stack, replica, device = self._stack, self._replica, self._workers.device
        step = Step({name: tensor[None] for name, tensor in weights.items()})

        def forward(batch: Tensor) -> Tensor:
            self._workers.check()
            with torch.no_grad():
                x = samples.inputs(batch, self._dtype)
                return replica.model(replica.arrange(x)) if replica else stack(x[None], step)[0]  # type: ignore[misc]

        batches = index.to(device).split(self._batch)
        if replica is None:
            return self._workers.map(forward, batches, self._workers.count)
        replica.model.eval().load_state_dict(weights)
        with seeded_globals(generator(0, "evaluation"), device):
            at_once = 1 if replica.uses_global_generator else self._workers.count
            return self._workers.map(forward, batches, at_once)
