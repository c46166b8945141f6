"""Parts that cannot work together, refused before the first round."""

from collections.abc import Iterator

from fedreplay.errors import FedreplayError
from fedreplay.learning.aggregation import FedAvg
from fedreplay.learning.algorithm import Algorithm
from fedreplay.rounds.edge import EdgeState


def refuse_misfits(edge: EdgeState) -> None:
    for reason in _misfits(edge):
        raise FedreplayError(reason)


def _misfits(edge: EdgeState) -> Iterator[str]:
    if not edge.setup:
        return
    s, hooks = edge.settings, edge.setup.hooks
    algorithm = f"algorithm {type(edge.algorithm).__name__}"
    aggregator = f"aggregator {type(edge.aggregator).__name__}"
    if edge.k < (fewest := edge.abilities.fewest_updates):
        yield (
            f"{aggregator} needs {fewest} updates a round, and an edge picks {edge.k}; "
            "raise clients_per_round or clients, or use another aggregator"
        )
    if edge.abilities.wants_validation and not edge.setup.task.classes:
        yield (
            f"selector {type(edge.selector).__name__} wants a validation accuracy, and this data's "
            "target is a number; use another selector"
        )
    if edge.setup.task.classes and (s.stop_at or 0) > 1:
        yield f"stop_at={s.stop_at:g} is no accuracy; give it from 0 to 1, such as 0.97"
    if edge.algorithm.needs_sgd and s.optimizer != "sgd":
        yield (
            f"{algorithm} works out how far a client's steps travel, which only holds for SGD; "
            f"use optimizer=sgd, not {s.optimizer}"
        )
    if type(edge.aggregator) is not FedAvg:
        if not edge.weights:
            yield f"{aggregator} would have no effect, since {algorithm} shares no weights"
        if not _may_call_aggregator(edge.algorithm):
            yield (
                f"{aggregator} would have no effect, since {algorithm} aggregates by itself; "
                "let it call super().aggregate"
            )
    if hooks.first_personal and s.transfer.enabled and s.edges > 1:
        yield f"transfer needs whole models, and {algorithm} keeps weights personal; turn it off"
    if hooks.first_personal and s.evaluate_clients:
        yield (
            f"evaluate_clients scores whole updates, and {algorithm} keeps weights personal; "
            "leave it out, and read client_accuracy"
        )


def _may_call_aggregator(algorithm: Algorithm) -> bool:
    """Unless it overrides `aggregate`, and none of its methods so much as names another."""
    kinds = [kind for kind in type(algorithm).__mro__ if kind not in Algorithm.__mro__]
    if not any("aggregate" in vars(kind) for kind in kinds):
        return True
    methods = (member for kind in kinds for member in vars(kind).values())
    return any("aggregate" in m.__code__.co_names for m in methods if hasattr(m, "__code__"))
