"""Gradient hooks that are affine, as FedProx's and SCAFFOLD's are, read off one call.

The hook gets symbols in place of the parameters and gradients. They have no values to branch on,
and can only be added and scaled, so what it makes of them holds for every step.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedreplay.learning.client import Client
from fedreplay.learning.hooks import Hooks
from fedreplay.learning.stacked.lifting import UnliftableError


@dataclass(frozen=True)
class Correction:
    """The optimizer gets scale * gradient + pull * parameter + shift[name]."""

    scale: float
    pull: float
    shift: dict[str, Tensor | float]  # without the zeros


def correction_of(hooks: Hooks, client: Client) -> Correction:
    """What the hook does in each of this client's steps. It raises if that cannot be said."""
    if hooks.gradients_hook is None:
        return Correction(1.0, 0.0, {})
    trees = [MappingProxyType(tree) for tree in (client.received, client.message, client.memory)]
    view = _Facts._make([*trees, *(getattr(client, name) for name in _Facts._fields[len(trees) :])])
    tensors = [client.class_counts, *(tensor for tree in trees for tensor in tree.values())]
    names, versions = hooks.parameter_names, [tensor._version for tensor in tensors]
    parameters = {name: _Symbol(name, scale=0.0, pull=1.0) for name in names}
    gradients = {name: _Symbol(name, scale=1.0, pull=0.0) for name in names}
    found: Any = hooks.gradients_hook(view, parameters, gradients)
    if versions != [tensor._version for tensor in tensors]:
        raise UnliftableError("changes its memory, or what it received, in a step")
    factors = {(found[name].scale, found[name].pull) for name in names}
    if len(factors) > 1 or any(found[name].name != name for name in names):
        raise UnliftableError("does not treat all parameters alike")
    shift = {name: found[name].shift for name in names if found[name].shift is not None}
    return Correction(*factors.pop(), shift)


class _Facts(NamedTuple):
    """What a hook may read of a client, none of which changes within a round."""

    received: Mapping[str, Tensor]
    message: Mapping[str, Tensor]
    memory: Mapping[str, Tensor]
    class_counts: Tensor
    id: int
    round: int
    lr: float
    samples: int
    steps: int
    effective_steps: float


@dataclass(frozen=True, eq=False)
class _Symbol:  # noqa: PLW1641
    """scale * gradient + pull * parameter + shift, for the parameter of this name."""

    name: str
    scale: float
    pull: float
    shift: Any = None

    def add(self, other: Any, *, alpha: float = 1) -> _Symbol:
        if not isinstance(other, _Symbol):
            other = _Symbol(self.name, 0.0, 0.0, other)
        if other.name != self.name:
            raise UnliftableError("mixes parameters")
        other = other if alpha == 1 else other * alpha
        shift = other.shift if self.shift is None else self.shift
        if self.shift is not None and other.shift is not None:
            shift = self.shift + other.shift
        return _Symbol(self.name, self.scale + other.scale, self.pull + other.pull, shift)

    def sub(self, other: Any, *, alpha: float = 1) -> _Symbol:
        return self.add(other, alpha=-alpha)

    def mul(self, factor: Any) -> _Symbol:
        if not (isinstance(factor, Real) or (isinstance(factor, Tensor) and factor.dim() == 0)):
            raise UnliftableError("multiplies by more than a number")
        factor = float(factor)
        shift = None if self.shift is None else self.shift * factor
        return _Symbol(self.name, self.scale * factor, self.pull * factor, shift)

    def __truediv__(self, divisor: Any) -> _Symbol:
        return self.mul(1 / divisor)

    def __neg__(self) -> _Symbol:
        return self * -1

    def __rsub__(self, other: Any) -> _Symbol:
        return self.mul(-1).add(other)

    __add__ = __radd__ = add
    __sub__ = sub
    __mul__ = __rmul__ = mul
    # Python's own answers to these would be wrong, and nothing would say so.
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __bool__ = __eq__ = None  # type: ignore[assignment]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.add, torch.sub, torch.mul) and isinstance(args[0], cls):
            return getattr(args[0], func.__name__)(*args[1:], **kwargs or {})
        return NotImplemented  # for an operator, Python then tries the reflected one
