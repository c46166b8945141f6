"""Merging neighbouring layers, where that is faster."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from fedreplay.learning.stacked.conv import Conv
from fedreplay.learning.stacked.layers import RELU, Dropout, GroupNorm, Layer, Norm, Pool
from fedreplay.learning.stacked.nodes import Chain, Join, Node

# The most weights for which our kernels beat torch's, which use bfloat16 where ours do not.
FUSED_WEIGHTS = {"float32": 300_000, "bfloat16": 8_000}
DIRECT_WEIGHTS = {"float32": 20_000, "bfloat16": 0}  # likewise, where no pooling follows
# Beyond this many filters, transforming them costs a small batch more than Winograd's method saves.
WINOGRAD_FILTERS = {"float32": 256 * 256, "bfloat16": 0}
VECTOR = 16  # channels that fill whole registers on every processor

Shapes = dict[str, torch.Size]


def fused(
    graph: list[Node], probe: nn.Module, device: torch.device, precision: str
) -> tuple[list[Node], bool]:
    """The faster graph, and whether it has kernels of ours."""
    shapes = {name: tensor.shape for name, tensor in probe.state_dict().items()}
    nodes = folded = _rewritten(graph, _fold_norms)
    if device.type == "cpu":
        nodes = _rewritten(nodes, partial(_fuse_convolutions, shapes=shapes, precision=precision))
    if device.type == "cpu" and precision == "float32":
        nodes = _rewritten(_fuse_sums(nodes, shapes), partial(_fuse_group_norms, shapes=shapes))
    return nodes, nodes != folded


def _rewritten(graph: list[Node], rewrite: Callable[[list[Layer]], list[Layer]]) -> list[Node]:
    return [
        replace(node, operation=Chain(rewrite(node.operation.layers)))
        if isinstance(node.operation, Chain)
        else node
        for node in graph
    ]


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


def _fuse_convolutions(layers: list[Layer], shapes: Shapes, precision: str) -> list[Layer]:
    for start, conv in enumerate(layers):
        if not (isinstance(conv, Conv) and _is_simple(conv)):
            continue
        shape, is_strided = shapes[conv.weight], conv.stride != (1, 1)
        tail = _commuting(layers[start + 1 :], may_pool=not is_strided)
        is_wide = not is_strided and _is_wide(shape, precision)
        if pools := any(isinstance(layer, Pool) for layer in tail):
            is_small = shape.numel() <= FUSED_WEIGHTS[precision]
        else:
            is_small = shape.numel() <= DIRECT_WEIGHTS[precision] and shape[0] % VECTOR == 0
        if is_wide or is_small:
            from fedreplay.learning.stacked.conv_pool import ConvPool

            fused: list[Layer] = [ConvPool(conv, 2 if pools else 1, RELU in tail, is_wide)]
            fused += [layer for layer in tail if isinstance(layer, Dropout)]
            rest = _fuse_convolutions(layers[start + 1 + len(tail) :], shapes, precision)
            return [*layers[:start], *fused, *rest]
    return layers


def _commuting(layers: list[Layer], may_pool: bool) -> list[Layer]:
    """The first layers, while they are ReLU, channel dropout or one max pooling, in any order."""
    for end, layer in enumerate(layers):
        if isinstance(layer, Pool) and layer.halves_by_maximum and may_pool:
            may_pool = False
        elif not (layer is RELU or (isinstance(layer, Dropout) and layer.shape[1:] == (1, 1))):
            return layers[:end]
    return layers


def _is_simple(conv: Conv) -> bool:
    is_even = len(set(conv.stride)) == len(set(conv.padding)) == 1
    return is_even and conv.dilation == (1, 1) and conv.groups == 1


def _is_wide(shape: torch.Size, precision: str) -> bool:
    outputs, inputs, *sides = shape
    fills_vectors = outputs % VECTOR == inputs % VECTOR == 0
    is_repaid = outputs * inputs <= WINOGRAD_FILTERS[precision]
    return sides in ([3, 3], [5, 5]) and fills_vectors and is_repaid


def _fuse_group_norms(layers: list[Layer], shapes: Shapes) -> list[Layer]:
    for start, norm in enumerate(layers):
        if isinstance(norm, GroupNorm) and _has_kernel(norm, shapes):
            from fedreplay.learning.stacked.group_norm import NormRelu

            relu = layers[start + 1 : start + 2] == [RELU]
            rest = _fuse_group_norms(layers[start + (2 if relu else 1) :], shapes)
            return [*layers[:start], NormRelu(norm, relu), *rest]
    return layers


def _fuse_sums(graph: list[Node], shapes: Shapes) -> list[Node]:
    """A residual sum takes over the group norm before it and the ReLU behind it."""
    nodes, uses = list(graph), Counter(index for node in graph for index in node.inputs)
    for place, (join, after) in enumerate(pairwise(graph)):
        if join.operation != Join(torch.add):
            continue
        for source, before in enumerate(nodes[:place]):
            layers = _layers(before)
            if not (layers and before.outputs[0] in join.inputs and uses[before.outputs[0]] == 1):
                continue
            if isinstance(norm := layers[-1], GroupNorm) and _has_kernel(norm, shapes):
                from fedreplay.learning.stacked.group_norm import NormRelu, NormSum

                is_only_reader = after.inputs == join.outputs and uses[join.outputs[0]] == 1
                relu = is_only_reader and _layers(after)[:1] == [RELU]
                inputs = join.inputs if join.inputs[0] in before.outputs else join.inputs[::-1]
                nodes[source] = replace(before, operation=Chain(layers[:-1]))
                nodes[place] = Node(NormSum(NormRelu(norm, relu)), inputs, join.outputs)
                if relu:
                    nodes[place + 1] = replace(after, operation=Chain(_layers(after)[1:]))
                break
    return nodes


def _layers(node: Node) -> list[Layer]:
    return node.operation.layers if isinstance(node.operation, Chain) else []


def _has_kernel(norm: GroupNorm, shapes: Shapes) -> bool:
    return bool(norm.weight and norm.bias and shapes[norm.weight][0] % VECTOR == 0)
