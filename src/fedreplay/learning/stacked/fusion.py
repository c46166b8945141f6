"""Merging neighbouring layers, where that is faster."""

from dataclasses import replace

import torch
from torch import nn

from fedreplay.learning.stacked.conv import Conv
from fedreplay.learning.stacked.layers import RELU, Dropout, Layer, Norm, Pool
from fedreplay.learning.stacked.nodes import Chain, Node

# The most weights for which our kernels beat torch's, which use bfloat16 where ours do not.
FUSED_WEIGHTS = {"float32": 300_000, "bfloat16": 8_000}


def fused(
    graph: list[Node], probe: nn.Module, device: torch.device, precision: str
) -> tuple[list[Node], bool]:
    """The faster graph, and whether it has kernels of ours."""
    sizes = {name: tensor.numel() for name, tensor in probe.state_dict().items()}
    small_weights = {name for name in sizes if sizes[name] <= FUSED_WEIGHTS[precision]}
    nodes, has_kernels = [], False
    for node in graph:
        operation = node.operation
        if isinstance(operation, Chain):
            layers = folded = _fold_norms(operation.layers)
            if device.type == "cpu":
                layers = _fuse_pools(layers, small_weights)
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
