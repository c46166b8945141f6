"""The pictures that one run keeps among its artifacts, each only if it has something to show."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from fedreplay.analysis.count_picture import count_picture
from fedreplay.analysis.measures import PERCENT
from fedreplay.analysis.metrics import judged_by, metric_named
from fedreplay.data.dataset import Dataset, Rows
from fedreplay.imports import uncollected

MOST_CURVES, MOST_CLIENTS = 11, 200
AXES = {
    "test": "test {}",
    "client": "{} on clients' own test data",
    "val": "validation {}",
    "client_val": "{} on clients' own validation data",
}
CHANCE = 1e-4  # that an even, random deal is taken for an uneven one


def draw_run(
    folder: Path, tables: dict[str, pd.DataFrame], dataset: Dataset, shards: Sequence[Rows]
) -> None:
    _draw_confusion(folder, tables["confusion"], dataset)
    curves, held = _curves(tables["curves"].set_index("round")), _holdings(dataset, shards)
    if curves is None and held is None:
        return
    with uncollected():  # only now, since matplotlib is slow to import
        from fedreplay.analysis import plots

    with plots.report_style():
        figures = {}
        if curves:
            axis, series = curves
            figures["curves"], (ax,) = plots.panels()
            plots.bands(ax, series, "round", axis, legend=len(series) > 1)
        if held is not None:
            title = f"Who holds what ({len(held)} of {len(shards)} clients)"
            figures["partition"] = plots.holdings(held, dataset.classes, title)
        for name, figure in figures.items():
            plots.save(plots.footnote(figure, dataset.note), folder, name, ["png"])


def _curves(curves: pd.DataFrame) -> tuple[str, dict[str, pd.DataFrame]] | None:
    """The axis's label and its series. One evaluation makes no curve."""
    fitting = judged_by(curves.columns)
    metric = next((name for name in fitting if curves.count().get(name, 0) > 1), None)
    if metric is None:
        return None
    labels = {metric: "mean of clients" if metric.startswith("client") else "model"}
    labels[f"{metric}_worst"] = "worst tenth"
    labels |= {name: name.partition("/")[2] for name in curves if name.startswith(f"{metric}/")}
    names = [name for name in labels if name in curves][:MOST_CURVES]
    known, (data, _, measure) = metric_named(metric), metric.rpartition("_")
    series = {labels[name]: known.scale * curves[[name]].dropna() for name in names}
    return AXES[data].format(measure) + (", %" if known.bounds == PERCENT else ""), series


def _draw_confusion(folder: Path, table: pd.DataFrame, dataset: Dataset) -> None:
    best, places = table[table["model"] == "best"], pd.Index(dataset.classes).get_indexer
    if len(best):
        counts = np.zeros((len(dataset.classes),) * 2, np.int64)
        counts[places(best["true"]), places(best["predicted"])] = best["count"]
        picture = count_picture(counts, dataset.classes, "The best model", dataset.note)
        picture.save(folder / "confusion.png")


def _holdings(dataset: Dataset, shards: Sequence[Rows]) -> Rows | None:
    if dataset.task.positions or not dataset.classes:
        return None
    labels, shown = dataset.train.labels.numpy(), shards[:MOST_CLIENTS]
    held = np.array([np.bincount(labels[rows], minlength=len(dataset.classes)) for rows in shown])
    return None if _are_alike(held) else held


def _are_alike(held: Rows) -> bool:
    """Whether the clients differ by no more than chance, by Pearson's chi-squared test."""
    present = held[:, held.any(axis=0)]
    even = present.mean(axis=0)
    freedom = present.size - len(even)
    return not freedom or bool(chdtrc(freedom, ((present - even) ** 2 / even).sum()) > CHANCE)
