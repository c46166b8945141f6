"""A folder's results, whether it holds a store or exported tables."""

import os
from pathlib import Path

import pandas as pd

from fedreplay.analysis.results import TEXT_COLUMNS, Results
from fedreplay.errors import FedreplayError


def load_results(folder: str | Path) -> Results:
    folder = Path(folder).expanduser()
    has_store = (folder / "mlflow.db").is_file()
    if (folder / "runs.csv").is_file() and not has_store:
        return Results.read(folder)
    if has_store or os.environ.get("MLFLOW_TRACKING_URI"):
        from fedreplay.tracking.export import export
        from fedreplay.tracking.store import Store

        return export(Store(folder, only_reading=True))
    if not folder.is_dir():
        raise FedreplayError(
            f"there is no folder {folder}; run something first, or name your results"
        )
    return Results.of(pd.DataFrame(), dict.fromkeys(TEXT_COLUMNS, ()))
