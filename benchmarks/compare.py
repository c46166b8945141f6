"""make bench: the fedreplay command beside Flower, pfl and our first release.

A workload is played in three heats. In each, a fresh run of ours takes turns with a fresh run of
the release and with some of the peers. A ratio compares only rounds of the same heat.
"""

import argparse
import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import contenders
from benchmarks.textbook import load_work
from benchmarks.turns import take_turns
from benchmarks.workloads import FLOORS, UNTUNED, UNTUNED_RATIO, VARIANTS, WITHOUT_PFL, WORKLOADS
from fedreplay.analysis.tables import markdown
from fedreplay.jobs.console import command
from fedreplay.tracking.environment import hardware

PAGE, MARKER = contenders.ROOT / "docs/performance.md", "<!-- make bench -->"
# All train the same clients on the same batches, but round and draw dropout masks in their own way.
TOLERANCE = 0.03
OURS, RELEASE = "fedreplay", "release"


@dataclass
class Contender:
    """Its median round in each heat, that over ours beside it, and its final accuracies."""

    seconds: list[float] = field(default_factory=list)
    over_ours: list[float] = field(default_factory=list)
    accuracies: list[float] = field(default_factory=list)


def heats(name: str, has_images: bool) -> list[list[tuple[str, str]]]:
    """The peers of each, with their layouts. Two runs of Flower would take too much memory."""
    layouts = ["contiguous", "channels_last"] if has_images else ["contiguous"]
    peers = [[("flower", layout)] for layout in layouts]
    if name not in WITHOUT_PFL:
        peers.append([("pfl", layout) for layout in layouts])
    return peers + [[]] * (3 - len(peers))


def play(name: str, python: str, folder: Path, release: Path) -> dict[str, Contender]:
    settings, results = WORKLOADS[name], defaultdict[str, Contender](Contender)
    has_images = any(w.dim() == 4 for w in load_work(str(folder), False).start.values())
    for heat, peers in enumerate(heats(name, has_images)):
        out = folder / str(heat)
        out.mkdir()
        own = {OURS: contenders.fedreplay(settings, out / OURS)}
        if name in FLOORS:
            own[RELEASE] = contenders.fedreplay(settings, out / RELEASE, release=release)
        for variant in VARIANTS.get(name, []) if heat == 2 else []:
            own[variant] = contenders.fedreplay(settings, out / variant, variant)
        theirs = {
            " ".join(peer): contenders.peer(python, *peer, folder, out / " ".join(peer))
            for peer in peers
        }
        timed = take_turns(own | theirs, settings.rounds)
        for who, seconds in timed.items():
            result, path = results[who], out / who
            result.seconds.append(float(np.median(seconds)))
            result.over_ours.append(float(np.median(np.divide(seconds, timed[OURS]))))
            accuracy = contenders.our_accuracy(path) if who in own else float(path.read_text())
            result.accuracies.append(accuracy)
    return results


def judge(
    name: str, results: dict[str, Contender], untrained: float
) -> tuple[list[dict[str, str]], list[str]]:
    """The table's rows, and what is wrong with them."""
    peers = {who: result for who, result in results.items() if who.startswith(("flower", "pfl"))}
    ratio = min(peer.over_ours[0] for peer in peers.values())
    accuracies = [peer.accuracies[0] for peer in peers.values()]
    low, high = min(accuracies), max(accuracies)
    rows, problems = [], []
    for who in (OURS, *VARIANTS.get(name, [])):
        ours, row = results[who], {"workload": name if who == OURS else f"{name}, {who}"}
        for framework in ("Flower", "pfl") if who == OURS else ():
            times = [p.seconds[0] for key, p in peers.items() if key.startswith(framework.lower())]
            row[framework] = f"{min(times):.3f}" if times else ""
        row[OURS] = f"{np.median(ours.seconds):.3f}"
        row["ratio"] = f"{ratio / np.median(ours.over_ours):.1f}x"
        row["their accuracy, %"] = f"{100 * low:.1f} to {100 * high:.1f}"
        rows.append(row | {"ours, %": f"{100 * ours.accuracies[0]:.1f}"})
        if not low - TOLERANCE <= ours.accuracies[0] <= high + TOLERANCE:
            problems.append(f"{row['workload']}: our accuracy is not theirs")
    if low < untrained + 2 * TOLERANCE:
        problems.append(f"{name}: a peer learned too little, from {untrained:.1%}, to compare with")
    if name in UNTUNED and ratio < UNTUNED_RATIO:
        problems.append(f"{name}: our ratio is under {UNTUNED_RATIO}")
    if name in FLOORS:
        gain = float(np.median(results[RELEASE].over_ours))
        rows[0] |= {"gain": f"{gain:.2f}", "floor": f"{FLOORS[name]:.2f}"}
        if gain < FLOORS[name]:
            problems.append(f"{name}: our gain over the first release is under its floor")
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
    with command(), tempfile.TemporaryDirectory() as temporary:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        release = Path(temporary, RELEASE)
        contenders.unpack_release(release)
        for name in options.workloads or WORKLOADS:
            folder = Path(tempfile.mkdtemp(dir=temporary))
            contenders.write_workload(WORKLOADS[name], folder)
            results = play(name, options.peers, folder, release)
            work = load_work(str(folder), False)
            new_rows, new_problems = judge(name, results, work.accuracy(work.start))
            rows, problems = rows + new_rows, problems + new_problems
            lines = [" | ".join(row.values()) for row in new_rows]
            print(*lines, *new_problems, sep="\n", flush=True)
    table = f"{markdown(pd.DataFrame(rows).fillna(''))}\nMeasured on: {hardware(False)}.\n"
    print(f"\n{table}")
    if problems:
        raise SystemExit("\n".join(problems))
    if not options.workloads:
        before, _, after = PAGE.read_text().split(MARKER)
        PAGE.write_text(f"{before}{MARKER}\n{table}{MARKER}{after}")


if __name__ == "__main__":
    main()
