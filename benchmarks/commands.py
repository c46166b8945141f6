"""What the commands take around training: python -m benchmarks.commands

A unit is the time of `python -c "import torch, mlflow"`, taken before and after each command.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from fedreplay.analysis.results import Results
from fedreplay.tracking.loading import load_results

BIN = Path(sys.executable).parent
REFERENCE = Path(__file__).parents[1] / "results/reference"
SWEEP = ("-m", "data=mnist5k", "model=mlp", "rounds=1", "seed=range(40)")
SEEDS, ROUNDS = 5, 20


def seconds(folder: Path, program: str, *arguments: str | Path) -> float:
    start = time.perf_counter()
    line = [BIN / program, *arguments]
    ended = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise SystemExit(f"{program} failed:\n{ended.stderr}")
    return time.perf_counter() - start


def row(name: str, limit: str, folder: Path, program: str, *arguments: str | Path) -> None:
    unit = ("python", "-c", "import torch, mlflow")
    before = seconds(folder, *unit)
    own = seconds(folder, program, *arguments)
    units = 2 * own / (before + seconds(folder, *unit))
    print(f"| {name} | {own:.1f} | {units:.1f} | {limit} |", flush=True)


def made_up(results: Results, settings: int) -> Results:
    """One real run, copied for many rates and seeds, with random accuracies."""
    first, rng = results.runs.iloc[0], np.random.default_rng(0)
    curve = results.curve(first["run"]).iloc[[0] * ROUNDS].assign(round=range(1, ROUNDS + 1))
    runs, curves = [], []
    for setting, seed in np.ndindex(settings, SEEDS):
        run = {"run": f"{setting}-{seed}", "setting": str(setting), "seed": str(seed)}
        runs.append({**first, **run, "rounds": str(ROUNDS), "lr": str((setting + 1) / 1000)})
        accuracy = np.sort(rng.uniform(0.5, 0.9, ROUNDS))
        curves.append(curve.assign(run=run["run"], test_accuracy=accuracy, val_accuracy=accuracy))
    return Results.of(pd.DataFrame(runs), {"curves": curves})


def main(folder: Path) -> None:
    print("| command | seconds | units | at most |\n" + "| --- " * 4 + "|")
    row("a sweep of 40 one-round jobs", "5", folder, "fedreplay", *SWEEP)
    row("the same again, all finished", "1.7", folder, "fedreplay", *SWEEP)
    row("the reference report", "8", folder, "fedreplay-report", REFERENCE, "--out", "reference")
    results = load_results(folder / "results")
    for settings in (75, 150, 300):
        made_up(results, settings).write(folder / str(settings))
        name = f"a report on {settings} settings of five seeds"
        row(name, "linear", folder, "fedreplay-report", str(settings), "--out", f"{settings}/out")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
