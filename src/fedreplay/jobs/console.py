"""What a command says: our own log lines, and errors as one message."""

import logging
import signal
import sqlite3
import sys
import threading
import traceback
import warnings
from argparse import ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from fedreplay.errors import FedreplayError

INTERRUPTED = 130
_write_bytecode = SourceFileLoader.set_data
# Its own is a semaphore, for which Python starts a process that complains if a run is killed.
tqdm.set_lock(threading.RLock())


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


def set_up_process() -> None:
    """Log to standard error, and find the user's own modules in the working directory."""
    logger = logging.getLogger("fedreplay")
    logger.handlers, logger.propagate = [_AboveTheBar()], False
    logger.setLevel(logging.INFO)
    # joblib replaces a worker that has grown by a dataset, and loses no job by it.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    SourceFileLoader.set_data = _keep_bytecode  # type: ignore[method-assign]
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _keep_bytecode(self: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
    """Only of installed libraries, which uv leaves uncompiled. Python tells a stale .pyc by whole
    seconds, so after a quick edit it could run the old code of a user's file."""
    if "site-packages" in Path(path).parts:
        _write_bytecode(self, path, data, **options)


def explain(error: BaseException) -> str:
    """One line for what the user can put right; a traceback for a fault in anyone's code."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, FedreplayError):
            return str(cause)
        if isinstance(cause, sqlite3.DatabaseError):
            return f"the MLflow store cannot be used: {cause}; check results_dir and its disk"
        if isinstance(cause, OSError) and cause.strerror:
            return f"{cause.filename2 or cause.filename or 'system error'}: {cause.strerror}"
        cause = cause.__cause__
    if type(error).__name__ == "MlflowException":
        return f"MLflow failed: {str(error).splitlines()[0]}"
    return "".join(traceback.format_exception(error)).strip()


@contextmanager
def command() -> Iterator[None]:
    """The frame of every `main`."""
    set_up_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print("\ninterrupted; the same command goes on from here", file=sys.stderr)
        raise SystemExit(INTERRUPTED) from None
    except Exception as error:  # noqa: BLE001
        raise SystemExit(f"error: {explain(error)}") from None


@contextmanager
def exits_as_errors() -> Iterator[None]:
    try:
        yield
    except SystemExit as exit:
        place = traceback.extract_tb(exit.__traceback__)[-1]
        raise FedreplayError(
            f"{Path(place.filename).name} called exit({exit.code!r}) in line {place.lineno}, "
            "before the run had ended"
        ) from None


def show(table: Any) -> None:
    """Print a pandas table."""
    print(tabulate(table.to_numpy().tolist(), list(table.columns), disable_numparse=True))


def count(text: str) -> int:
    """An option's type: a whole number from 1."""
    if not text.isdigit() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a count of 1 or more")
    return int(text)
