"""Worker processes, for steps so small that threads would queue for the interpreter lock.

Each is a fork, so it has the data and the user's classes, wherever those were defined. A worker
thread hands it an item, and waits for the result. They only save time: whatever goes wrong in one,
the caller does the same work on threads, where a user's error is raised as it always is.
"""

import ctypes
import gc
import io
import logging
import os
import pickle
import signal
import socket
import struct
import sys
import threading
import warnings
import weakref
from collections.abc import Buffer, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from fedreplay.learning.workers import Workers, release_freed_memory, use_threads
from fedreplay.library_files import is_library

log = logging.getLogger(__name__)

PR_SET_PDEATHSIG = 1
PATIENCE = struct.pack("ll", 0, 50_000)  # seconds and microseconds between two chances for Ctrl-C
FILES_OF_CODE = {".py", ".pyc", ".nbi", ".nbc"}  # a file that is being written has more suffixes


class NeedsThreads(BaseException):
    """Work that would leave its traces in the wrong process. No `except Exception` stops it."""


def can_fork() -> bool:
    """Not beside a GPU, even an unused one: autograd then has threads, and refuses a fork."""
    return sys.platform == "linux" and not torch.accelerator.device_count()


class Processes[Item, Result]:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._forks: list[_Fork] = []
        self._idle: SimpleQueue[_Fork] = SimpleQueue()
        self._end = weakref.finalize(self, _end, self._forks, os.getpid())

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result] | None:
        """None from the first failure on. `work` must be the same in every call."""
        if not self._end.alive:
            return None
        count, results = self._workers.at_once(len(items)), None
        try:
            while len(self._forks) < count:
                with _put_off(signal.SIGINT), _put_off(signal.SIGTERM):
                    self._forks.append(_Fork(work, self._workers.check))
                self._idle.put(self._forks[-1])
            results = self._workers.map(self._ask, items, count)
        except NeedsThreads:
            pass
        except (OSError, EOFError, pickle.PickleError) as error:
            log.warning("training goes on with threads, as a worker process failed: %r", error)
        finally:
            if results is None:
                self.close()
        return results

    def close(self) -> None:
        self._end()

    def _ask(self, item: Item) -> Any:
        fork = self._idle.get()
        try:
            self._workers.check()
            return fork.ask(item)
        finally:
            self._idle.put(fork)


class _Fork:
    def __init__(self, work: Callable[[Any], Any], check: Callable[[], None]) -> None:
        ours, theirs = socket.socketpair()
        parent = os.getpid()
        release_freed_memory()
        with ours, theirs, warnings.catch_warnings():
            # Of other threads, whose locks and OpenMP teams the fork has no use for.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pid = os.fork()
            if not self.pid:
                _live(work, theirs, parent)
            channel = _Channel(ours.dup(), check)
        self.file = io.BufferedRWPair(channel, channel)
        self.is_sound = True

    def ask(self, item: Any) -> Any:
        if not self.is_sound:
            raise NeedsThreads
        self.is_sound = False  # until its whole answer is read
        _send(item, self.file)
        answer = pickle.load(self.file)
        if answer is None:
            raise NeedsThreads
        self.is_sound = True
        result, *printed = answer
        for stream, text in zip((sys.stdout, sys.stderr), printed, strict=True):
            if text:
                stream.write(text)
        return result


class _Channel(io.RawIOBase):
    """Our end of a socket. It calls `check` while the other end neither reads nor writes."""

    def __init__(self, connection: socket.socket, check: Callable[[], None]) -> None:
        self._connection, self._check = connection, check
        # With Python's own timeout, a large message would go in many calls.
        connection.setblocking(True)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            connection.setsockopt(socket.SOL_SOCKET, option, PATIENCE)

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        return self._patiently(self._connection.recv_into, buffer)

    def write(self, buffer: Buffer) -> int:
        return self._patiently(self._connection.send, buffer)

    def close(self) -> None:
        self._connection.close()
        super().close()

    def _patiently(self, move: Callable[[Buffer], int], buffer: Buffer) -> int:
        while True:
            try:
                return move(buffer)
            except BlockingIOError:
                self._check()


@contextmanager
def _put_off(number: signal.Signals) -> Iterator[None]:
    """Python ignores what a handler raises in the callbacks around a fork, so Ctrl-C must wait."""
    handler, caught = signal.getsignal(number), list[int]()
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(number, lambda *_: caught.append(number))
    try:
        yield
    finally:
        signal.signal(number, handler)
        if caught:
            signal.raise_signal(number)


def _end(forks: list[_Fork], parent: int) -> None:
    for fork in forks if os.getpid() == parent else ():
        with suppress(OSError):
            os.kill(fork.pid, signal.SIGKILL)
            os.waitpid(fork.pid, 0)
        with suppress(OSError):
            fork.file.close()


def _live(work: Callable[[Any], Any], connection: socket.socket, parent: int) -> NoReturn:
    try:
        gc.freeze()  # the parent's garbage has finalizers, such as a temporary folder's
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        sys.addaudithook(_refuse_files)
        connection.setblocking(True)
        if os.getppid() == parent:
            # In a new thread, since OpenMP believes that this one still has its team.
            thread = threading.Thread(target=_serve, args=(work, connection.makefile("rwb")))
            thread.start()
            thread.join()
    finally:
        os._exit(0)


def _serve(work: Callable[[Any], Any], file: io.BufferedIOBase) -> None:
    use_threads(1)
    with suppress(BaseException):
        while True:
            item = pickle.load(file)
            sys.stdout, sys.stderr = out, errors = io.StringIO(), io.StringIO()
            try:
                result = work(item)
            except BaseException:  # noqa: BLE001 (the threads will meet it again)
                _send(None, file)
            else:
                _send((result, out.getvalue(), errors.getvalue()), file)
                del result


def _refuse_files(event: str, arguments: tuple[Any, ...]) -> None:
    """The files that a user's part reads belong to the run's record, which the parent keeps."""
    if event == "open" and not isinstance(arguments[0], int):
        path = Path(os.fsdecode(arguments[0])).absolute()
        if FILES_OF_CODE.isdisjoint(path.suffixes) and not is_library(str(path)):
            raise NeedsThreads


def _send(message: Any, file: io.BufferedIOBase) -> None:
    _Pickler(file, protocol=5).dump(message)
    file.flush()


class _Pickler(pickle.Pickler):
    """Tensors go straight from their memory, where torch would pack each into an archive."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Tensor or value.requires_grad or value.layout != torch.strided:
            return NotImplemented
        if not (value.is_contiguous() and value.numel()) or value.dtype not in _NUMPY_TYPES:
            return NotImplemented
        array = value.numpy()
        return _tensor, (pickle.PickleBuffer(array), array.dtype.str, array.shape)


_NUMPY_TYPES = {torch.float16, torch.float32, torch.float64, torch.int64, torch.bool}


def _tensor(content: bytearray, dtype: str, shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(np.ndarray(shape, dtype, content))
