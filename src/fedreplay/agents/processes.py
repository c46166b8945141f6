"""Child processes that cannot outlive their parent.

Each leads a process group. It reads commands from its standard input, and writes events to its
standard output, a JSON value a line. When its input closes, however the parent ended, it kills
its group.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn


class Child:
    def __init__(self, module: str, descriptors: Sequence[int] = ()) -> None:
        """It inherits the `descriptors`, whose numbers are its arguments."""
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        theirs, ours = os.pipe()
        self._commands = Connection(ours, readable=False)
        with Connection(theirs, writable=False):
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, descriptors)],
                stdin=theirs,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=descriptors,
                start_new_session=True,
                env=os.environ | {"PYTHONPATH": paths},
            )
        self._writer = ThreadPoolExecutor(1, "commands")

    def tell(self, command: Any) -> None:
        self.send(json.dumps(command).encode())

    def send(self, data: bytes) -> None:
        """Returns at once, even if the child has stalled. Its death shows in `process`."""
        self._writer.submit(self._commands.send_bytes, data)

    def events(self) -> Iterator[Any]:
        """Those that have come."""
        assert self.process.stdout
        descriptor = self.process.stdout.fileno()
        while True:
            os.set_blocking(descriptor, False)
            if not (first := self.process.stdout.read(1)):
                return
            os.set_blocking(descriptor, True)
            yield json.loads(first + self.process.stdout.readline())

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError), self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
        self._writer.shutdown(cancel_futures=True)
        self._commands.close()


class Parent:
    """A child's end of the commands. Reading ends the child's group if the parent is gone."""

    def __init__(self) -> None:
        self.connection = Connection(0, writable=False)

    def command(self) -> Any:
        return json.loads(self.receive())

    def receive(self) -> bytes:
        try:
            return self.connection.recv_bytes()
        except (EOFError, OSError):
            end_group()


def report(event: Any) -> None:
    with suppress(BrokenPipeError):  # the parent is gone, which reading a command will show
        os.write(1, json.dumps(event).encode() + b"\n")


def end_group() -> NoReturn:
    os.killpg(os.getpid(), signal.SIGKILL)
    raise SystemExit
