"""Work across cores.

Workers are threads: torch and the kernels compute outside the interpreter lock, and data and
weights are shared without a copy. One single-threaded worker a core beats many threads on one
small model.
"""

import ctypes
import logging
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager

import torch

from fedreplay.errors import FedreplayError
from fedreplay.models.probing import first_line
from fedreplay.randomness import CPU

log = logging.getLogger(__name__)

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


class Workers:
    def __init__(self, count: int | None = None, device: str = "cpu") -> None:
        self.device = _usable_device(device)
        self.count = 1 if self.device.type == "cuda" else count or torch.get_num_threads()
        self.stop = threading.Event()
        self._pools: dict[tuple[int, int], ThreadPoolExecutor] = {}
        self._idle_team: ThreadPoolExecutor | None = None
        _keep_freed_memory()

    def at_once(self, items: int) -> int:
        """Three items on two cores end sooner if all three share the cores from the start."""
        return max(1, items if items < 2 * self.count else self.count)

    def map[Item, Result](
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        at_once: int | None = None,
        threads: int | None = None,
    ) -> list[Result]:
        """`work` on each item. Cores that get no item help those that do, up to `threads` each."""
        if self.device.type == "cuda":
            with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
                return [work(item) for item in items]
        at_once = at_once or self.at_once(len(items))
        threads = max(1, min(threads or self.count, self.count // at_once))
        if threads > 1 and not self._idle_team:
            self._idle_team = _stop_spinning()
        if at_once == 1 or len(items) == 1:
            with torch_threads(threads):
                return [work(item) for item in items]
        # One pool serves any smaller number of items.
        shape = (max(at_once, self.count // threads) if len(items) <= at_once else at_once, threads)
        if shape not in self._pools:
            self._pools[shape] = ThreadPoolExecutor(shape[0], "worker", use_threads, (threads,))
        futures = [self._pools[shape].submit(work, item) for item in items]
        try:
            return [future.result() for future in futures]
        except BaseException:
            self.stop.set()
            wait([future for future in futures if not future.cancel()])
            self.stop.clear()
            raise

    def check(self) -> None:
        """Long work calls this between steps, so that Ctrl-C ends it at once."""
        if self.stop.is_set():
            raise CancelledError


class Spares[Item]:
    """What a worker needs for itself, kept for the next one."""

    def __init__(self, make: Callable[..., Item]) -> None:
        self._make = make
        self._idle: list[Item] = []
        self._lock = threading.Lock()

    @contextmanager
    def lend(self, *arguments: object) -> Iterator[Item]:
        with self._lock:
            item = self._idle.pop() if self._idle else self._make(*arguments)
        try:
            yield item
        finally:
            self._idle.append(item)


def _usable_device(asked: str) -> torch.device:
    if asked == "cpu" or not torch.cuda.is_available():
        if asked == "cuda":
            raise FedreplayError("device=cuda, but torch finds no GPU; use device=cpu or auto")
        return CPU
    try:  # torch calls a card available even if it has no kernels for it
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        cause = f"torch {torch.__version__} cannot run on this GPU ({first_line(error)})"
        if asked == "cuda":
            raise FedreplayError(
                f"device=cuda, but {cause}; install a build for the card, or use device=cpu"
            ) from error
        log.warning("using the CPU: %s", cause)
        return CPU
    return torch.device("cuda")


def single_threaded() -> AbstractContextManager[None]:
    """Keep the calling thread's idle helpers from spinning on the workers' cores."""
    return torch_threads(1)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count == before:  # setting it empties oneDNN's cache
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call resets its count, so it must come first
    torch.set_num_threads(count)


def _stop_spinning() -> ThreadPoolExecutor:
    """A sleeping team of OpenMP threads, which lasts as long as the result.

    GNU OpenMP's idle threads spin for milliseconds, which on a busy machine takes the core from the
    thread that they wait for. Its variables are read only as torch is imported, maybe before we
    are. But it spins for mere microseconds while it has more threads than cores.
    """
    team, ours = ThreadPoolExecutor(1, "idle"), torch.get_num_threads()
    if sys.platform == "linux" and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        team.submit(use_threads, len(os.sched_getaffinity(0)))
        team.submit(torch.ones, 1 << 17).result()
        torch.set_num_threads(ours)  # new threads start with the last count that any has set
    return team


def _keep_freed_memory() -> None:
    """Otherwise glibc hands each step's activations back, and the next step faults them in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TOP_PAD, 64 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)


def release_freed_memory() -> None:
    """The holes between tensors that stay, which glibc is slow to use again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
