"""A model's stacked form: a graph that computes its scores for several clients at once."""

import copy
from collections import Counter
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from fedreplay.data.task import Task
from fedreplay.learning.stacked.dense import Linear
from fedreplay.learning.stacked.fusion import fused
from fedreplay.learning.stacked.layers import BatchCounter, Dropout, Layer, Norm, Positionwise, Step
from fedreplay.learning.stacked.nodes import Call, Chain, Node
from fedreplay.learning.stacked.recording import INPUT, Recording, record
from fedreplay.learning.stacked.tracing import trace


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
        self.is_chain, self.values = len(nodes) == 1, recording.values_a_sample()
        self.layers = [layer for node in nodes for layer in _layers_of(node)]
        self.parameter_names = [name for name, _ in probe.named_parameters()]
        self.trained = [name for name, p in probe.named_parameters() if p.requires_grad]
        live = [layer for layer in self.layers if isinstance(layer, Norm) and layer.training]
        self.mixes_samples = bool(live)
        self.changing = {  # the weights that a step may change
            *self.trained,
            *(name for norm in live for name in (norm.mean, norm.variance)),
            *(layer.name for layer in self.layers if isinstance(layer, BatchCounter)),
        }
        # A call that we do not know, such as `split`, is trusted only at sizes that were checked.
        self.calls = sum(isinstance(layer, Call) for layer in self.layers)
        self.asks_size = recording.asks_size or self.calls > 0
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

    @property
    def tail(self) -> list[Layer]:
        """The chain of layers that ends in the scores, if there is one."""
        last = self._nodes[-1]
        gives_scores = last.outputs == (self._output,)
        return last.operation.layers if isinstance(last.operation, Chain) and gives_scores else []

    def without_last(self, count: int) -> Self:
        """It gives what the last `count` layers of the tail get."""
        cut = copy.copy(self)
        last = replace(self._nodes[-1], operation=Chain(self.tail[:-count]))
        cut._nodes, cut.layers = [*self._nodes[:-1], last], self.layers[:-count]
        return cut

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
    traced = trace(recording, device) if recording else None
    if recording is None or traced is None:
        return None
    graph = _chained(_needed(traced.nodes, recording.output), recording.output)
    nodes, has_kernels = fused(graph, probe, device, precision)
    # torch's own LSTM is about as fast as our kernel for one client. Its GRU is far from that.
    has_kernels |= any(call.function is torch.gru for call in recording.records)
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
