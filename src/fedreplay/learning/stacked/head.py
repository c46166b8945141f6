"""The dense layers that end a model, which lockstep leaves to the compiled loop's kernel.

One call a step runs them, the loss, their backward pass and their update, for all lanes. Only the
rest of the model, its body, goes through autograd.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, is_dataclass

import numpy as np
import torch
from torch import Tensor

from fedreplay.learning.client import Client, Setup
from fedreplay.learning.stacked.affine import Correction
from fedreplay.learning.stacked.dense import Linear
from fedreplay.learning.stacked.dense_chain import DenseChain, Link, links_of, names_in
from fedreplay.learning.stacked.layers import Step, stacked
from fedreplay.learning.stacked.stack import Stack
from fedreplay.learning.weights import Tree, Weights

FEWEST_WEIGHTS = 4096  # below which a call of the kernel costs what it saves


@dataclass(frozen=True)
class Split:
    body: Stack
    links: list[Link]


def split_of(stack: Stack, setup: Setup, weights: Weights) -> Split | None:
    """With the longest head that the kernel can train, if there is one that pays."""
    tail = stack.tail
    for start, layer in enumerate(tail):
        if isinstance(layer, Linear) and (links := links_of(tail[start:], setup)):
            body, names = stack.without_last(len(tail) - start), names_in(links)
            is_shared = any(name in names for layer in body.layers for name in _names(layer))
            pays = sum(weights[name].numel() for name in names) >= FEWEST_WEIGHTS
            if pays and not is_shared and weights[names[0]].dtype in (torch.float32, torch.float64):
                return Split(body, links)
    return None


def _names(layer: object) -> Iterator[str]:
    for value in vars(layer).values():
        if isinstance(value, str):
            yield value
        elif is_dataclass(value):
            yield from _names(value)


class Head:
    """For one tile, with a client and its correction for each lane."""

    def __init__(
        self,
        split: Split,
        setup: Setup,
        clients: Sequence[Client],
        corrections: Sequence[Correction],
        width: int,
    ) -> None:
        self._body, self.names = split.body, names_in(split.links)
        like = clients[0].starting_weights()
        self.chain = DenseChain(split.links, setup, like, len(clients), width)
        for lane, (client, correction) in enumerate(zip(clients, corrections, strict=True)):
            self.chain.start(lane, client, correction)
        self._terms = {}
        if setup.hooks.gradients_hook:
            for name in set(split.body.trained) - set(self.names):
                self._terms[name] = _stacked_terms(corrections, name, like[name])

    def step(
        self, lanes: slice, x: Tensor, labels: Tensor, shares: Tensor, step: Step, parameters: Tree
    ) -> tuple[Tensor, Tree]:
        """Train the head. Returns the losses, and what the optimizer gets for the body."""
        features = self._body(x, step)
        count, width = shares.shape
        inputs = np.ascontiguousarray(features.detach().numpy()).reshape(count * width, -1)
        d_inputs = np.zeros_like(inputs) if features.requires_grad else None
        sizes = np.count_nonzero(shares.numpy(), axis=1).tolist()
        steps = np.array([(lanes.start + i, i * width, size) for i, size in enumerate(sizes)])
        masks = [step.masks[d.index].numpy().reshape(len(inputs), -1) for d in self.chain.dropouts]
        samples = (np.arange(len(inputs)), labels.numpy().ravel(), masks)
        losses = self.chain.take_steps((inputs, 0, 1), steps, *samples, d_inputs)
        gradients = {}
        if d_inputs is not None:
            gradients = gradients_of(features, parameters, torch.from_numpy(d_inputs))
        with torch.no_grad():
            for name, (pull, shift) in self._terms.items():
                own = torch.addcmul(shift[lanes], pull[lanes], parameters[name])
                gradients[name] = own.add_(gradients[name]) if name in gradients else own
        return torch.from_numpy(losses), gradients


def gradients_of(result: Tensor, parameters: Tree, d_result: Tensor) -> Tree:
    """For those parameters on which the result depends."""
    # Given `d_result` itself, torch would import SymPy to compare the shapes.
    total = result.flatten().dot(d_result.flatten())
    found = torch.autograd.grad(total, list(parameters.values()), allow_unused=True)
    return {name: g for name, g in zip(parameters, found, strict=True) if g is not None}


def _stacked_terms(
    corrections: Sequence[Correction], name: str, like: Tensor
) -> tuple[Tensor, Tensor]:
    pulls = like.new_tensor([each.pull for each in corrections]).view(-1, *[1] * like.dim())
    zeros = torch.zeros_like(like)
    return pulls, stacked([zeros + each.shift.get(name, 0) for each in corrections])
