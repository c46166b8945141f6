"""Runs that take turns, a round at a time, so that a machine whose speed drifts slows all alike.

Each run is a process of its own. It times its rounds itself, and is suspended between them.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import psutil

from fedreplay.selection import Random

PIPE = "FEDREPLAY_BENCHMARK_PIPE"
# A shell's own settings would flatter us: OMP_WAIT_POLICY=PASSIVE can slow pfl several times over.
THREAD_SETTINGS = ("OMP_", "GOMP_", "MKL_")


class _Clock:
    def __init__(self) -> None:
        self._pipe: Connection[float, None] = Connection(int(os.environ[PIPE]))
        self._start = time.perf_counter()

    def round_ended(self) -> None:
        self._pipe.send(time.perf_counter() - self._start)
        self._pipe.recv()
        self._start = time.perf_counter()


clock = cache(_Clock)


class InTurn(Random):
    """How the `fedreplay` command takes turns. A round's time includes its logging."""

    def observe(self, outcome: Any) -> None:
        clock().round_ended()


@dataclass(frozen=True)
class Command:
    line: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    # Ray polls while it waits. Agents must not be stopped, since they listen for heartbeats.
    suspend: bool = False


def take_turns(commands: Mapping[str, Command], rounds: int) -> dict[str, list[float]]:
    """The seconds of each command's rounds after the first. All have ended when this returns."""
    with ExitStack() as stack:
        runs = {name: stack.enter_context(_started(command)) for name, command in commands.items()}
        for run in runs.values():
            run.wait_for_round()
        seconds: dict[str, list[float]] = {name: [] for name in runs}
        order = list(runs)
        for _ in range(rounds - 1):
            for name in order:
                runs[name].go_on()
                seconds[name].append(runs[name].wait_for_round())
            order.reverse()
        for run in runs.values():
            run.go_on()
        for run in runs.values():
            run.wait_for_end()
    return seconds


class _Run:
    def __init__(self, command: Command, output: Any) -> None:
        self._command, self._output = command, output
        self._pipe, theirs = Pipe()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(THREAD_SETTINGS)
        }
        with theirs:
            self.process = psutil.Popen(
                command.line,
                env={**inherited, **command.environment, PIPE: str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    def wait_for_round(self) -> float:
        try:
            seconds: float = self._pipe.recv()
        except EOFError:
            raise self._failure() from None
        if self._command.suspend:
            self.tell_all("suspend")
        return seconds

    def go_on(self) -> None:
        if self._command.suspend:
            self.tell_all("resume")
        self._pipe.send(None)

    def wait_for_end(self) -> None:
        if self.process.wait():
            raise self._failure()

    def tell_all(self, action: str) -> None:
        for process in [*self.process.children(recursive=True), self.process]:
            with suppress(psutil.NoSuchProcess):
                getattr(process, action)()

    def _failure(self) -> SystemExit:
        self._output.seek(0)
        return SystemExit(f"{' '.join(self._command.line)} failed:\n{self._output.read()[-3000:]}")


@contextmanager
def _started(command: Command) -> Iterator[_Run]:
    with tempfile.TemporaryFile("w+") as output:
        run = _Run(command, output)
        try:
            yield run
        finally:
            if run.process.poll() is None:
                run.tell_all("kill")
