"""How one run's rounds shorten with more cores: python -m benchmarks.cores"""

import os
import statistics
from dataclasses import replace

from benchmarks.workloads import WORKLOADS
from fedreplay.data.sources import load_dataset
from fedreplay.settings import Settings
from fedreplay.simulation import assemble, simulate

CASES = {
    "device": WORKLOADS["device"],
    "device, 50 a round": replace(WORKLOADS["device"], clients_per_round=50),
    "device, path=plain": replace(WORKLOADS["device"], path="plain"),
    "tiny": WORKLOADS["tiny"],
    "transformer": WORKLOADS["transformer"],
    "resnet8": WORKLOADS["resnet8"],
}
ROUNDS, TIMED = 8, 4  # the first ones load kernels and start processes


def round_seconds(s: Settings) -> float:
    s, seconds = replace(s, rounds=ROUNDS, device="cpu"), list[float]()
    federation = assemble(s, load_dataset(s.data, s.data_dir, s.seed))
    simulate(federation, lambda _, metrics: seconds.append(metrics["round_seconds"]))
    return statistics.median(seconds[-TIMED:])


if __name__ == "__main__":
    counts = [2**power for power in range((os.cpu_count() or 1).bit_length())]
    print("| case | one worker, s |", " | ".join(f"{count} workers" for count in counts[1:]), "|")
    print("| --- " * (1 + len(counts)) + "|")
    for name, case in CASES.items():
        one, *more = (round_seconds(replace(case, workers=count)) for count in counts)
        gains = " | ".join(f"{one / seconds:.1f}x" for seconds in more)
        print(f"| {name} | {one:.3f} | {gains} |", flush=True)
