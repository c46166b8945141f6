"""A workload as a Flower app. Flower is imported late, once its telemetry is off."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.textbook import Work, load_work
from fedreplay.learning.weights import Weights


def flower(source: tuple[str, bool], round_ended: Callable[[], None]) -> Weights:
    """One single-threaded actor a core, or one a client if that keeps all cores busy to the end."""
    from flwr.app import ArrayRecord
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.simulation import run_simulation

    work, final = load_work(*source), Weights()

    def train(message: Any, context: Any) -> Any:
        torch.set_num_threads(1)
        return _train(load_work(*source), message, context)

    def coordinate(grid: Any, _: Any) -> None:
        while len(nodes := sorted(grid.get_node_ids())) < len(work.clients):
            time.sleep(0.1)
        result = _strategy(work, nodes).start(
            grid,
            ArrayRecord(work.start),
            work.settings.rounds,
            evaluate_fn=lambda round, _: round_ended() if round else None,
        )
        final.update(result.arrays.to_torch_state_dict())

    client, server, cores = ClientApp(), ServerApp(), torch.get_num_threads()
    client.train()(train)
    server.main()(coordinate)
    actors = work.cohort if work.cohort < 2 * cores else cores
    ray = {"num_cpus": actors, "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    backend = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": ray}
    run_simulation(server, client, len(work.clients), backend_config=backend)
    return final


def _train(work: Work, message: Any, context: Any) -> Any:
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

    pick, records = message.content["pick"], {}
    client, round = pick["client"], pick["round"]
    received = message.content["arrays"].to_torch_state_dict()
    model = work.network(received)
    if work.is_scaffold:
        control = message.content["control"].to_torch_state_dict()
        own = {name: torch.zeros_like(c) for name, c in control.items()}
        if "control" in context.state:
            own = context.state["control"].to_torch_state_dict()
        corrections = [c - own[name] for name, c in control.items()]
        weights, count = work.train(model, client, round, corrections)
        travelled = math.ceil(count / work.settings.batch_size) * work.settings.lr
        change = {n: (received[n] - weights[n]) / travelled - c for n, c in control.items()}
        context.state["control"] = ArrayRecord({n: c + change[n] for n, c in own.items()})
        records["change"] = ArrayRecord(change)
    else:
        weights, count = work.train(model, client, round)
    records |= {"arrays": ArrayRecord(weights), "metrics": MetricRecord({"num-examples": count})}
    return Message(RecordDict(records), reply_to=message)


def _strategy(work: Work, nodes: list[int]) -> Any:
    """Flower's FedAvg on the clients that we pick, and SCAFFOLD's control if it is asked for."""
    from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
    from flwr.serverapp.strategy import FedAvg

    control = {name: torch.zeros_like(p) for name, p in work.network().named_parameters()}

    class SamePicks(FedAvg):  # type: ignore[misc]
        def configure_train(self, server_round: int, arrays: Any, *_: Any) -> Any:
            shared = {"arrays": arrays}
            if work.is_scaffold:
                shared["control"] = ArrayRecord(control)
            return [
                Message(
                    RecordDict(
                        shared | {"pick": ConfigRecord({"client": client, "round": server_round})}
                    ),
                    nodes[client],
                    MessageType.TRAIN,
                )
                for client in work.picks(server_round)
            ]

        def aggregate_train(self, server_round: int, replies: Any) -> Any:
            replies = list(replies)
            for reply in replies:
                if reply.has_error():
                    raise RuntimeError(reply.error.reason)
                if work.is_scaffold:
                    for name, change in reply.content.pop("change").to_torch_state_dict().items():
                        control[name] += change / len(nodes)
            return super().aggregate_train(server_round, replies)

    return SamePicks(fraction_evaluate=0)
