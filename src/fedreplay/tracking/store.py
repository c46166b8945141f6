"""A results folder, and the MLflow store that goes with it."""

import logging
import os
import sqlite3
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_DISABLE_AGENT_HINT", "1")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")  # it raises the errors that it logs
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from fedreplay.formats import check_format
from fedreplay.imports import uncollected

log = logging.getLogger(__name__)
logging.getLogger("alembic").setLevel(logging.ERROR)

DEFAULT_EXPERIMENT = "fedreplay"


class Store:
    """`mlflow.db` and `artifacts` in the folder, unless MLFLOW_TRACKING_URI names another store."""

    def __init__(self, results_dir: str | Path) -> None:
        self.folder = Path(results_dir).expanduser().resolve()
        remote = os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = remote or f"sqlite:///{quote(str(self.folder / 'mlflow.db'))}"
        self._own_artifacts = not self.uri.startswith(("http:", "https:", "databricks"))
        (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        # Two processes that create the database at once crash.
        with self.lock("store"), uncollected():
            self.client = MlflowClient(self.uri)
            if not remote:
                self._tidy()

    def lock(self, name: str) -> FileLock:
        return FileLock(self.folder / "locks" / name)

    def claim(self, identity: str, name: str) -> AbstractContextManager[object]:
        """Hold a run's lock, so that no other process plays it at the same time."""
        try:
            return self.lock(identity).acquire(timeout=1)
        except Timeout:
            log.info("%s: another process is running this; waiting for it", name)
            return self.lock(identity).acquire()

    def checkpoint(self, run_id: str) -> Path:
        return self.folder / "checkpoints" / f"{run_id}.safetensors"

    def experiment_id(self, name: str | None) -> str:
        name = name or DEFAULT_EXPERIMENT
        with self.lock("store"):
            if experiment := self.client.get_experiment_by_name(name):
                if experiment.lifecycle_stage == "deleted":
                    self._reopen(experiment.experiment_id)
                return str(experiment.experiment_id)
            location = (self.folder / "artifacts").as_uri() if self._own_artifacts else None
            try:
                kind = {"mlflow.experimentKind": "custom_model_development"}  # opens on its runs
                return str(self.client.create_experiment(name, location, kind))
            except MlflowException:  # another machine was first
                if not (experiment := self.client.get_experiment_by_name(name)):
                    raise
                return str(experiment.experiment_id)

    def _reopen(self, experiment_id: str) -> None:
        """MLflow keeps a deleted experiment's name. Take it back, but not the deleted runs."""
        self.client.restore_experiment(experiment_id)
        for run in self.runs("", [experiment_id]):
            self.client.delete_run(run.info.run_id)

    def runs(self, condition: str, experiment_ids: list[str] | None = None) -> list[Run]:
        """Our runs that meet an MLflow filter, newest first."""
        ids = experiment_ids or [e.experiment_id for e in self.client.search_experiments()]
        found: list[Run] = []
        token: Any = None
        while page := self.client.search_runs(ids, condition, page_token=token):
            found += (run for run in page if "identity" in run.data.tags)
            if not (token := page.token):
                break
        for run in found:
            check_format(run.data.tags["format"], f"run {run.info.run_name}")
        return found

    def _tidy(self) -> None:
        """MLflow stores absolute paths, so follow a folder that moved. Mark killed runs failed."""
        here = (self.folder / "artifacts").as_uri()
        ours = "SELECT run_uuid FROM tags WHERE key = 'identity'"
        with closing(sqlite3.connect(self.folder / "mlflow.db", timeout=60)) as database, database:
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
            running = database.execute(
                "SELECT run_uuid, value FROM runs JOIN tags USING (run_uuid) "
                "WHERE status = 'RUNNING' AND key = 'identity'"
            ).fetchall()
        for run_id, identity in running:
            with suppress(Timeout), self.lock(identity).acquire(blocking=False):
                if self.client.get_run(run_id).info.status == "RUNNING":
                    self.client.set_terminated(run_id, "FAILED")
