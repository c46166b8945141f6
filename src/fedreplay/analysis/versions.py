"""Which runs count, where the code has changed between them."""

import json

import pandas as pd

from fedreplay.description import Description


def newest_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """For each setting its newest code, and for each seed its newest finished run."""
    if runs.empty:
        return runs
    runs = _with_fingerprints(
        runs.reset_index(drop=True).sort_values("asked_at", key=pd.to_numeric)
    )
    runs = runs[runs["source"] == runs.groupby("setting")["source"].transform("last")]
    if "code" in runs:
        own = runs[runs["code"] != ""].groupby("setting")
        runs = runs.drop([index for _, rows in own for index in outdated(rows).index])
    runs = runs.sort_values("status", key=lambda status: status == "FINISHED", kind="stable")
    runs = runs.drop_duplicates(["setting", "seed"], keep="last")
    return runs.sort_values("seed", key=pd.to_numeric).sort_values(
        ["experiment", "arm", "setting"], kind="stable"
    )


def outdated(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that had another version of one of the user's files than a newer run had."""
    newest: dict[str, str] = {}
    stale = []
    for index, code in runs.sort_values("asked_at", key=pd.to_numeric)["code"][::-1].items():
        files = json.loads(code or "{}")
        if any(newest.get(file, version) != version for file, version in files.items()):
            stale.append(index)
        newest = files | newest
    return runs.loc[stale]


def _with_fingerprints(runs: pd.DataFrame) -> pd.DataFrame:
    """Format 1 kept none. Its runs take that of later runs on the data of the same name."""
    if "fingerprint" not in runs:
        return runs
    same = runs.reindex(
        columns=["dataset", "dataset_note", "data.side", "data.colour"], fill_value=""
    )
    known = runs["fingerprint"].where(runs["fingerprint"] != "")
    later = known.groupby([same[column] for column in same]).transform("first")
    runs = runs.copy()
    for index, row in runs[known.isna() & later.notna()].iterrows():
        setting = Description(row.to_dict()).setting(later[index])
        runs.loc[index, ["fingerprint", "setting"]] = [later[index], setting]
    return runs
