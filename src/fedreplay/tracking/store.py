"""A results folder, and the MLflow store that goes with it."""

import json
import logging
import os
import shutil
import sqlite3
import tempfile
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.version import VERSION
from numpy.typing import NDArray

from fedreplay.data.cache import cached_array
from fedreplay.errors import FedreplayError
from fedreplay.imports import uncollected
from fedreplay.tracking.notes import DIED, NOTE, with_reason

log = logging.getLogger(__name__)
logging.getLogger("alembic").setLevel(logging.ERROR)

DEFAULT_EXPERIMENT = "fedreplay"
# Tags can be edited in MLflow's pages and params cannot, so what we rely on is JSON in this param.
RECORD = "run_record"
FILES = "files.json"  # an artifact: the user's own files that the run read
MARK = "selector._target_"  # a param that our runs have in every format


def record_of(run: Run) -> dict[str, str]:
    if RECORD in run.data.params:
        return json.loads(run.data.params[RECORD])  # type: ignore[no-any-return]
    known = {"identity": "", "source": "", "dataset": run.data.params["data"], "dataset_note": ""}
    return {name: run.data.tags.get(name, known[name]) for name in known} | {"format": "1"}


def _create_database(path: Path) -> None:
    """As a copy of an empty one, since MLflow takes a second over its migrations."""

    def migrated() -> NDArray[np.uint8]:
        from mlflow.store.db.utils import _initialize_tables
        from sqlalchemy import create_engine

        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, path.name)
            with closing(sqlite3.connect(file)) as database:
                database.execute("PRAGMA synchronous = OFF")
                _initialize_tables(create_engine("sqlite://", creator=lambda: database))
            return np.fromfile(file, np.uint8)

    with suppress(OSError):  # without a cache, MLflow creates it
        empty = cached_array("mlflow", (VERSION, sqlite3.sqlite_version), migrated)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, path.name).write_bytes(empty.data)
            Path(scratch, path.name).replace(path)


