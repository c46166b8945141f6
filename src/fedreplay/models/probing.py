"""What one pass over made-up images tells about a model. The model stays as it was."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fedreplay.errors import FedreplayError
from fedreplay.models.snapshot import Snapshot, borrowed
from fedreplay.randomness import generator, watched_globals

TRIAL_SAMPLES = 3
ROUNDING = 1e-4  # between two passes of the same code, relative to the result


@dataclass(frozen=True)
class Size:
    bytes: int
    flops: int  # of a forward pass over one sample


@dataclass(frozen=True)
class Mode:
    """Training or evaluation: how a model is put into it, and whether gradients flow."""

    enter: Callable[[nn.Module], object]
    learns: bool


TRAINING = Mode(lambda model: model.train(), learns=True)
EVALUATION = Mode(lambda model: model.eval(), learns=False)


@dataclass(frozen=True)
class Trial:
    scores: Tensor
    results: dict[str, Tensor]  # the scores, each parameter's gradient, and the buffers
    drawn: list[str]  # the global generators that it drew from
    changes: list[str]  # to what the model holds, other than weights that are training

    def agrees_with(self, other: "Trial") -> bool:
        ours, theirs = self.results, other.results
        return ours.keys() == theirs.keys() and all(
            distance(ours[name], theirs[name]) <= ROUNDING * (ours[name].float().norm() + ROUNDING)
            for name in ours
        )


def measure(model: nn.Module, image_shape: tuple[int, ...], classes: int | None = None) -> Size:
    """The model's size, after checking that it turns these images into one score a class."""
    if not isinstance(model, nn.Module) or not any(p.requires_grad for p in model.parameters()):
        raise FedreplayError("model must be a torch.nn.Module with parameters to train")
    products = []

    def count(layer: Any, _: Any, output: object) -> None:
        if isinstance(output, Tensor):  # a subclass may return anything
            products.append(output[0].numel() * layer.weight[0].numel())

    x = made_up_images(model, image_shape, 2)
    with borrowed(model), watched_globals(x.device), torch.no_grad(), taking(image_shape):
        for layer in model.modules():
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
                layer.register_forward_hook(count, prepend=True)
        model.eval()
        scores = model(x)
    if classes and (not isinstance(scores, Tensor) or scores.shape != (2, classes)):
        raise FedreplayError(f"the model must return one score for each of the {classes} classes")
    return Size(sum(tensor.nbytes for tensor in model.state_dict().values()), 2 * sum(products))


def try_out(
    model: nn.Module, x: Tensor, mode: Mode, around: AbstractContextManager[Any] | None = None
) -> Trial:
    """A forward pass within `around`, and in training a backward pass."""
    with borrowed(model) as own, torch.set_grad_enabled(mode.learns):
        model.load_state_dict(shaken(model))
        own.reseed(generator(0, "trial"))
        watch = Snapshot(model, model.state_dict(keep_vars=True).values() if mode.learns else ())
        with watched_globals(x.device) as drawn:
            mode.enter(model)
            with around or nullcontext():
                scores = model(x.clone())
            if not isinstance(scores, Tensor):
                raise FedreplayError(
                    f"in training, the model returns a {type(scores).__name__}; return one tensor "
                    "of scores (for torchvision's, add +model.aux_logits=false)"
                )
            if mode.learns:
                scores.log_softmax(dim=1)[:, 0].mean().backward()
        gradients = {n: p.grad for n, p in model.named_parameters() if p.grad is not None}
        results = {"": scores, **gradients, **dict(model.named_buffers())}
        copies = {name: t.detach().to_dense().nan_to_num(0, 0, 0) for name, t in results.items()}
        return Trial(scores, copies, drawn, watch.changes())


def made_up_images(
    model: nn.Module, image_shape: tuple[int, ...], count: int = TRIAL_SAMPLES
) -> Tensor:
    noise = generator(0, "made-up images").standard_normal((count, *image_shape))
    return torch.from_numpy(noise).to(next(model.parameters()))


def shaken(model: nn.Module) -> dict[str, Tensor]:
    """Nearby weights of the same signs. First weights hide faults behind their zeros and ones."""
    rng, weights = torch.Generator().manual_seed(0), {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        values = tensor.detach()
        if tensor.requires_grad or name.endswith(("running_mean", "running_var")):
            noise = torch.rand(values.shape, generator=rng).to(values).mul_(0.1)
            weights[name] = torch.where(values == 0, noise, values * (1 + noise))
        else:  # such as a mask, whose zeros and ones have a meaning
            weights[name] = values.clone()
    return weights


def distance(a: Tensor, b: Tensor) -> float:
    """Euclidean, with none between equal infinities."""
    if torch.equal(a, b):
        return 0
    return float(torch.where(a == b, 0, a.double() - b.double()).norm())


@contextmanager
def taking(image_shape: tuple[int, ...]) -> Iterator[None]:
    """Report torch's objections to a pass as one line."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        cause = first_line(error)
        raise FedreplayError(f"the model cannot take images of {image_shape}: {cause}") from error


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
