"""The `model` that an algorithm's hooks get."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from fedreplay.errors import FedreplayError
from fedreplay.learning.dropout import KeyedDropout, Masks
from fedreplay.learning.local import LocalTraining, arithmetic, training_mode
from fedreplay.learning.norms import lone_sample
from fedreplay.learning.replicas import Replica
from fedreplay.learning.weights import Weights


class Model:
    """Stands for the user's module, whose attributes and methods it passes on.

    A call also applies the run's precision, and dropout masks that are the same on every path.
    """

    def __init__(
        self, replica: Replica, training: LocalTraining, masks: Masks, last_layer: str | None
    ) -> None:
        self._replica, self._settings, self._last_layer = replica, training, last_layer
        self._masks, self._dtype = masks, next(replica.model.parameters()).dtype
        self._other_weights: Weights | None = None
        self.replayed = replica.replayed

    def __call__(self, inputs: Tensor) -> Tensor:
        replica = self._replica
        dropout = KeyedDropout(self._masks) if replica.has_dropout else nullcontext()
        with (
            self.for_batch_of(len(inputs)),
            arithmetic(self._settings.precision, inputs.device),
            dropout,
        ):
            outputs = self._forward(replica.arrange(inputs))
        return outputs.to(self._dtype)

    def with_features(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The scores and, from the same pass, what the last layer got: [sample, feature]."""
        if self._last_layer is None:
            raise FedreplayError(
                "the algorithm asks for the model's features, and the model has no last layer; "
                "let a module such as nn.Linear make its scores"
            )
        seen: list[Tensor] = []
        layer = self._replica.model.get_submodule(self._last_layer)
        with layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
            scores = self(inputs)
        return scores, seen[-1].flatten(1).to(scores.dtype)

    def at(self, weights: Weights) -> Self:
        """The model with these weights in place of its own, evaluating and without gradients."""
        other = copy.copy(self)
        other._other_weights = dict(weights)
        return other

    def train(self, mode: bool = True) -> Self:
        if mode:
            training_mode(self._replica.model, self._settings.freeze_norm)
        else:
            self._replica.model.eval()
        return self

    def eval(self) -> Self:
        return self.train(mode=False)

    def for_batch_of(self, size: int) -> AbstractContextManager[None]:
        is_lone = size == 1 and self._other_weights is None
        return lone_sample(self._replica.model) if is_lone else nullcontext()

    def restart_dropout(self) -> None:
        self._masks.restart()

    def _forward(self, x: Tensor) -> Tensor:
        module, weights = self._replica.model, self._other_weights
        if weights is None:
            return module(x)  # type: ignore[no-any-return]
        with torch.no_grad(), _evaluating(module):
            return torch.func.functional_call(module, weights, x, tie_weights=False)  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._replica.model, name)

    def __getitem__(self, index: Any) -> Any:
        return self._replica.model[index]  # type: ignore[index]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = copy.copy(self)
        other._replica = replace(self._replica, model=copy.deepcopy(self._replica.model, memo))
        other._masks = copy.deepcopy(self._masks)
        return other


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """Not by `eval`, which a model may override to change its weights."""
    training = [layer for layer in module.modules() if layer.training]
    try:
        for layer in training:
            layer.training = False
        yield
    finally:
        for layer in training:
            layer.training = True
