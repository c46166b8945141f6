"""The parent of one machine's client agents. Runs as a `Child`.

It imports torch and receives the data once. On Linux each client is then a fork that shares both,
and starts in milliseconds.
"""

import gc

gc.disable()  # as in `uncollected`; each client turns it on again

import multiprocessing
import sys
import traceback
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load

from fedreplay.agents.account import Account
from fedreplay.agents.client import run_client
from fedreplay.agents.loaded import LoadedCode
from fedreplay.agents.processes import Parent, report
from fedreplay.agents.site import OwnData
from fedreplay.data.dataset import Samples
from fedreplay.errors import FedreplayError
from fedreplay.learning.stacked.conv_pool import compile_kernels
from fedreplay.learning.stacked.dense_chain import compile_dense_kernels
from fedreplay.settings import settings_from

MAX_REPORT = 3000  # characters that one write to a pipe keeps whole
Arrays = dict[str, NDArray[Any]]


def _live(run: dict[str, Any], arrays: dict[str, Arrays], order: dict[str, Any]) -> None:
    gc.enable()
    sys.stdout = sys.stderr  # a model's own prints must not pass for events
    torch.set_num_threads(1)
    try:
        LoadedCode(**run["code"]).adopt()
        settings = settings_from(run["settings"])
        settings.workers = order["workers"]
        splits = {
            split: (_samples(run["splits"][split], arrays[split]), np.array(rows, np.intp))
            for split, rows in order["rows"].items()
        }
        samples, rows = splits.pop("train")
        data = OwnData(tuple(run["classes"]), samples, rows, held_out=splits)
        account = Account(**order["account"])
        run_client(account, order["server"], settings, data, Path(run["memories"]))
    except Exception as error:  # noqa: BLE001 - the server must hear of any failure
        text = str(error) if isinstance(error, FedreplayError) else traceback.format_exc()
        report({"failure": f"client {order['start']} failed: {text[-MAX_REPORT:]}"})


def _samples(fields: dict[str, Any], arrays: Arrays) -> Samples:
    tensors: dict[str, Any] = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return Samples(**fields, **tensors)


def _main() -> None:
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    torch.set_num_threads(1)  # a fork cannot use its parent's threads
    compile_kernels()
    compile_dense_kernels()
    report({"warm": True})
    parent = Parent()
    run = parent.command()
    arrays = {split: load(parent.receive()) for split in run["splits"]}
    gc.freeze()
    clients: dict[int, Any] = {}
    while True:
        ready = wait([parent.connection, *(process.sentinel for process in clients.values())])
        for client in [client for client in clients if clients[client].sentinel in ready]:
            clients[client].join()
            report({"ended": client, "status": clients.pop(client).exitcode})
        if parent.connection in ready:
            order = parent.command()
            client = order.get("start", order.get("stop"))
            if client in clients:
                clients.pop(client).kill()
            if "start" in order:
                clients[client] = context.Process(target=_live, args=(run, arrays, order))
                clients[client].start()


if __name__ == "__main__":
    _main()
