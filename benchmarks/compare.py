"""make bench: Flower, pfl, the textbook loop and the fedreplay command, one after the other."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import pandas as pd
from safetensors.torch import save_file

from benchmarks.textbook import Work
from benchmarks.workloads import WORKLOADS
from fedreplay.analysis.tables import markdown
from fedreplay.data.sources import load_dataset
from fedreplay.jobs.console import command
from fedreplay.settings import Settings, flatten
from fedreplay.simulation import assemble
from fedreplay.tracking.environment import hardware
from fedreplay.tracking.loading import load_results

ROOT = Path(__file__).parents[1]
PAGE, MARKER = ROOT / "docs/performance.md", "<!-- make bench -->"
PEERS = ("flower", "pfl", "textbook")
# All train the same clients, but draw batches and dropout masks of their own.
TOLERANCE = 0.03
Result = dict[str, float]


def ours(settings: Settings, folder: Path, *overrides: str) -> Result:
    defaults = dict(flatten(asdict(Settings())))
    changed = [f"{k}={v}" for k, v in flatten(asdict(settings)) if v != defaults[k]]
    results = tempfile.mkdtemp(dir=folder)
    line = [sys.executable, "-m", "fedreplay", *changed, "device=cpu", "force=true", *overrides]
    _run([*line, f"results_dir={results}"], {})
    curve = load_results(results).curves
    return {
        "seconds": curve["round_seconds"][1:].median(),
        "accuracy": curve["test_accuracy"].iloc[-1],
    }


def theirs(python: str, framework: str, folder: Path, *options: str) -> Result:
    # Without an address, Flower's Ray would wait for the last cluster started on this machine.
    env = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "src")]), "RAY_ADDRESS": "local"}
    _run([*_isolation(), python, "-m", "benchmarks.peers", framework, str(folder), *options], env)
    return json.loads((folder / "result.json").read_text())  # type: ignore[no-any-return]


def _isolation() -> list[str]:
    """A network namespace with nothing but loopback, where the system offers one."""
    prefix = [
        "unshare",
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
    ]
    works = shutil.which("unshare") and not subprocess.call(
        [*prefix, "true"], stderr=subprocess.DEVNULL
    )
    return prefix if works else []


def _run(line: list[str], env: dict[str, str]) -> None:
    done = subprocess.run(line, env=os.environ | env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(line)} failed:\n{done.stderr[-3000:]}")


def compare(name: str, python: str, folder: Path) -> tuple[list[dict[str, str]], list[str]]:
    """The table's rows, and what is wrong with the accuracies."""
    s = WORKLOADS[name]
    start = assemble(s, load_dataset(s.data, s.data_dir, s.seed)).edges[0].weights
    save_file(start, folder / "start.safetensors")
    (folder / "settings.json").write_text(json.dumps(asdict(s)))
    # Live batch norm is held to the textbook loop alone: pfl does not average buffers.
    peers = PEERS[2:] if name in ("batch_norm", "resnet18") else PEERS
    plain = {peer: theirs(python, peer, folder) for peer in peers}
    tuned = {peer: theirs(python, peer, folder, "--channels-last") for peer in peers}
    own = {name: ours(s, folder)}
    if name == "silo":
        own["silo, over XMPP"] = ours(s, folder, "runtime=agents")
    if name in ("silo", "device", "tiny"):
        own[f"{name}, bfloat16"] = ours(s, folder, "precision=bfloat16")

    def ratio(results: dict[str, Result], result: Result) -> str:
        rivals = [
            results[peer]["seconds"] for peer in results if peer != "textbook" or len(results) == 1
        ]
        return f"{min(rivals) / result['seconds']:.1f}x"

    accuracies = [result["accuracy"] for result in (*plain.values(), *tuned.values())]
    untrained, rows, problems = Work(s, start, False).accuracy(start), [], []
    for label, result in own.items():
        row = {"workload": label}
        for peer in PEERS if label == name else ():
            both = [f"{each[peer]['seconds']:.3f}" for each in (plain, tuned) if peer in each]
            row[peer] = " (".join(both) + ")" * (len(both) > 1)
        row["fedreplay"] = f"{result['seconds']:.3f}"
        row["ratio"] = ratio(plain, result) + (f" ({ratio(tuned, result)})" if tuned else "")
        row["their accuracy, %"] = f"{100 * min(accuracies):.1f} to {100 * max(accuracies):.1f}"
        rows.append(row | {"ours, %": f"{100 * result['accuracy']:.1f}"})
        if not min(accuracies) - TOLERANCE <= result["accuracy"] <= max(accuracies) + TOLERANCE:
            problems.append(f"{label}: our accuracy is not theirs")
    if min(accuracies) < untrained + 2 * TOLERANCE:
        problems.append(
            f"{name}: a peer learned too little, from {untrained:.1%}, for the check to mean much"
        )
    return rows, problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; with all, the manual is updated"
    )
    parser.add_argument("--peers", required=True, help="the Python that has Flower and pfl")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}")
    rows: list[dict[str, str]] = []
    problems: list[str] = []
    with command(), tempfile.TemporaryDirectory() as folder:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        for name in options.workloads or WORKLOADS:
            new_rows, new_problems = compare(name, options.peers, Path(folder))
            rows, problems = rows + new_rows, problems + new_problems
            print(
                *(" | ".join(row.values()) for row in new_rows), *new_problems, sep="\n", flush=True
            )
    table = f"{markdown(pd.DataFrame(rows).fillna(''))}\nMeasured on: {hardware(False)}.\n"
    print(f"\n{table}")
    if problems:
        raise SystemExit("\n".join(problems))
    if not options.workloads:
        before, _, after = PAGE.read_text().split(MARKER)
        PAGE.write_text(f"{before}{MARKER}\n{table}{MARKER}{after}")


if __name__ == "__main__":
    main()
