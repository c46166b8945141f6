"""A user's own function as the data or the partition, which is then named by its import path."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

from fedreplay import parts
from fedreplay.errors import FedreplayError


class Choice(Protocol):
    """The settings of the data, or of the partition."""

    name: str
    arguments: dict[str, Any]


def node_of(choice: Choice) -> dict[str, Any]:
    """As any other part is described."""
    return {"_target_": choice.name, **choice.arguments}


def call(kind: str, choice: Choice, offers: Mapping[str, Any]) -> Any:
    node = node_of(choice)
    given = {*node, *parts.offered(kind, node, offers)}
    for name, parameter in parts.signature(kind, node).parameters.items():
        takes_many = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name not in given and parameter.default is parameter.empty and not takes_many:
            raise FedreplayError(
                f"{kind}={choice.name} needs {name}; give it by +{kind}.{name}=..., or name the "
                f"parameter as one of {', '.join(offers)}"
            )
    return parts.build(kind, node, offers)


@contextmanager
def refusing(kind: str, choice: Choice) -> Iterator[None]:
    """Says whose result a refusal is about."""
    try:
        yield
    except FedreplayError as error:
        raise FedreplayError(f"{kind}={choice.name}: {error}") from error
