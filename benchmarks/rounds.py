"""What a round costs besides its steps: python -m benchmarks.rounds [rules] [memory] [lone]"""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import psutil

from benchmarks.workloads import WORKLOADS
from fedreplay.data.sources import load_dataset
from fedreplay.learning.trainer import Trainer
from fedreplay.learning.workers import single_threaded
from fedreplay.settings import Settings
from fedreplay.simulation import assemble
from fedreplay.simulation.loop import play_round

RULES = ("FedAvg", "Median", "TrimmedMean", "Krum", "MultiKrum")
Rows = Iterator[tuple[str, str]]


def cnn(rule: str, picked: int, images: int) -> Settings:
    """McMahan's network of 1.66M weights, in batches of 10."""
    aggregator = {"_target_": f"fedreplay.learning.aggregation.{rule}"}
    usual = WORKLOADS["fedavg_cnn"]
    data = replace(usual.data, train_samples=400 * images)
    return replace(usual, data=data, clients=400, clients_per_round=picked, aggregator=aggregator)


def player(s: Settings, warm_up: int = 2) -> Callable[[], object]:
    """Each call plays a round. Those that warm up are played here."""
    federation = assemble(replace(s, rounds=1000), load_dataset(s.data, s.data_dir, s.seed))
    trainer = Trainer(federation.model, federation.setup, s.path)

    def play() -> object:
        with single_threaded():
            return play_round(federation.edges[0], federation, trainer)

    for _ in range(warm_up):
        play()
    return play


def processor_seconds() -> float:
    """Of this process and its workers."""
    ours = psutil.Process()
    workers = [child for child in ours.children() if child.cmdline() == ours.cmdline()]
    return time.process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)


def in_turns(cases: list[Settings], rounds: int) -> np.typing.NDArray[np.float64]:
    """[case, (seconds, processor seconds)] of a round, as medians."""
    players, times = [player(case) for case in cases], np.zeros((rounds, len(cases), 2))
    for turn in times:
        for spent, play in zip(turn, players, strict=True):
            start = np.array([time.perf_counter(), time.process_time()])
            play()
            spent[:] = [time.perf_counter(), time.process_time()] - start
    return np.median(times, axis=0)


def rules() -> Rows:
    for images in (10, 20, 100):  # with 10, FedAvg's clients take one step, which is pooled
        fedavg, *others = in_turns([cnn(rule, 50, images) for rule in RULES], 3)[:, 0]
        ratios = (f"{rule} {s / fedavg:.2f}x" for rule, s in zip(RULES[1:], others, strict=True))
        yield (
            f"a round, 50 clients of {images} images",
            f"FedAvg {fedavg:.2f} s, {', '.join(ratios)}",
        )


def peak(s: Settings) -> float:
    """GB of this process and its workers, with the pages that they share counted once."""
    ours, playing, most = psutil.Process(), threading.Thread(target=player, args=[s]), 0
    playing.start()
    while playing.is_alive():
        with suppress(psutil.NoSuchProcess):
            theirs = sum(child.memory_full_info().uss for child in ours.children())
            most = max(most, ours.memory_info().rss + theirs)
        time.sleep(0.02)
    return most / 1e9


def memory() -> Rows:
    for rule, picked in (("FedAvg", 2), ("FedAvg", 400), ("Median", 100), ("Median", 200)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            gigabytes = fresh.submit(peak, cnn(rule, picked, 20)).result()
        yield f"peak memory, {rule}, {picked} updates of 6.7 MB", f"{gigabytes:.2f} GB"


@contextmanager
def busy_cores(count: int) -> Iterator[None]:
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def lone() -> Rows:
    for name, batch in (("mlp", 10), ("fedavg_cnn", 10), ("resnet8", 20), ("fedavg_cnn", 100)):
        case = partial(replace, WORKLOADS[name], clients_per_round=1, batch_size=batch)
        for machine, busy in (("quiet", 0), ("busy", os.cpu_count() or 1)):
            with busy_cores(busy):
                one, default = in_turns([case(workers=1), case()], 9)
            seconds, processor = default / one
            ratios = f"{processor:.2f}x the processor time of workers=1, {seconds:.2f}x its time"
            yield f"one client a round, {name}, batch {batch}, {machine} cores", ratios


if __name__ == "__main__":
    print("| case | result |\n| --- | --- |")
    for part in (rules, memory, lone):
        for case, result in part() if part.__name__ in sys.argv or len(sys.argv) == 1 else ():
            print(f"| {case} | {result} |", flush=True)
