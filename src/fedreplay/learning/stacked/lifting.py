"""An algorithm's hooks, written for one client, run for a tile's lanes at once under `vmap`.

What cannot be lifted raises an error, and the round takes the plain loop.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from fedreplay.learning.client import Client, Setup
from fedreplay.learning.local import Cohort, arithmetic
from fedreplay.learning.plain import adjusted, checked_losses
from fedreplay.learning.stacked.layers import Step, stacked
from fedreplay.learning.stacked.stack import Stack
from fedreplay.learning.stacked.vmap import LaneAxis, vmapped
from fedreplay.learning.weights import Tree, Weights

NUMBERS = ("samples", "steps", "effective_steps")


class UnliftableError(Exception):
    """The message ends the sentence "the algorithm ..."."""


class Lifted:
    """The hooks of a tile's clients, which must have memories of the same names and shapes."""

    def __init__(
        self, setup: Setup, cohort: Cohort, clients: Sequence[Client], like: Tensor
    ) -> None:
        self.setup, self.cohort, self._count = setup, cohort, len(clients)
        facts = {name: like.new_tensor([getattr(c, name) for c in clients]) for name in NUMBERS}
        self._own = {
            "facts": facts | {"class_counts": torch.stack([c.class_counts for c in clients])},
            "memory": _stacked_trees([client.memory for client in clients]),
            "personal": _stacked_trees([client.personal for client in clients]),
        }
        # Copies, which lie in memory as the stacked weights do.
        self.shared, self.message = (
            {name: stacked([tensor])[0] for name, tensor in tree.items()}
            for tree in (cohort.weights, cohort.message)
        )
        self._first_versions = self._versions()

    def losses(
        self, lanes: slice, x: Tensor, labels: Tensor, step: Step, stacks: "Stacks"
    ) -> Tensor:
        hooks, passes = self.setup.hooks, list[None]()
        with vmapped(len(x)) as axis:
            client: Any = LiftedClient(self, lanes, axis)
            model: Any = LiftedModel(stacks, step, axis, x.shape, self.setup, passes)
            targets = axis.hide(labels)
            losses = hooks.algorithm.loss(client, model, axis.hide(x), targets)
            losses = axis.show(checked_losses(losses, targets, hooks))
        if stacks.training.dropouts and len(passes) != 1:
            raise UnliftableError("does not run a model with dropout exactly once in a step")
        return losses

    def gradients(self, lanes: slice, parameters: Tree, gradients: Tree) -> Tree:
        hooks, training = self.setup.hooks, self.setup.training
        with vmapped(lanes.stop - lanes.start) as axis:
            client = LiftedClient(self, lanes, axis)
            given = (axis.hide_all(parameters), axis.hide_all(gradients))
            result = adjusted(client, *given, hooks.gradients_hook, hooks, training)
            return {name: axis.show(gradient) for name, gradient in result.items()}

    def own(self, part: str, lanes: slice) -> Tree:
        is_all = lanes.stop - lanes.start == self._count
        return self._own[part] if is_all else {n: t[lanes] for n, t in self._own[part].items()}

    def check_unchanged(self) -> None:
        if self._versions() != self._first_versions:
            raise UnliftableError("changes its memory, or what it received, in a step")

    def _versions(self) -> list[int]:
        trees = (*self._own.values(), self.shared, self.message)
        return [tensor._version for tree in trees for tensor in tree.values()]


class LiftedClient:
    """A `Client` whose own values have a hidden axis of lanes. It can only be read."""

    def __init__(self, lifted: Lifted, lanes: slice, axis: LaneAxis) -> None:
        vars(self).update(_lifted=lifted, _lanes=lanes, _axis=axis, task=lifted.setup.task)
        vars(self).update(round=lifted.cohort.round, lr=lifted.cohort.lr)
        vars(self).update(message=MappingProxyType(lifted.message))

    @cached_property
    def received(self) -> Mapping[str, Tensor]:
        return MappingProxyType(self._lifted.shared | self._hidden("personal"))

    @cached_property
    def memory(self) -> Mapping[str, Tensor]:
        return MappingProxyType(self._hidden("memory"))

    def __getattr__(self, name: str) -> Any:
        # Not `id`: as a tensor it would be found in no set or dict, and nothing would say so.
        if name not in (*NUMBERS, "class_counts"):
            raise UnliftableError(f"uses client.{name} in a step")
        return self._axis.hide(self._lifted.own("facts", self._lanes)[name])

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise UnliftableError(f"sets client.{name} in a step")

    def _hidden(self, part: str) -> Tree:
        return self._axis.hide_all(self._lifted.own(part, self._lanes))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Stacks:
    training: Stack
    evaluation: Stack | None  # for a loss that runs the model at other weights


@dataclass(frozen=True)
class LiftedModel:
    """A `Model` that steps out of `vmap` to run the stacked form."""

    _stacks: Stacks
    _step: Step
    _axis: LaneAxis
    _input_shape: torch.Size
    _setup: Setup
    _passes: list[None]  # an entry for each one in training mode
    _other_weights: Weights | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._run(inputs, with_features=False)[0]

    def with_features(self, inputs: Tensor) -> list[Tensor]:
        return self._run(inputs, with_features=True)

    def at(self, weights: Weights) -> Self:
        return replace(self, _other_weights=dict(weights))

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        stack = self._stacks.training
        for name in stack.parameter_names:
            parameter = self._axis.hide(self._step.weights[name])
            yield name, parameter.as_subclass(_Trained) if name in stack.trained else parameter

    def parameters(self) -> Iterator[Tensor]:
        return (parameter for _, parameter in self.named_parameters())

    def __getattr__(self, name: str) -> NoReturn:
        raise UnliftableError(f"uses model.{name} in a step")

    def _run(self, inputs: Tensor, with_features: bool) -> list[Tensor]:
        axis, stack, step = self._axis, self._stacks.training, self._step
        x, learns = axis.show(inputs), self._other_weights is None
        if x.shape != self._input_shape:
            raise UnliftableError("runs the model on a batch of another shape")
        if self._other_weights is None:
            self._passes.append(None)
        elif self._stacks.evaluation is None:
            raise UnliftableError("evaluates a model that has no stacked form for that")
        else:
            others = {name: axis.show(tensor) for name, tensor in self._other_weights.items()}
            weights = {name: tensor.detach() for name, tensor in (step.weights | others).items()}
            stack, step = self._stacks.evaluation, Step(weights)
        with (
            axis.outside(),
            torch.set_grad_enabled(learns and torch.is_grad_enabled()),
            arithmetic(self._setup.training.precision, x.device),
        ):
            results = stack.with_features(x, step) if with_features else (stack(x, step),)
        dtype = step.weights[stack.parameter_names[0]].dtype  # the inputs may be tokens
        return [axis.hide(result.to(dtype)) for result in results]


class _Trained(Tensor):
    """Within `vmap`, no tensor admits to `requires_grad`, and a loss may filter by that."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    requires_grad = True


def _stacked_trees(trees: list[Tree]) -> Tree:
    return {name: stacked([tree[name] for tree in trees]) for name in trees[0]}
