"""Chains of dense layers, ReLU and dropout, as the CPU kernel that trains them takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fedreplay.learning.client import Client, Setup
from fedreplay.learning.local import LocalTraining
from fedreplay.learning.stacked.affine import Correction
from fedreplay.learning.stacked.arrays import CACHE_LINE, Array, aligned
from fedreplay.learning.stacked.dense import Linear
from fedreplay.learning.stacked.layers import RELU, Dropout, Elementwise, Reshape
from fedreplay.learning.weights import Weights

LOG_SOFTMAX = Elementwise(torch.log_softmax, (-1,))


@dataclass(frozen=True)
class Link:
    """A dense layer, or none for the inputs, with what follows it before the next."""

    linear: Linear | None = None
    relu: bool = False
    dropout: Dropout | None = None


def may_train_chains(setup: Setup, training: LocalTraining) -> bool:
    """Whether the kernel knows the run's loss and optimizer."""
    return (
        setup.workers.device.type == "cpu"
        and training.is_plain_sgd
        and training.precision == "float32"
        and not (setup.task.positions or "loss" in setup.hooks.overridden)
    )


def links_of(layers: Sequence[object], setup: Setup) -> list[Link]:
    """None at all unless the layers are such a chain, and use and train each weight once."""
    if setup.task.classes > 1 and layers and layers[-1] == LOG_SOFTMAX:
        layers = layers[:-1]  # the loss does the same
    links = [Link()]
    for layer in layers:
        if isinstance(layer, Linear):
            links.append(Link(layer))
        elif layer is RELU:
            links[-1] = replace(links[-1], relu=True)
        elif isinstance(layer, Dropout) and len(layer.shape) == 1 and not links[-1].dropout:
            links[-1] = replace(links[-1], dropout=layer)
        elif not isinstance(layer, Reshape):
            return []
    names = names_in(links)
    return links if 0 < len(names) == len({*names} & {*setup.hooks.parameter_names}) else []


def names_in(links: Sequence[Link]) -> list[str]:
    linears = [link.linear for link in links if link.linear]
    return [name for linear in linears for name in (linear.weight, linear.bias) if name]


class DenseChain:
    """Each lane's weights are one array. A bias is the weight of one more input, which is 1."""

    def __init__(
        self, links: list[Link], setup: Setup, like: Weights, lanes: int, batch_size: int
    ) -> None:
        self._linears = [link.linear for link in links if link.linear]
        self._training, matrices = setup.training, [like[each.weight] for each in self._linears]
        # The kernel takes rows of whole vectors.
        self.dtype, unit = matrices[0].numpy().dtype, CACHE_LINE // matrices[0].itemsize
        self._widths = widths = [matrices[0].shape[1], *map(len, matrices)]
        self._strides = strides = [width + unit - width % unit for width in widths]
        self._ends = np.cumsum([0, *np.multiply(widths[1:], strides[:-1])]).tolist()
        self.dropouts = [link.dropout for link in links if link.dropout]
        masked = [link.dropout.shape[0] if link.dropout else 0 for link in links]
        first_masks = np.where(masked, np.cumsum(masked) - masked, -1)
        relus, first_weights = [link.relu for link in links], [0, *self._ends[:-1]]
        table = np.column_stack([widths, strides, relus, first_masks, first_weights])
        activations, deltas = self._zeros(2, len(links), batch_size * max(strides))
        for index, linear in enumerate(self._linears):
            activations[index, widths[index] :: strides[index]] = linear.bias is not None
        self._parts = (table, setup.task.classes, activations, deltas)
        self._weights = self._zeros(lanes, self._ends[-1])
        self._velocity = self._zeros(lanes, self._ends[-1] if setup.training.momentum else 0)
        self._shift = self._zeros(lanes, self._ends[-1] if setup.hooks.gradients_hook else 0)
        self._numbers = self._zeros(lanes, 4)

    def start(self, lane: int, client: Client, correction: Correction) -> None:
        self._fill(self._weights[lane], client.starting_weights())
        self._velocity[lane] = 0
        if self._shift.size:
            self._fill(self._shift[lane], correction.shift)
        pull = correction.pull + self._training.weight_decay
        self._numbers[lane] = (client.lr, correction.scale, pull, self._training.momentum)

    def take_steps(
        self,
        data: tuple[Array, float, float],
        steps: Array,
        rows: Array,
        targets: Array,
        masks: Sequence[Array],
        d_inputs: Array | None = None,
    ) -> Array:
        """The losses. Each of `steps` is a lane, the place of its first sample, and their number.

        `data` is the inputs, their mean and their deviation. `rows`, `targets`, each dropout's
        `masks` and the result have an entry for each place. `d_inputs` gets the scaled gradient.
        """
        from fedreplay.learning.stacked.dense_kernels import take_steps  # Numba is slow to import

        (inputs, mean, std), number = data, self.dtype.type
        losses, nothing = np.zeros(len(rows), number), np.empty((len(rows), 0), number)
        samples = (rows, targets.astype(number), np.concatenate([nothing, *masks], axis=1))
        results = (losses, nothing if d_inputs is None else d_inputs)
        state = (self._weights, self._velocity, self._shift, self._numbers)
        data = (inputs, number(mean), number(1 / std))
        take_steps(data, steps, samples, self._parts, state, results)
        return losses

    def weights(self, lane: int) -> Weights:
        views = self._views(self._weights[lane])
        return {name: torch.from_numpy(view.copy()) for name, view in views.items()}

    def _zeros(self, *shape: int) -> Array:
        return aligned(shape, self.dtype, np.zeros)

    def _views(self, packed: Array) -> dict[str, Array]:
        views = {}
        for index, linear in enumerate(self._linears):
            values, width = packed[self._ends[index] : self._ends[index + 1]], self._widths[index]
            matrix = values.reshape(-1, self._strides[index])
            views[linear.weight] = matrix[:, :width]
            if linear.bias:
                views[linear.bias] = matrix[:, width]
        return views

    def _fill(self, packed: Array, tree: Mapping[str, Any]) -> None:
        for name, view in self._views(packed).items():
            view[...] = np.asarray(tree.get(name, 0))


def compile_dense_kernels() -> None:
    """Compile for float32, or load what an earlier process compiled."""
    from fedreplay.learning.stacked.dense_kernels import take_steps

    zero, matrix, table = np.float32(0), np.zeros((0, 0), np.float32), np.zeros((0, 0), np.intp)
    samples, chain = (table.ravel(), matrix.ravel(), matrix), (table, 0, matrix, matrix)
    for stored in (np.uint8, np.float32):
        data = (matrix.astype(stored), zero, zero)
        take_steps(data, table, samples, chain, (matrix,) * 4, (matrix.ravel(), matrix))
