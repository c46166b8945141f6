"""The compiled loop: all steps of a small dense model, without a return to Python.

It serves chains of dense layers, ReLU and dropout under SGD. A core trains one client at a time,
whose weights stay in its cache.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedreplay.data.task import Task
from fedreplay.learning.client import Client, Setup
from fedreplay.learning.dropout import Masks
from fedreplay.learning.local import Cohort, Participant, Update, batches
from fedreplay.learning.stacked.affine import correction_of
from fedreplay.learning.stacked.dense import ROW_BYTES, Linear
from fedreplay.learning.stacked.layers import RELU, Dropout, Elementwise, Reshape
from fedreplay.learning.stacked.stack import Stack
from fedreplay.learning.weights import Weights, weights_of
from fedreplay.randomness import watched_globals

Array = NDArray[Any]
LOG_SOFTMAX = Elementwise(torch.log_softmax, (-1,))

# Work is counted in products of a weight and a sample's value, in the forward pass.
CALL_WORK = 2**30  # between two chances for Ctrl-C
GROUP_WORK = 2**22  # below which one more thread costs more than it saves
THREADS_WORK = 2**24  # of a step, above which torch on idle cores beats the loop on one
MASK_VALUES = 2**21  # drawn at a time


@dataclass
class _Link:
    """A dense layer, or none for the inputs, with what follows it before the next."""

    linear: Linear | None = None
    relu: bool = False
    dropouts: list[Dropout] = field(default_factory=list)


class CompiledRule:
    """Which rounds take the compiled loop."""

    def __init__(self, model: nn.Module, stack: Stack, setup: Setup) -> None:
        self._setup, self._weights = setup, sum(p.numel() for p in model.parameters())
        self._applies = (
            _suits(model, setup) and bool(_links(stack, setup.task)) and _is_affine(model, setup)
        )

    def groups(self, participants: list[Participant]) -> list[list[Participant]]:
        """What each call of `train_compiled` gets. None at all where another path is better."""
        batch_size, workers = self._setup.training.batch_size, self._setup.workers.count
        step_work = [self._weights * min(batch_size, len(p.rows)) for p in participants]
        has_idle_cores = workers // len(participants) > 1
        if not self._applies or (has_idle_cores and max(step_work) > THREADS_WORK):
            return []
        groups, work = list[list[Participant]](), GROUP_WORK
        for participant, each in zip(participants, step_work, strict=True):
            if work >= GROUP_WORK:
                groups.append([])
                work = 0
            groups[-1].append(participant)
            work += participant.steps * each
        return groups


def _suits(model: nn.Module, setup: Setup) -> bool:
    training, task, inputs = setup.training, setup.task, setup.samples.inputs
    return (
        setup.workers.device.type == "cpu"
        and training.is_plain_sgd
        and training.precision == "float32"
        and not (training.augmentation or task.positions or "loss" in setup.hooks.overridden)
        and inputs.dtype in (torch.uint8, torch.float32)
        and inputs.is_contiguous()
        and {p.dtype for p in model.parameters()} in ({torch.float32}, {torch.float64})
    )


def _links(stack: Stack, task: Task) -> list[_Link]:
    """None at all unless the model is such a chain, and uses and trains each parameter once."""
    layers, links, names = stack.layers or [], [_Link()], []
    if task.classes > 1 and layers[-1:] == [LOG_SOFTMAX]:
        layers = layers[:-1]  # the loss does the same
    for layer in layers:
        if isinstance(layer, Linear):
            links.append(_Link(layer))
            names += [layer.weight, layer.bias] if layer.bias else [layer.weight]
        elif layer is RELU:
            links[-1].relu = True
        elif isinstance(layer, Dropout) and len(layer.shape) == 1:
            links[-1].dropouts.append(layer)
        elif not isinstance(layer, Reshape):
            return []
    return links if names and sorted(names) == sorted(stack.trained) else []


def _is_affine(model: nn.Module, setup: Setup) -> bool:
    """Whether the gradients' hook is, for a made-up client. Each real one is read again."""
    if setup.hooks.gradients_hook is None:
        return True
    someone, hooks = Participant(0, 0, np.arange(1), steps=1), setup.hooks
    cohort = Cohort(1, 0.01, hooks.shared(weights_of(model)), [someone], hooks.first_message)
    try:
        with watched_globals() as drawn:
            correction_of(hooks, Client(setup, cohort, someone))
    except Exception:  # noqa: BLE001 (a symbol fails in whatever way the hook uses it)
        return False
    return not drawn


def train_compiled(
    stack: Stack, setup: Setup, cohort: Cohort, group: Sequence[Participant]
) -> list[tuple[Client, Update]]:
    """The updates have all weights, unpacked."""
    clients = [Client(setup, cohort, participant) for participant in group]
    batch_size = min(setup.training.batch_size, max(client.samples for client in clients))
    chain = _Chain(_links(stack, setup.task), setup, clients[0].starting_weights(), batch_size)
    return [(c, chain.train(c, p)) for c, p in zip(clients, group, strict=True)]


