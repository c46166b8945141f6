"""A folder's results, whether it holds a store or exported tables."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fedreplay.analysis.results import TEXT_COLUMNS, Results, is_export
from fedreplay.errors import FedreplayError
from fedreplay.tracking.command import command_of


def load_results(folder: str | Path) -> Results:
    folder = Path(folder).expanduser()
    has_store = (folder / "mlflow.db").is_file()
    if is_export(folder) and not has_store:
        return _with_commands(Results.read(folder))
    if has_store or os.environ.get("MLFLOW_TRACKING_URI"):
        from fedreplay.tracking.export import export
        from fedreplay.tracking.store import Store

        return export(Store(folder, only_reading=True))
    if not folder.is_dir():
        raise FedreplayError(
            f"there is no folder {folder}; run something first, or name your results"
        )
    return Results.of(pd.DataFrame(), dict.fromkeys(TEXT_COLUMNS, ()))


def _with_commands(results: Results) -> Results:
    """Format 1 exported none."""
    if "command" in results.runs:
        return results
    commands = [command_of(row) for row in results.runs.to_dict("records")]
    return replace(results, runs=results.runs.assign(command=commands))
