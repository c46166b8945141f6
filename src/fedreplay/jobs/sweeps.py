"""A sweep outlasts its failing jobs. They leave notes in one folder, which its end reads."""

import itertools
import multiprocessing
import os
import shlex
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from joblib.externals.loky.backend.process import LokyProcess
from omegaconf import DictConfig
from tqdm import tqdm

from fedreplay.errors import DivergedError, FedreplayError
from fedreplay.imports import uncollected
from fedreplay.jobs.choices import key
from fedreplay.jobs.compositions import parsed
from fedreplay.jobs.configuration import alternatives, job_from, raw, refuse_idle, searchpath_of
from fedreplay.jobs.console import explain
from fedreplay.reading import READS
from fedreplay.settings import FUNCTIONS

GRACE_SECONDS = 30
DIED = "its process died twice; if memory ran out, lower hydra.launcher.n_jobs"


class SweepError(SystemExit):
    """Not an Exception, which Hydra would swallow in a callback."""


class FailedJobsError(SweepError):
    """The sweep came to its end, and some of its jobs failed."""


class DivergedJobsError(FailedJobsError):
    """Every job that failed diverged."""


class NothingLeftError(BaseException):
    """Ends a sweep before Hydra starts its workers."""


def is_worker() -> bool:
    """Of joblib's. A cluster's live on without the sweep, and are given their GPUs."""
    return isinstance(multiprocessing.current_process(), LokyProcess)


@cache
def end_with(parent: int) -> None:
    """Die when the sweep's own process has."""

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=follow, daemon=True).start()


def swept_keys(arguments: Sequence[str]) -> set[str]:
    """Those in which a sweep's jobs differ."""
    keys = set()
    for argument in arguments:
        with suppress(HydraException):  # a flag, or a mistake that Hydra will name
            values = alternatives(argument) if "=" in argument else [argument]
            if values is None or len(values) > 1:
                keys.add(key(argument))
                keys |= _differing(argument) if key(argument) == "replay.job" else set()
    return keys


def _differing(jobs: str) -> set[str]:
    texts = (getattr(each, "text", str(each)) for each in parsed(jobs).sweep_iterator())
    lines = [set(shlex.split(text)) for text in texts]
    return set(map(key, set.union(*lines) - set.intersection(*lines)))


def job_name(config: DictConfig, hydra: Any) -> str:
    return config.replay.job or " ".join(raw(hydra.overrides.task))


def attempt(folder: Path, number: int, name: str, job: Callable[[], None]) -> None:
    """Play a job that has not ended yet. Its note is empty, or has its name and why it failed."""
    ended, running, suspect = (_note(folder, number, s) for s in ("ended", "running", "suspect"))
    if ended.exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    # One process that dies takes the others with it. Taking turns shows whose fault it was.
    with FileLock(folder / "suspects") if suspect.exists() else nullcontext():
        if suspect.exists() and any(
            other.with_suffix(".running").exists() for other in folder.glob("*.suspect")
        ):
            time.sleep(GRACE_SECONDS)  # the turn came because its holder died, so ours ends too
        running.write_text(name, encoding="utf-8")
        note = ""
        try:
            job()
        except Exception as error:  # noqa: BLE001
            reason = explain(error)
            if "\n" in reason:  # a traceback, of which the end repeats only the last line
                tqdm.write(f"{name} failed:\n{reason}", sys.stderr)
            note = f"{name}\n{reason.splitlines()[-1]}"
        ended.write_text(note, encoding="utf-8")
        running.unlink()


def _note(folder: Path, number: int, state: str) -> Path:
    return folder / f"{number:06}.{state}"


class Notes(Callback):
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """If the folder is there, a process has died and the sweep starts again."""
        _refuse_idle_keys(config)
        interrupted = list(self._folder.glob("*.running"))
        if self._folder.exists() and not interrupted:
            raise SweepError("error: a process died between jobs; the same command goes on")
        for note in interrupted:
            name, suspect = note.read_text(encoding="utf-8"), note.with_suffix(".suspect")
            if suspect.exists():
                note.with_suffix(".ended").write_text(f"{name}\n{DIED}", encoding="utf-8")
            note.replace(suspect)
        self._folder.mkdir(parents=True, exist_ok=True)
        if not interrupted and _may_have_ended(config) and self._recall(config):
            self.on_multirun_end(config)
            raise NothingLeftError

    def _recall(self, sweep: DictConfig) -> bool:
        """Answer the jobs that have ended before, as far as the first that has not. For them, a
        worker's start would be all the work. Returns whether none is left."""
        with uncollected():
            from fedreplay.jobs.execution import DivergedBeforeError, recall

        loader, overrides = GlobalHydra.instance().config_loader(), raw(sweep.hydra.overrides.task)
        (lines,) = BasicSweeper.split_arguments(list(map(parsed, overrides)), None)
        swept = swept_keys(overrides)
        for number, line in enumerate(lines):
            try:
                config = loader.load_sweep_config(sweep, line)
                name, job = job_name(config, config.hydra), job_from(config, config.hydra)
                # A user's function may take long, or take this process down.
                if not job.settings.part_nodes.keys().isdisjoint(FUNCTIONS):
                    return False
                with READS.watching(job.settings):
                    outcome = recall(replace(job, swept=swept))
                if not outcome:
                    return False
                print(outcome, flush=True)
                note = ""
            except DivergedBeforeError as error:
                note = f"{name}\n{str(error).splitlines()[-1]}"
            except (Exception, SystemExit):  # noqa: BLE001
                return False  # Hydra or the job will fail likewise, and say so itself
            _note(self._folder, number, "ended").write_text(note, encoding="utf-8")
        return True

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        notes = (note.read_text(encoding="utf-8") for note in sorted(self._folder.glob("*.ended")))
        failed = [note.rpartition("\n")[::2] for note in notes if note]
        if not failed:
            shutil.rmtree(self._folder, ignore_errors=True)
            return
        lines = [f"error: {len(failed)} of the jobs failed"]
        for reason in dict.fromkeys(reason for _, reason in failed):
            lines += [*(f"  {name}" for name, own in failed if own == reason), f"    {reason}"]
        if all(reason.startswith(DivergedError.OPENING) for _, reason in failed):
            raise DivergedJobsError("\n".join(lines))
        raise FailedJobsError("\n".join(lines))


def _may_have_ended(config: DictConfig) -> bool:
    """Whether there are runs, and this process can stand in for the sweep's workers."""
    hydra = config.hydra
    database = Path(config.results_dir, "mlflow.db").expanduser()
    return (
        ("MLFLOW_TRACKING_URI" in os.environ or database.is_file())
        and not config.force
        and hydra.runtime.choices["hydra/launcher"] in ("cores", "joblib", "basic")
        and hydra.runtime.choices["hydra/sweeper"] == "basic"
        and not (hydra.sweeper.params or hydra.job.env_set or len(hydra.callbacks) > 1)
        and None not in map(alternatives, raw(hydra.overrides.task))
    )


def _refuse_idle_keys(config: DictConfig) -> None:
    """A list of jobs has been checked as a whole, and not every sweeper's values can be listed."""
    overrides = raw(config.hydra.overrides.task)
    axes = list(map(alternatives, overrides))
    if "replay.job" in map(key, overrides) or None in axes or config.hydra.sweeper.get("params"):
        return
    try:
        refuse_idle(itertools.product(*filter(None, axes)), searchpath_of(config.hydra))
    except FedreplayError as error:
        raise SweepError(f"error: {error}") from None
