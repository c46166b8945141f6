"""The client's optimizer, for all paths.

It computes what `torch.optim` does, whose classes take a second to import a compiler. It works
value by value, so it takes several clients' stacked weights as it takes one client's.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fedreplay.learning.local import LocalTraining
from fedreplay.learning.weights import Tree

OPTIMIZERS = ("sgd", "adam", "adamw")

Moments = dict[str, list[Tensor]]
Rate = float | Tensor  # a CUDA graph reads a tensor anew, and would keep a number


def first_moments(parameter: Tensor, training: LocalTraining, lanes: int = 1) -> list[Tensor]:
    """What the optimizer keeps for this parameter. Adam also counts each lane's steps."""
    if training.optimizer != "sgd":
        counts = parameter.new_zeros(lanes, dtype=torch.float32)
        return [torch.zeros_like(parameter), torch.zeros_like(parameter), counts]
    return [torch.zeros_like(parameter)] if training.momentum else []


@torch.no_grad()
def optimizer_step(
    parameters: Tree, gradients: Tree, moments: Moments, lr: Rate, training: LocalTraining
) -> None:
    """Move the parameters that have a gradient, in place."""
    if training.optimizer != "sgd":
        for dtype in {parameters[name].dtype for name in gradients}:
            alike = {n: g for n, g in gradients.items() if parameters[n].dtype == dtype}
            _adam_step(parameters, alike, moments, lr, training)
    elif gradients:
        _sgd_step(parameters, gradients, moments, lr, training)


def _sgd_step(
    parameters: Tree, gradients: Tree, moments: Moments, lr: Rate, training: LocalTraining
) -> None:
    moving, steps = [parameters[name] for name in gradients], list(gradients.values())
    if training.weight_decay:
        steps = list(torch._foreach_add(steps, moving, alpha=training.weight_decay))
    if training.momentum:
        velocities = [moments[name][0] for name in gradients]
        torch._foreach_mul_(velocities, training.momentum)
        torch._foreach_add_(velocities, steps)
        steps = velocities
    if isinstance(lr, Tensor):
        torch._foreach_sub_(moving, torch._foreach_mul(steps, lr))
    else:
        torch._foreach_add_(moving, steps, alpha=-lr)


def _adam_step(
    parameters: Tree, gradients: Tree, moments: Moments, lr: Rate, training: LocalTraining
) -> None:
    """By torch's fused kernel. It reads memory in order, so all must lie as the moments do."""
    kept = [moments[name] for name in gradients]
    means, squares, counts = (list(each) for each in zip(*kept, strict=True))
    moving = [_laid_out(parameters[name], moments[name][0]) for name in gradients]
    steps = [_laid_out(gradient, moments[name][0]) for name, gradient in gradients.items()]
    torch._foreach_add_(counts, 1)
    is_adamw = training.optimizer == "adamw"
    fused: Callable[..., None] = torch._fused_adamw_ if is_adamw else torch._fused_adam_
    fused(
        *([_real(tensor) for tensor in tensors] for tensors in (moving, steps, means, squares)),
        [],
        [count[0] for count in counts],  # lanes that step together have come equally far
        lr=lr.float() if isinstance(lr, Tensor) else lr,
        beta1=0.9,
        beta2=0.999,
        weight_decay=training.weight_decay,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )
    for name, moved in zip(gradients, moving, strict=True):
        if moved is not parameters[name]:
            parameters[name].copy_(moved)


def _laid_out(tensor: Tensor, like: Tensor) -> Tensor:
    if tensor.stride() == like.stride() and not tensor.is_conj():
        return tensor
    return like.new_empty_strided(like.shape, like.stride()).copy_(tensor)


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def clipped(gradients: Tree, max_norm: float) -> Tree:
    """One client's, as by `torch.nn.utils.clip_grad_norm_`."""
    norms = torch.stack([torch.linalg.vector_norm(gradient) for gradient in gradients.values()])
    factor = (max_norm / (torch.linalg.vector_norm(norms) + 1e-6)).clamp(max=1)
    return {name: gradient * factor for name, gradient in gradients.items()}


def cosine_rate(lr: float, rounds_done: int, rounds: int) -> float:
    """It falls from `lr` in the first round toward 0 after the last."""
    return lr * (1 + math.cos(math.pi * rounds_done / rounds)) / 2
