"""How much of a round holds the interpreter lock: python -m benchmarks.lock (on Linux)

A share of s lets a run use at most 1 / s cores. The kernel interrupts whichever thread is running
after each few milliseconds of processor time, and a compiled handler asks whether that thread holds
the lock. Worker processes have locks of their own, so only their time is counted.
"""

import ctypes
import os
import signal
import time
from collections.abc import Callable
from dataclasses import replace

import numba

from benchmarks.rounds import player, processor_seconds
from benchmarks.workloads import WORKLOADS

CASES = {
    "device": WORKLOADS["device"],
    "tiny": WORKLOADS["tiny"],
    "device, path=plain": replace(WORKLOADS["device"], path="plain"),
}
INTERVAL, SECONDS = 0.004, 3


def held_share(work: Callable[[], object]) -> float:
    """Of the processor time that `work` takes, when it is repeated for some seconds."""
    libc, counter = ctypes.CDLL(None), os.eventfd(1)  # at 0, reading it would block
    holds_lock = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", libc))
    add = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_uint64)(("eventfd_write", libc))

    @numba.cfunc("void(intc)")
    def sample(_: int) -> None:
        add(counter, holds_lock())

    libc.signal(signal.SIGPROF, ctypes.c_void_p(sample.address))
    before, end = processor_seconds(), time.perf_counter() + SECONDS
    signal.setitimer(signal.ITIMER_PROF, INTERVAL, INTERVAL)
    while time.perf_counter() < end:
        work()
    signal.setitimer(signal.ITIMER_PROF, 0)
    held = (os.eventfd_read(counter) - 1) * INTERVAL
    os.close(counter)
    return held / (processor_seconds() - before)


if __name__ == "__main__":
    counts = (1, 2, 4, 8)
    print("| case |", " | ".join(f"workers={count}" for count in counts), "|")
    print("| --- " * (1 + len(counts)) + "|")
    for name, case in CASES.items():
        shares = (held_share(player(replace(case, workers=count), warm_up=5)) for count in counts)
        print(f"| {name} |", " | ".join(f"{share:.0%}" for share in shares), "|", flush=True)
