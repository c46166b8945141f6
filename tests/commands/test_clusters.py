"""Sweeps through Hydra's cluster launchers, logging to one real MLflow server."""

import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile

import pytest

from fedreplay.tracking.store import Store
from tests.processes import ROOT, SMALL, eventually, free_port, hashes, runs

RAY = ROOT / ".venv-ray/bin"
# Notes its node, and waits until a job runs on the other one too.
MEETING = """
import pathlib, time, ray
from fedreplay.selection import Random

class Meeting(Random):
    def select(self, view, k, rng):
        pathlib.Path("nodes", ray.get_runtime_context().get_node_id()).touch()
        for _ in range(1200):
            if len(list(pathlib.Path("nodes").iterdir())) < 2:
                time.sleep(0.1)
        return super().select(view, k, rng)
"""


def mlflow_server(started, within=()):
    """Returns the environment of its users."""
    port = free_port()
    started(
        *("mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1),
        *("--backend-store-uri", "sqlite:///server.db", "--artifacts-destination", "served"),
        env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        within=within,
    )
    probe = [*within, "bash", "-c", f": </dev/tcp/127.0.0.1/{port}"]
    eventually(lambda: subprocess.call(probe, stderr=subprocess.DEVNULL) == 0)
    return {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}", "no_proxy": "*"}


@pytest.fixture
def only_loopback(monkeypatch):
    """Ray listens on every interface and looks for cloud services, so it gets none. It also gets
    a folder of its own, or the next Ray on this machine would look for this cluster."""
    if sys.platform != "linux" or os.geteuid() or not shutil.which("ip"):
        pytest.skip("a network namespace needs root and iproute2")
    space = f"fedreplay-{os.getpid()}-ray"
    subprocess.run(["ip", "netns", "add", space], check=True)
    subprocess.run(["ip", "-n", space, "link", "set", "lo", "up"], check=True)
    # Not tmp_path, which is too long for the sockets in it.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield ["ip", "netns", "exec", space]
    subprocess.run(["ip", "netns", "delete", space], check=True)


def test_submitit_jobs_log_to_one_mlflow_server(here, started, monkeypatch):
    for name, value in mlflow_server(started).items():
        monkeypatch.setenv(name, value)
    sweep = ["selector=random,oort", "clients_per_round=2", "hydra/launcher=submitit_local"]
    started("fedreplay", "-m", *SMALL, *sweep).ends()
    assert len(runs()) == len(hashes()) == 2
    assert not (here / "results/mlflow.db").exists()
    assert len(list(here.glob("served/**/best_model.safetensors"))) == 2

    # Clicks in its pages cost no result.
    client = Store("results").client
    for run in runs():
        for name in ("identity", "setting", "dataset"):
            client.delete_tag(run.info.run_id, name)
    client.rename_experiment(runs()[0].info.experiment_id, "mine")
    assert "finished before" in started("fedreplay", *SMALL, "clients_per_round=2").ends()
    assert re.search(r"random +1 .*baseline", started("fedreplay-report").ends())


@pytest.mark.skipif(not RAY.exists(), reason="needs `make .venv-ray/ready`")
def test_two_ray_nodes_started_elsewhere_share_a_sweep(here, only_loopback, started, monkeypatch):
    for folder in ("elsewhere", "nodes"):
        (here / folder).mkdir()
    (here / "meeting.py").write_text(MEETING)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    server = mlflow_server(started, only_loopback)
    node = [RAY / "ray", "start", "--block", "--num-cpus=1", "--object-store-memory=80000000"]
    for role in (["--head", "--include-dashboard=false"], ["--address=127.0.0.1:6379"]):
        away = [*only_loopback, "env", "--chdir=elsewhere"]
        started(*node, *role, within=away).says("Ray runtime started")

    cluster = ["hydra/launcher=ray", "hydra.launcher.ray.init.address=127.0.0.1:6379"]
    sweep = [RAY / "fedreplay", "-m", *SMALL, "selector=meeting.Meeting", "lr=0.1,0.05,-1"]
    output = started(*sweep, *cluster, env=server, within=only_loopback).ends(1)
    assert re.search(r"1 of the jobs failed\n.*\n +lr=-1", output), output
    assert len(list((here / "nodes").iterdir())) == 2
    assert len(list(here.glob("served/**/best_model.safetensors"))) == 2
    assert not list(here.glob("**/mlflow.db"))
    report = started("fedreplay-report", env=server, within=only_loopback).ends()
    assert "lr=0.05" in report
