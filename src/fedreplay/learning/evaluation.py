"""The one evaluation."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedreplay.data.dataset import Rows, Samples
from fedreplay.data.task import Task
from fedreplay.learning.guard import Guard
from fedreplay.learning.habits import habits_of
from fedreplay.learning.local import Participant, batch_sizes
from fedreplay.learning.replicas import Lender, Replica, Replicas, own_module
from fedreplay.learning.stacked.layers import Step
from fedreplay.learning.stacked.stack import Stack
from fedreplay.learning.weights import Weights, moved
from fedreplay.learning.workers import Workers
from fedreplay.models.probing import EVALUATION, distance, shaken
from fedreplay.randomness import generator

# Input values of one batch: in cache on the CPU, in memory on a GPU.
BATCH_VALUES = {"cpu": 100_000, "cuda": 2_000_000}
COMPARED_SIZES = (4, 1)  # of the batches on which the stacked form is held to the model
TOLERANCE = 1e-3

Forward = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Score:
    losses: NDArray[np.float64]  # a sample
    measures: NDArray[np.float64]  # likewise, as the task defines them
    headline: float  # such as the accuracy
    confusion: NDArray[np.int64] | None  # [true class, predicted class], where a sample has one

    @property
    def loss(self) -> float:
        return float(self.losses.mean())


class Evaluator:
    """Scores weights at full precision, in batches that do not depend on the number of workers."""

    def __init__(self, model: nn.Module, task: Task, workers: Workers) -> None:
        self.task, device = task, workers.device
        habits = habits_of(model, task, EVALUATION)
        self._model, self._workers, self._keeps_state = model, workers, habits.keeps_state
        self._dtype = next(model.parameters()).dtype
        self._guard = Guard(model, task, device, "float32", EVALUATION, habits)
        self._replicas = Replicas(model, task, device, EVALUATION, habits)
        self._batch = math.ceil(BATCH_VALUES[device.type] / math.prod(task.input_shape))

    def score(self, weights: Weights, samples: Samples, rows: Rows | None = None) -> Score:
        """`samples` must be on the workers' device."""
        index = torch.arange(len(samples)) if rows is None else torch.from_numpy(rows)
        outputs = torch.cat(self._scores(weights, samples, index)).cpu()
        task, labels = self.task, samples.labels[index]
        losses, measures = task.losses(outputs, labels), task.measures(outputs, labels).numpy()
        headline, confusion = task.headline(float(measures.mean())), None
        if task.classes and not task.positions:
            pairs = labels * task.classes + task.scores(outputs).argmax(dim=1)
            counts = torch.bincount(pairs, minlength=task.classes**2)
            confusion = counts.view(task.classes, task.classes).numpy()
        return Score(losses.double().numpy(), measures, headline, confusion)

    def client_losses(
        self, weights: Weights, samples: Samples, participants: list[Participant]
    ) -> NDArray[Any]:
        """The mean loss that each client would report, on its labels as it sees them."""
        if not participants:
            return np.zeros(0)
        sizes = np.array([len(participant.rows) for participant in participants])
        index = torch.from_numpy(np.concatenate([participant.rows for participant in participants]))
        scores = torch.cat(self._scores(weights, samples, index)).cpu()
        flips = torch.from_numpy(np.repeat([each.flips_labels for each in participants], sizes))
        labels = self.task.flipped(samples.labels[index], flips)
        losses = self.task.losses(scores, labels).double().numpy()
        return np.add.reduceat(losses, sizes.cumsum() - sizes) / sizes  # type: ignore[no-any-return]

    def stack_for(self, samples: Samples, sizes: Iterable[int]) -> Stack | None:
        """The stacked form, if it gives the model's own scores on batches of these sizes."""
        guard, compare = self._guard, partial(self._difference, samples)
        return guard.stack if guard.stack and guard.allows("stacked", sizes, compare) else None

    def _scores(self, weights: Weights, samples: Samples, index: Tensor) -> list[Tensor]:
        batches, count = index.to(self._workers.device).split(self._batch), self._workers.count
        stack = self._guard.stack
        has_gain = stack and (stack.is_chain or stack.has_kernels)  # with nothing to stack
        if has_gain and self.stack_for(samples, batch_sizes(len(index), self._batch)):
            return self._map(self._stacked(weights), samples, batches, count)

        def score_all(lend: Lender, together: bool) -> list[Tensor]:
            with lend(generator(0, "evaluation")) as replica:
                at_once = count if together else 1
                return self._map(_plain(replica, weights), samples, batches, at_once)

        return self._replicas.run(score_all, may_overlap=not self._keeps_state)

    def _map(
        self, forward: Forward, samples: Samples, batches: Sequence[Tensor], at_once: int
    ) -> list[Tensor]:
        def score(batch: Tensor) -> Tensor:
            self._workers.check()
            with torch.no_grad():
                return forward(samples.batch(batch, self._dtype))

        return self._workers.map(score, batches, at_once)

    def _stacked(self, weights: Weights) -> Forward:
        stack, step = self._guard.stack, Step({name: t[None] for name, t in weights.items()})
        assert stack
        return lambda x: stack(x[None], step)[0]

    def _difference(self, samples: Samples) -> str | None:
        """Between the stacked form's scores and those of the user's own module."""
        device = self._workers.device
        weights = moved(shaken(self._model), device)
        batches = [torch.arange(size, device=device) % len(samples) for size in COMPARED_SIZES]
        with own_module(self._model, device, has_dropout=False) as replica:
            own = torch.cat(self._map(_plain(replica, weights), samples, batches, 1))
        fast = torch.cat(self._map(self._stacked(weights), samples, batches, 1))
        same = distance(own, fast) <= TOLERANCE * own.norm()
        return None if same else "the stacked form's scores differ from the model's own"


def _plain(replica: Replica, weights: Weights) -> Forward:
    replica.model.load_state_dict(weights)
    replica.model.eval()  # after loading, since an override may fold one weight into another
    return lambda x: replica.model(replica.arrange(x))
