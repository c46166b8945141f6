"""The plain loop: one client, one `nn.Module`, and one batch at a time.

It defines what every fast path must compute.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fedreplay.errors import FedreplayError
from fedreplay.learning.hooks import Hooks
from fedreplay.learning.local import LocalTraining
from fedreplay.learning.model import Model
from fedreplay.learning.optimizer import Moments, Rate, clipped, first_moments, optimizer_step
from fedreplay.learning.replayed import Step
from fedreplay.learning.weights import Tree

if TYPE_CHECKING:
    from fedreplay.learning.client import Client


def take_steps(
    client: Client,
    model: Model,
    hooks: Hooks,
    training: LocalTraining,
    loss: Callable[..., Tensor] | None,
    adjust: Callable[..., Tree] | None,
) -> Tensor:
    """A step is: the loss, clipping, the gradients' hook, the optimizer. Returns all losses."""
    has_hooks = hooks.in_steps or "train" in hooks.overridden
    loss, adjust = loss or hooks.algorithm.loss, adjust or hooks.gradients_hook
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}

    def step_with(moments: Moments, lr: Rate, inputs: Tensor, targets: Tensor) -> Tensor:
        try:
            losses = checked_losses(loss(client, model, inputs, targets), targets, hooks)
            with model.for_batch_of(len(inputs)):  # a backward pass may run layers again
                losses.mean().backward()
            gradients = {name: p.grad for name, p in parameters.items() if p.grad is not None}
            if adjust or training.weight_decay or not training.is_plain_sgd:
                gradients = {name: gradient.to_dense() for name, gradient in gradients.items()}
            gradients = adjusted(client, parameters, gradients, adjust, hooks, training)
            optimizer_step(parameters, gradients, moments, lr, training)
            return losses.detach()
        finally:
            for parameter in parameters.values():
                parameter.grad = None

    moments = {name: first_moments(p, training) for name, p in parameters.items()}
    step: Step = partial(step_with, moments, client.lr)
    if model.replayed and not has_hooks:
        weights = [*model.parameters(), *model.buffers()]
        step = model.replayed.start(step_with, weights, moments, client.lr)
    model.zero_grad()
    model.restart_dropout()
    return torch.cat([step(inputs, targets) for inputs, targets in client.batches()])


def checked_losses(losses: Any, targets: Tensor, hooks: Hooks) -> Tensor:
    if not isinstance(losses, Tensor) or losses.shape != targets.shape[:1]:
        found = f"shape {list(losses.shape)}" if isinstance(losses, Tensor) else repr(type(losses))
        raise FedreplayError(
            f"{hooks.name_of('loss')} must give one value for each of the {len(targets)} samples, "
            f'and gives {found}; use reduction="none"'
        )
    return losses


@torch.no_grad()
def adjusted(
    client: Any,
    parameters: Tree,
    gradients: Tree,
    adjust: Callable[..., Tree] | None,
    hooks: Hooks,
    training: LocalTraining,
) -> Tree:
    """One client's gradients as the optimizer gets them. The fast paths lift this over clients."""
    if training.clip_norm and gradients:
        gradients = clipped(gradients, training.clip_norm)
    if adjust is None:
        return gradients
    # A hook's term may have a gradient where the loss has none.
    whole = {
        name: gradients[name] if name in gradients else torch.zeros_like(parameter)
        for name, parameter in parameters.items()
    }
    return hooks.tree(adjust(client, dict(parameters), whole), "gradients", like=parameters)
