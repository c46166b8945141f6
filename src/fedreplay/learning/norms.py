"""Batch norm where PyTorch has no answer: a batch that gives a channel only one value."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedreplay.errors import FedreplayError


@contextmanager
def lone_sample(model: nn.Module) -> Iterator[None]:
    """Within this, a layer that gets one value a channel uses its running statistics."""
    with ExitStack() as undo:
        for layer in model.modules():
            if isinstance(layer, _BatchNorm) and layer.training:
                undo.enter_context(layer.register_forward_pre_hook(_choose_statistics))
                undo.callback(layer.train)
        yield


def _choose_statistics(layer: _BatchNorm, inputs: tuple[Tensor, ...]) -> None:
    layer.training = inputs[0].numel() > layer.num_features
    if not layer.training and layer.running_mean is None:
        raise FedreplayError(
            f"{type(layer).__name__} with track_running_stats=False cannot normalize a batch of "
            "one sample; let it track them, or choose a batch_size that leaves no such batch"
        )
