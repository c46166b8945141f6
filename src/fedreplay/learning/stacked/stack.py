"""A traced model, with neighbouring layers merged where that is faster."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from fedreplay.data.task import Task
from fedreplay.learning.stacked.conv import Conv
from fedreplay.learning.stacked.dense import Linear
from fedreplay.learning.stacked.layers import RELU, Dropout, Layer, Norm, Pool, Step
from fedreplay.learning.stacked.tracing import trace

# The most weights for which our kernels beat torch's, which use bfloat16 where ours do not.
FUSED_WEIGHTS = {"float32": 300_000, "bfloat16": 8_000}


class Stack:
    def __init__(
        self, layers: list[Layer], probe: nn.Module, has_kernels: bool, asks_size: bool
    ) -> None:
        self.layers = layers
        self.parameter_names = [name for name, _ in probe.named_parameters()]
        self.trained = [name for name, p in probe.named_parameters() if p.requires_grad]
        self.has_kernels, self.asks_size = has_kernels, asks_size
        self.dropouts = [layer for layer in layers if isinstance(layer, Dropout)]
        self.mixes_samples = any(isinstance(layer, Norm) and layer.training for layer in layers)

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        for layer in self.layers:
            x = layer(x, step)
        return x

    def with_features(self, x: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        """The scores, and what the last dense layer got."""
        features = []
        for layer in self.layers:
            if isinstance(layer, Linear):
                features.append(x)
            x = layer(x, step)
        return x, features[-1]


def stack_of(probe: nn.Module, task: Task, device: torch.device, precision: str) -> Stack | None:
    """The stacked form of a spare copy on the CPU, in its present mode, or None if it has none."""
    traced = trace(probe, task)
    if traced is None:
        return None
    layers = folded = _fold_norms(traced.layers)
    if device.type == "cpu":
        sizes = {name: tensor.numel() for name, tensor in probe.state_dict().items()}
        layers = _fuse_pools(layers, {n for n in sizes if sizes[n] <= FUSED_WEIGHTS[precision]})
    return Stack(layers, probe, has_kernels=layers is not folded, asks_size=traced.asks_size)


def _fold_norms(layers: list[Layer]) -> list[Layer]:
    folded: list[Layer] = []
    for layer in layers:
        last = folded[-1] if folded else None
        if (
            isinstance(layer, Norm)
            and not layer.training
            and isinstance(last, Conv)
            and not last.norm
        ):
            folded[-1] = replace(last, norm=layer)
        else:
            folded.append(layer)
    return folded


def _fuse_pools(layers: list[Layer], small_weights: set[str]) -> list[Layer]:
    """ReLU, channel dropout and max pooling commute, so any order of them can be fused."""
    for start, conv in enumerate(layers):
        if not (isinstance(conv, Conv) and conv.weight in small_weights and _is_simple(conv)):
            continue
        end, pooled = start + 1, False
        for layer in layers[start + 1 :]:
            if isinstance(layer, Pool) and layer.halves_by_maximum and not pooled:
                pooled = True
            elif not (layer is RELU or (isinstance(layer, Dropout) and layer.shape[1:] == (1, 1))):
                break
            end += 1
        if pooled:
            from fedreplay.learning.stacked.conv_pool import ConvPool

            tail = layers[start + 1 : end]
            fused: list[Layer] = [ConvPool(conv, RELU in tail)]
            fused += [layer for layer in tail if isinstance(layer, Dropout)]
            return [*layers[:start], *fused, *_fuse_pools(layers[end:], small_weights)]
    return layers


def _is_simple(conv: Conv) -> bool:
    return conv.stride == conv.dilation == (1, 1) and conv.groups == len(set(conv.padding)) == 1
