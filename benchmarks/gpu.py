"""The CUDA path against the textbook loop on the same card: python -m benchmarks.gpu [WORKLOAD ...]

It needs the library alone, without Hydra or MLflow.
"""

import statistics
import sys
from dataclasses import replace

import torch

from benchmarks.textbook import Work, measure, textbook
from benchmarks.workloads import WORKLOADS
from fedreplay.data.sources import load_dataset
from fedreplay.simulation import assemble, simulate


def row(name: str) -> str:
    s = replace(WORKLOADS[name], device="cuda")
    federation = assemble(s, load_dataset(s.data, s.data_dir, s.seed))
    theirs = measure(textbook, Work(s, federation.edges[0].weights, False, "cuda"))
    seconds: list[float] = []
    last = simulate(federation, lambda _, metrics: seconds.append(metrics["round_seconds"]))
    ours = statistics.median(seconds[1:])
    return (
        f"| {name} | {theirs['seconds']:.3f} | {ours:.4f} | {theirs['seconds'] / ours:.1f}x "
        f"| {'+'.join(sorted(federation.paths))} "
        f"| {theirs['accuracy']:.1%} / {last['test_accuracy']:.1%} |"
    )


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(
        "| workload | textbook, s | fedreplay, s | ratio | path | accuracies |\n"
        + "| --- " * 6
        + "|"
    )
    for workload in sys.argv[1:] or ("device", "tiny", "resnet18"):
        print(row(workload), flush=True)
