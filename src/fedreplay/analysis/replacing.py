"""Newer runs of some experiments in place of the earlier ones, with all else kept."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from fedreplay.analysis.catalogue import paper_with
from fedreplay.analysis.groups import NAMED
from fedreplay.analysis.paper import Paper
from fedreplay.analysis.results import Results
from fedreplay.errors import FedreplayError


def replaced(
    old: Results, new: Results, names: Sequence[str], papers: Sequence[Paper]
) -> tuple[Results, list[str]]:
    """The results, and a line on each experiment. A paper's name stands for its experiments."""
    of_papers = {paper.name: [each.name for each in paper.experiments] for paper in papers}
    offered, lines = set(new.runs["experiment"]), []
    for name in names:
        if not (experiments := [e for e in of_papers.get(name, [name]) if e in offered]):
            known = ", ".join(sorted(filter(None, offered))) or "none"
            raise FedreplayError(f"--replace names {name}, but the newer runs are of {known}")
        for experiment in experiments:
            before = _runs_of(old, experiment)
            old = _with_experiment(old, new, experiment, paper_with(experiment, papers))
            after = _runs_of(old, experiment)
            counts = map(len, (after - before, before - after, before & after))
            lines.append("{}: {} runs came, {} went, and {} stayed.".format(experiment, *counts))
    return old, lines


def _runs_of(results: Results, experiment: str) -> set[str]:
    return set(results.runs.loc[results.runs["experiment"] == experiment, "run"])


def _with_experiment(old: Results, new: Results, experiment: str, paper: Paper | None) -> Results:
    earlier, newer = (each.runs[each.runs["experiment"] == experiment] for each in (old, new))
    if paper:  # its other runs are somebody's own tries
        newer = newer[(newer["arm"] != "") | (newer["tuning"] == "true")]
    if newer.empty:
        raise FedreplayError(f"none of the newer runs of {experiment} is one of its arms")
    # On a dataset, any run at full size takes the place of all that are scaled down.
    full_size = {*_full_size_data(earlier), *_full_size_data(newer)}
    staying, coming = (
        runs[(runs["scaled_down"] != "true") | ~runs["dataset"].isin(full_size)]
        for runs in (earlier, newer)
    )
    if coming.empty:
        raise FedreplayError(
            f"the newer runs of {experiment} are scaled down and the earlier ones are not; "
            "run it with profile=paper"
        )
    keys = ["arm", "dataset", "tuning", *(paper.axes if paper else NAMED)]
    old_places, new_places = _places(staying, keys), _places(coming, keys)
    versions = set(coming["setting"] + coming["source"])
    is_current = (staying["setting"] + staying["source"]).isin(versions)
    is_outdated = old_places.isin(new_places) & ~is_current
    seeds = set(zip(new_places, coming["seed"], strict=True))
    for index, run in staying[is_outdated].iterrows():
        if (old_places[index], run["seed"]) not in seeds:
            raise FedreplayError(
                f"the newer runs have no match for {run['name']}, which would be lost; "
                f"let {experiment} finish all its seeds first"
            )
    gone = earlier.index.difference(staying.index[~is_outdated])
    return Results.merge([replace(old, runs=old.runs.drop(gone)), replace(new, runs=coming)])


def _full_size_data(runs: pd.DataFrame) -> pd.Series:
    return runs.loc[(runs["scaled_down"] != "true") & (runs["status"] == "FINISHED"), "dataset"]


def _places(runs: pd.DataFrame, keys: Sequence[str]) -> pd.Series:
    """What each run stands for in a report, whichever code and defaults made it."""
    values = runs.reindex(columns=list(dict.fromkeys(keys)), fill_value="").to_numpy().tolist()
    return pd.Series(list(map(repr, values)), runs.index, dtype=object)
