"""Models, algorithms, selectors and aggregators, made from their `_target_`."""

import copy
import inspect
import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import is_dataclass
from numbers import Integral
from types import NoneType
from typing import Any, get_args

from fedreplay.errors import FedreplayError


def locate(kind: str, node: Mapping[str, Any]) -> Callable[..., Any]:
    """The class or function that a node names."""
    target = str(node.get("_target_"))
    try:
        found = _resolve(target)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise FedreplayError(f"{kind}._target_={target} cannot be loaded: {error}") from error
    if not callable(found):
        raise FedreplayError(f"{kind}._target_={target} must name a class or a function")
    return found  # type: ignore[no-any-return]


def _resolve(target: str) -> Any:
    """An attribute comes before a module of its name, as `torchvision.models.alexnet` needs."""
    home, _, name = target.rpartition(".")
    if home and hasattr(parent := pkgutil.resolve_name(home), name):
        return getattr(parent, name)
    return pkgutil.resolve_name(target)


def signature(kind: str, node: Mapping[str, Any]) -> inspect.Signature:
    """Of the node's target. Its annotations may name what only a type checker imports."""
    if sys.version_info < (3, 14):
        return inspect.signature(locate(kind, node))
    from annotationlib import Format

    return inspect.signature(locate(kind, node), annotation_format=Format.FORWARDREF)


def offered(kind: str, node: Mapping[str, Any], offers: Mapping[str, Any]) -> dict[str, Any]:
    """The offers that the node's target gets: those that it names, unless the node has that key,
    or the parameter is plainly meant for another kind of value, as `robust=False` is."""
    named = signature(kind, node).parameters
    return {
        name: offers[name]
        for name, parameter in named.items()
        if name in offers and name not in node and _suits(offers[name], parameter)
    }


def _suits(offer: Any, parameter: inspect.Parameter) -> bool:
    if parameter.default is not None and parameter.default is not parameter.empty:
        return _kind(parameter.default) is _kind(offer)
    annotated = set(get_args(parameter.annotation) or [parameter.annotation]) - {NoneType}
    return not (is_dataclass(offer) and annotated <= {bool, int, float, str})


def _kind(value: Any) -> type:
    kinds = (bool, str, Integral, Mapping, Collection)
    return next((kind for kind in kinds if isinstance(value, kind)), type(value))


def build(kind: str, node: Mapping[str, Any], offers: Mapping[str, Any]) -> Any:
    """Call the node's target with the node's other keys, and with the offers that it names."""
    target = locate(kind, node)
    arguments = offered(kind, node, offers)
    arguments |= {key: value for key, value in node.items() if key != "_target_"}
    try:
        signature(kind, node).bind(**arguments)
    except TypeError as error:
        raise FedreplayError(f"{kind} {node['_target_']}: {error}") from error
    return target(**copy.deepcopy(arguments))  # so that it cannot change the run's settings
