"""fedreplay-ui: MLflow's pages for a results folder, on a free loopback port."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from fedreplay.errors import FedreplayError
from fedreplay.jobs.console import command

TRAINING = "?workflowType=machine_learning"  # rather than the pages for language models


def main() -> None:
    parser = argparse.ArgumentParser("fedreplay-ui", description=__doc__)
    parser.add_argument("results_dir", nargs="?", default="results")
    parser.add_argument("--port", type=int, default=0)
    options = parser.parse_args()
    with command():
        from fedreplay.tracking.export import tag_flaws
        from fedreplay.tracking.store import Store

        store = Store(options.results_dir, only_reading=True)
        newest = store.runs()
        tag_flaws(store, newest)
        with socket.create_server(("127.0.0.1", options.port)) as probe:
            port = probe.getsockname()[1]
        server = subprocess.Popen(
            [
                *(sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", store.uri),
                *("--host", "127.0.0.1", "--port", str(port), "--workers", "1"),
            ],
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        signal.signal(signal.SIGHUP, signal.default_int_handler)
        try:
            with suppress(KeyboardInterrupt):
                _await_port(server, port)
                page = (
                    f"#/experiments/{newest[0].info.experiment_id}/runs{TRAINING}" if newest else ""
                )
                print(f"MLflow is at http://127.0.0.1:{port}/{page} (Ctrl-C ends it)", flush=True)
                server.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def _await_port(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise FedreplayError(f"MLflow's server ended with status {server.returncode}; try `mlflow ui`")
