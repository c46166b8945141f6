"""A traced model, with neighbouring layers merged where that is faster."""

from collections import Counter
from dataclasses import replace

import torch
from torch import Tensor, nn

from fedreplay.data.task import Task
from fedreplay.learning.stacked.conv import Conv
from fedreplay.learning.stacked.dense import Linear
from fedreplay.learning.stacked.layers import RELU, Dropout, Layer, Norm, Pool, Positionwise, Step
from fedreplay.learning.stacked.nodes import Call, Chain, Node
from fedreplay.learning.stacked.recording import INPUT, Recording, record
from fedreplay.learning.stacked.tracing import trace

# The most weights for which our kernels beat torch's, which use bfloat16 where ours do not.
FUSED_WEIGHTS = {"float32": 300_000, "bfloat16": 8_000}


class Stack:
    def __init__(
        self,
        nodes: list[Node],
        dropouts: list[Dropout],
        recording: Recording,
        probe: nn.Module,
        has_kernels: bool,
    ) -> None:
        self._nodes, self._output = nodes, recording.output
        self.dropouts, self.has_kernels = dropouts, has_kernels
        self.layers = [layer for node in nodes for layer in _layers_of(node)]
        self.parameter_names = [name for name, _ in probe.named_parameters()]
        self.trained = [name for name, p in probe.named_parameters() if p.requires_grad]
        self.mixes_samples = any(
            isinstance(layer, Norm) and layer.training for layer in self.layers
        )
        # A call that we do not know, such as `split`, is trusted only at sizes that were checked.
        self.has_calls = any(isinstance(layer, Call) for layer in self.layers)
        self.asks_size = recording.asks_size or self.has_calls
        last_uses = {index: place for place, node in enumerate(nodes) for index in node.inputs}
        self._spent = [
            {index for index in node.inputs if last_uses[index] == place} - {self._output}
            for place, node in enumerate(nodes)
        ]

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        return self._run(x, step, None)

    def with_features(self, x: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        """The scores, and what the last dense layer got."""
        features: list[Tensor] = []
        return self._run(x, step, features), features[-1].flatten(2)

    def _run(self, x: Tensor, step: Step, features: list[Tensor] | None) -> Tensor:
        values = {INPUT: x}
        for node, spent in zip(self._nodes, self._spent, strict=True):
            inputs = [values[index] for index in node.inputs]
            for index in spent:
                del values[index]
            if isinstance(node.operation, Chain):
                x = inputs.pop()
                for layer in node.operation.layers:
                    if features is not None and isinstance(layer, Linear | Positionwise):
                        features.append(x)
                    x = layer(x, step)
                values[node.outputs[0]] = x
            else:
                values.update(zip(node.outputs, node.operation(inputs, step), strict=True))
        return values[self._output]


def stack_of(probe: nn.Module, task: Task, device: torch.device, precision: str) -> Stack | None:
    """The stacked form of a spare copy on the CPU, in its present mode, or None if it has none."""
    recording = record(probe, task)
    traced = recording and trace(recording, device)
    if recording is None or traced is None:
        return None
    sizes = {name: tensor.numel() for name, tensor in probe.state_dict().items()}
    small_weights = {name for name in sizes if sizes[name] <= FUSED_WEIGHTS[precision]}
    nodes, has_kernels = [], False
    for node in _chained(_needed(traced.nodes, recording.output), recording.output):
        operation = node.operation
        if isinstance(operation, Chain):
            layers = folded = _fold_norms(operation.layers)
            if device.type == "cpu":
                layers = _fuse_pools(layers, small_weights)
            operation, has_kernels = Chain(layers), has_kernels or layers is not folded
        nodes.append(replace(node, operation=operation))
    return Stack(nodes, traced.dropouts, recording, probe, has_kernels)


def _layers_of(node: Node) -> list[object]:
    return [*node.operation.layers] if isinstance(node.operation, Chain) else [node.operation]


def _needed(nodes: list[Node], output: int) -> list[Node]:
    """Those that lead to the output, or to a batch norm, which has statistics to keep."""
    wanted, kept = {output}, []
    for node in reversed(nodes):
        if wanted & set(node.outputs) or any(isinstance(x, Norm) for x in _layers_of(node)):
            wanted = wanted - set(node.outputs) | set(node.inputs)
            kept.append(node)
    return kept[::-1]


def _chained(nodes: list[Node], output: int) -> list[Node]:
    """Neighbouring chains become one, where nothing else uses the value between them."""
    uses = Counter([output, *(index for node in nodes for index in node.inputs)])
    merged = nodes[:1]
    for node in nodes[1:]:
        last = merged[-1]
        if (
            isinstance(last.operation, Chain)
            and isinstance(node.operation, Chain)
            and last.outputs == node.inputs
            and uses[node.inputs[0]] == 1
        ):
            chain = Chain(last.operation.layers + node.operation.layers)
            merged[-1] = Node(chain, last.inputs, node.outputs)
        else:
            merged.append(node)
    return merged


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