class _Chain:
    """A model as the kernel takes it. A bias is the weight of one more input, which is always 1."""

    def __init__(self, links: list[_Link], setup: Setup, like: Weights, batch_size: int) -> None:
        self._links, self._setup, self._batch_size = links, setup, batch_size
        self._linears = [link.linear for link in links if link.linear]
        matrices = [like[linear.weight] for linear in self._linears]
        self._dtype, lanes = matrices[0].numpy().dtype, ROW_BYTES // matrices[0].itemsize
        self._widths = widths = [matrices[0].shape[1], *map(len, matrices)]
        self._strides = strides = [width + lanes - width % lanes for width in widths]
        self._ends = np.cumsum([0, *np.multiply(widths[1:], strides[:-1])]).tolist()
        self._first_masks, self._mask_width = [], 0
        for link, width in zip(links, widths, strict=True):
            self._first_masks.append(self._mask_width if link.dropouts else -1)
            self._mask_width += width if link.dropouts else 0
        relus = [link.relu for link in links]
        table = np.column_stack([widths, strides, relus, self._first_masks, [0, *self._ends[:-1]]])
        activations, deltas = self._zeros(2, len(links), batch_size * max(strides))
        for values, linear, width, stride in zip(activations, self._linears, widths, strides):  # noqa: B905
            values[width::stride] = linear.bias is not None
        self._parts = (table, setup.task.classes, activations, deltas)

    def train(self, client: Client, participant: Participant) -> Update:
        from fedreplay.learning.stacked.dense_kernels import take_steps  # Numba is slow to import

        setup, training, samples = self._setup, self._setup.training, self._setup.samples
        start, number = client.starting_weights(), self._dtype.type
        correction, lr = correction_of(setup.hooks, client), client.lr
        weights = self._packed(start)
        velocity = self._zeros(len(weights)) if training.momentum else weights[:0]
        shift = self._packed(correction.shift) * -lr if correction.shift else weights[:0]
        pull = correction.pull + training.weight_decay
        numbers = (number(-lr * correction.scale), number(-lr * pull), number(training.momentum))
        inputs = samples.inputs.numpy().reshape(len(samples), -1)
        data = (inputs, number(samples.mean), number(1 / samples.std))

        schedule = batches(participant, client.round, training)
        masks, met = Masks(training.seed, client.round, participant.client), []
        length = min(CALL_WORK // len(weights), MASK_VALUES // max(1, self._mask_width))
        length = math.ceil((length + 1) / self._batch_size)
        for first in range(0, len(schedule), length):
            setup.workers.check()
            real = schedule[first : first + length] >= 0
            rows = schedule[first : first + length][real].astype(np.intp, copy=False)
            labels = torch.from_numpy(samples.labels.numpy()[rows])
            labels = setup.task.flipped(labels, True) if participant.flips_labels else labels
            targets, losses = labels.numpy().astype(number), np.empty(len(rows), number)
            own = (real.sum(axis=1), rows, targets, self._masks(masks, len(rows)), losses)
            take_steps(data, own, self._parts, (weights, velocity, shift), numbers)
            met.append(losses)
        trained = {name: torch.from_numpy(view.copy()) for name, view in self._views(weights)}
        trained = {
            name: trained[name] if name in trained else start[name].clone() for name in start
        }
        return client.update(trained, np.concatenate(met))

    def _zeros(self, *shape: int) -> Array:
        """Aligned for vectors, which NumPy's own are not."""
        size = math.prod(shape)
        spare = np.zeros(size + ROW_BYTES, self._dtype)
        return spare[-spare.ctypes.data % ROW_BYTES // spare.itemsize :][:size].reshape(shape)

    def _views(self, packed: Array) -> list[tuple[str, Array]]:
        views = []
        for index, linear in enumerate(self._linears):
            values, width = packed[self._ends[index] : self._ends[index + 1]], self._widths[index]
            matrix = values.reshape(-1, self._strides[index])
            views.append((linear.weight, matrix[:, :width]))
            if linear.bias:
                views.append((linear.bias, matrix[:, width]))
        return views

    def _packed(self, tree: dict[str, Any]) -> Array:
        packed = self._zeros(self._ends[-1])
        for name, view in self._views(packed):
            view[...] = np.asarray(tree.get(name, 0))
        return packed

    def _masks(self, masks: Masks, samples: int) -> Array:
        factors = np.ones((samples, self._mask_width), self._dtype)
        for link, first, width in zip(self._links, self._first_masks, self._widths, strict=True):
            for dropout in link.dropouts:
                kept = masks.kept(dropout.index, (samples, width), dropout.p)
                factors[:, first : first + width] *= kept * self._dtype.type(1 / (1 - dropout.p))
        return factors
