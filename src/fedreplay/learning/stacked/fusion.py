"""Merging neighbouring layers, where that is faster."""

from dataclasses import replace

import torch
from torch import nn

from fedreplay.learning.stacked.conv import Conv
from fedreplay.learning.stacked.layers import RELU, Dropout, Layer, Norm, Pool
from fedreplay.learning.stacked.nodes import Chain, Node

# The most weights for which our kernels beat torch's, which use bfloat16 where ours do not.
FUSED_WEIGHTS = {"float32": 300_000, "bfloat16": 8_000}
# Beyond this many filters, transforming them costs a small batch more than Winograd's method saves.
WINOGRAD_FILTERS = {"float32": 256 * 256, "bfloat16": 0}


def fused(
    graph: list[Node], probe: nn.Module, device: torch.device, precision: str
) -> tuple[list[Node], bool]:
    """The faster graph, and whether it has kernels of ours."""
    shapes = {name: tensor.shape for name, tensor in probe.state_dict().items()}
    nodes, has_kernels = [], False
    for node in graph:
        operation = node.operation
        if isinstance(operation, Chain):
            layers = folded = _fold_norms(operation.layers)
            if device.type == "cpu":
                layers = _fuse_convolutions(layers, shapes, precision)
            operation, has_kernels = Chain(layers), has_kernels or layers is not folded
        nodes.append(replace(node, operation=operation))
    return nodes, has_kernels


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


def _fuse_convolutions(
    layers: list[Layer], shapes: dict[str, torch.Size], precision: str
) -> list[Layer]:
    for start, conv in enumerate(layers):
        if not (isinstance(conv, Conv) and _is_simple(conv)):
            continue
        shape, tail = shapes[conv.weight], _commuting(layers[start + 1 :])
        is_wide, pools = _is_wide(shape, precision), any(isinstance(x, Pool) for x in tail)
        if is_wide or (pools and shape.numel() <= FUSED_WEIGHTS[precision]):
            from fedreplay.learning.stacked.conv_pool import ConvPool

            fused: list[Layer] = [ConvPool(conv, 2 if pools else 1, RELU in tail, is_wide)]
            fused += [layer for layer in tail if isinstance(layer, Dropout)]
            rest = _fuse_convolutions(layers[start + 1 + len(tail) :], shapes, precision)
            return [*layers[:start], *fused, *rest]
    return layers


def _commuting(layers: list[Layer]) -> list[Layer]:
    """The first layers, while they are ReLU, channel dropout or one max pooling, in any order."""
    pooled = False
    for end, layer in enumerate(layers):
        if isinstance(layer, Pool) and layer.halves_by_maximum and not pooled:
            pooled = True
        elif not (layer is RELU or (isinstance(layer, Dropout) and layer.shape[1:] == (1, 1))):
            return layers[:end]
    return layers


def _is_simple(conv: Conv) -> bool:
    return conv.stride == conv.dilation == (1, 1) and conv.groups == len(set(conv.padding)) == 1


def _is_wide(shape: torch.Size, precision: str) -> bool:
    outputs, inputs, *sides = shape
    fills_vectors = outputs % 16 == inputs % 16 == 0
    is_repaid = outputs * inputs <= WINOGRAD_FILTERS[precision]
    return sides in ([3, 3], [5, 5]) and fills_vectors and is_repaid