class Store:
    """`mlflow.db` and `artifacts` in the folder, unless MLFLOW_TRACKING_URI names another store."""

    def __init__(self, results_dir: str | Path, only_reading: bool = False) -> None:
        self.folder = self._writable = Path(results_dir).expanduser().resolve()
        remote, database = os.environ.get("MLFLOW_TRACKING_URI"), self.folder / "mlflow.db"
        if only_reading and not (remote or database.is_file()):
            raise FedreplayError(
                f"{results_dir} holds no runs; run something, or name your results"
            )
        if only_reading and not all(os.access(path, os.W_OK) for path in (self.folder, database)):
            self._scratch = tempfile.TemporaryDirectory()
            self._writable = Path(self._scratch.name)
            if not remote:
                shutil.copyfile(database, self._writable / "mlflow.db")
        self.uri = remote or f"sqlite:///{quote(str(self._writable / 'mlflow.db'))}"
        self._own_artifacts = not self.uri.startswith(("http:", "https:", "databricks"))
        (self._writable / "locks").mkdir(parents=True, exist_ok=True)
        # Two processes that create the database at once crash.
        with self.lock("store"), uncollected():
            if not (remote or database.exists()):
                _create_database(database)
            self.client = MlflowClient(self.uri)
            if not remote:
                self._follow_folder()
                self._fail_killed_runs()

    def lock(self, name: str) -> FileLock:
        return FileLock(self._writable / "locks" / name)

    def claim(self, identity: str, name: str) -> AbstractContextManager[object]:
        """Hold a run's lock, so that no other process plays it at the same time."""
        try:
            return self.lock(identity).acquire(timeout=1)
        except Timeout:
            log.info("%s: another process is running this; waiting for it", name)
            return self.lock(identity).acquire()

    def memories(self, identity: str) -> Path:
        """The folder for the clients' large memories, while the run is unfinished."""
        return self.folder / "memories" / identity

    def checkpoint(self, run_id: str) -> Path:
        return self.folder / "checkpoints" / f"{run_id}.safetensors"

    def artifact(self, run_id: str, name: str) -> bytes | None:
        local = self.folder / "artifacts" / run_id / "artifacts" / name
        if local.is_file():
            return local.read_bytes()
        if name not in [file.path for file in self.client.list_artifacts(run_id)]:
            return None
        with tempfile.TemporaryDirectory() as folder:
            return Path(self.client.download_artifacts(run_id, name, folder)).read_bytes()

    def experiment_id(self, name: str | None) -> str:
        name = name or DEFAULT_EXPERIMENT
        with self.lock("store"):
            if experiment := self.client.get_experiment_by_name(name):
                self._reopen(experiment)
                return str(experiment.experiment_id)
            location = (self.folder / "artifacts").as_uri() if self._own_artifacts else None
            try:
                kind = {"mlflow.experimentKind": "custom_model_development"}  # opens on its runs
                return str(self.client.create_experiment(name, location, kind))
            except MlflowException:  # another machine was first
                if not (experiment := self.client.get_experiment_by_name(name)):
                    raise
                return str(experiment.experiment_id)

    def _reopen(self, experiment: Any) -> None:
        """MLflow keeps a deleted experiment's name. Take it back, but not the deleted runs."""
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
            for run in self.runs("", [experiment.experiment_id]):
                self.client.delete_run(run.info.run_id)

    def keep(self, run_id: str) -> None:
        """Take back a run that was deleted in MLflow's pages while it was under way."""
        run = self.client.get_run(run_id)
        if run.info.lifecycle_stage == "deleted":
            log.info("%s was deleted in MLflow while it ran, and is back", run.info.run_name)
            with self.lock("store"):
                self._reopen(self.client.get_experiment(run.info.experiment_id))
                self.client.restore_run(run_id)

    def explain(self, run_id: str, reason: str) -> None:
        """Say in a run's description why it stopped."""
        note = self.client.get_run(run_id).data.tags.get(NOTE, "")
        self.client.set_tag(run_id, NOTE, with_reason(note, reason))

    def runs(self, condition: str = "", experiment_ids: list[str] | None = None) -> list[Run]:
        """Our runs that meet an MLflow filter, newest first."""
        ids = experiment_ids or [e.experiment_id for e in self.client.search_experiments()]
        found: list[Run] = []
        token: Any = None
        while ids and (page := self.client.search_runs(ids, condition, page_token=token)):
            found += (run for run in page if MARK in run.data.params)
            if not (token := page.token):
                break
        return found

    def _follow_folder(self) -> None:
        """MLflow stores absolute paths, which are wrong once the folder has moved."""
        here = (self.folder / "artifacts").as_uri()
        ours = f"SELECT run_uuid FROM params WHERE key = '{MARK}'"
        connection = sqlite3.connect(self._writable / "mlflow.db", timeout=60)
        with closing(connection) as database, database:
            moved = f"SELECT DISTINCT experiment_id FROM runs WHERE run_uuid IN ({ours})"
            database.execute(
                f"UPDATE experiments SET artifact_location = ?1 WHERE artifact_location != ?1 "
                f"AND artifact_location LIKE 'file:%/artifacts' AND (experiment_id IN ({moved}) "
                "OR experiment_id NOT IN (SELECT experiment_id FROM runs))",
                [here],
            )
            own = "?1 || '/' || run_uuid || '/artifacts'"
            stale = f"run_uuid IN ({ours}) AND artifact_uri != {own}"
            database.execute(f"UPDATE runs SET artifact_uri = {own} WHERE {stale}", [here])

    def _fail_killed_runs(self) -> None:
        for run in self.runs("attributes.status = 'RUNNING'"):
            lock = self.lock(record_of(run)["identity"] or run.info.run_id)
            with suppress(Timeout), lock.acquire(blocking=False):
                if self.client.get_run(run.info.run_id).info.status == "RUNNING":
                    self.client.set_terminated(run.info.run_id, "FAILED")
                    self.explain(run.info.run_id, DIED)
