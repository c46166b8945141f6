"""The commands that play a workload: ours, our first release's, and the peers'."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import save_file

from benchmarks.turns import Command
from fedreplay.data.sources import load_dataset
from fedreplay.settings import Settings, flatten
from fedreplay.simulation import assemble
from fedreplay.tracking.loading import load_results

ROOT = Path(__file__).parents[1]
RELEASE = "db55450"
NETWORKS = ("__init__", "dense", "networks", "normed", "recurrent", "resnets", "shapes")


def unpack_release(folder: Path) -> None:
    """The first release as a package in `folder`, with today's networks, since it had few."""
    line = ["git", "-C", str(ROOT), "archive", RELEASE, "src", "conf", "experiments"]
    archive = subprocess.run(line, capture_output=True, check=False)
    if archive.returncode:
        raise SystemExit(f"the floors need commit {RELEASE}; clone the repository with its history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    package = (folder / "src/fedreplay").rename(folder / "fedreplay")
    for name in ("conf", "experiments"):
        (folder / name).rename(package / name)
    # Hydra's command line fails argparse's check of help texts, which is newer than the release.
    (folder / "sitecustomize.py").write_text(
        "import argparse\nargparse.ArgumentParser._check_help = lambda *_: None\n"
    )
    for name in NETWORKS:
        shutil.copy(ROOT / f"src/fedreplay/models/{name}.py", package / "models")


def fedreplay(
    settings: Settings, results: Path, *overrides: str, release: Path | None = None
) -> Command:
    defaults = dict(flatten(asdict(Settings())))
    changed = [f"{k}={v}" for k, v in flatten(asdict(settings)) if v != defaults[k]]
    fixed = ["selector._target_=benchmarks.turns.InTurn", "device=cpu", f"results_dir={results}"]
    return Command(
        [sys.executable, "-m", "fedreplay", *changed, *fixed, *overrides],
        {"PYTHONPATH": os.pathsep.join(str(path) for path in (release, ROOT) if path)},
    )


def our_accuracy(results: Path) -> float:
    return float(load_results(results).curves["test_accuracy"].iloc[-1])


def write_workload(settings: Settings, folder: Path) -> None:
    """What the peers start from."""
    dataset = load_dataset(settings.data, settings.data_dir, settings.seed)
    save_file(assemble(settings, dataset).edges[0].weights, folder / "start.safetensors")
    (folder / "settings.json").write_text(json.dumps(asdict(settings)))


def peer(python: str, framework: str, layout: str, workload: Path, result: Path) -> Command:
    arguments = [framework, layout, str(workload), str(result)]
    # Without an address, Flower's Ray would wait for the last cluster started on this machine.
    return Command(
        [*_isolation(), python, "-m", "benchmarks.peers", *arguments],
        {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "src")]), "RAY_ADDRESS": "local"},
        suspend=True,
    )


def _isolation() -> list[str]:
    """A network namespace with nothing but loopback, where the system offers one."""
    script = 'ip link set lo up && exec "$@"'
    prefix = ["unshare", "--net", "--map-root-user", "sh", "-c", script, "-"]
    works = shutil.which("unshare") and not subprocess.call(
        [*prefix, "true"], stderr=subprocess.DEVNULL
    )
    return prefix if works else []
