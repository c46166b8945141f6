"""From MLflow to the tidy tables that analysis reads."""

import tempfile
from pathlib import Path

import pandas as pd
from mlflow.entities import Run

from fedreplay.analysis.results import TEXT_COLUMNS, Results, newest_runs
from fedreplay.csv_files import read_csv
from fedreplay.errors import FedreplayError
from fedreplay.tracking.store import Store

TAGS = (
    *("format", "setting", "source", "dataset", "dataset_note", "asked_at", "asked_as", "error"),
    *("weights_sha256", "training_path", "threads", "hardware", "version.torch", "version.commit"),
)
PRIVATE = ("data_dir", "results_dir", "agents.ca_file", "agents.host")  # exports get published


def export(store: Store, experiment: str | None = None) -> Results:
    """The runs that count: for each setting its newest source, and one run a seed."""
    ids = [store.experiment_id(experiment)] if experiment else None
    found = [
        run
        for run in store.runs("", ids)
        if run.info.status in ("FINISHED", "FAILED") and run.data.params
    ]
    runs = newest_runs(pd.DataFrame(list(map(_row, found))).fillna(""))
    finished = runs[runs["status"] == "FINISHED"] if len(runs) else runs
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in TEXT_COLUMNS}
    shown = set()
    for run in finished.to_dict("records"):
        for name, text in TEXT_COLUMNS.items():
            # One seed's first edge shows who was picked; all of them would fill megabytes.
            if name == "clients" and (run["setting"] in shown or run["pictures"] == "false"):
                continue
            table = _artifact(store, run["run_id"], f"{name}.csv", text)
            table = table[table["edge"] == 0] if name == "clients" else table
            table = table.filter(regex="^(?!val_accuracy/edge_)")  # many columns, nearly empty
            tables[name].append(table.assign(run=run["run"]))
        shown.add(run["setting"])
    runs = runs.drop(columns=["run_id", *PRIVATE], errors="ignore")
    return Results.of(runs, tables)


def _row(run: Run) -> dict[str, str]:
    info, tags = run.info, run.data.tags
    names = {
        "run": info.run_id[:12],
        "run_id": info.run_id,
        "name": info.run_name,
        "status": info.status,
    }
    params = {
        name: "" if value == "null" else value for name, value in sorted(run.data.params.items())
    }
    known = {"asked_at": str(info.start_time / 1000)} | tags
    return names | {name: known.get(name, "") for name in TAGS} | params


def _artifact(store: Store, run_id: str, name: str, text: tuple[str, ...]) -> pd.DataFrame:
    local = store.folder / "artifacts" / run_id / "artifacts" / name
    if local.is_file():
        return read_csv(local, text)
    with tempfile.TemporaryDirectory() as folder:
        if name not in [file.path for file in store.client.list_artifacts(run_id)]:
            raise FedreplayError(f"run {run_id} has lost its {name}; repeat it with force=true")
        return read_csv(Path(store.client.download_artifacts(run_id, name, folder)), text)
