"""Which runs may be compared, and names that show how they differ."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from fedreplay.analysis.versions import outdated
from fedreplay.description import DEFAULTS, Description, is_setting, plain, section
from fedreplay.errors import FedreplayError
from fedreplay.settings import PARTS

# Their values say what they are, so a label leaves the key out.
NAMED = ("dataset", "condition", "method", "selector", "aggregator", "partition", "model")
PLAINEST = {key: plain(key, value) for key, value in DEFAULTS.items()}
PLAINEST |= {"selector": "random", "aggregator": "fedavg", "method": "", "partition": "iid"}
# What `--baseline` lets differ along with a name that stands for several settings.
STANDS_FOR = {"condition": ("partition", "attack", "fleet"), "dataset": ("data",)}


@dataclass(frozen=True)
class Group:
    """The runs of one setting. `varied` has the keys that tell it from the others in its table."""

    runs: pd.DataFrame
    label: str = ""
    varied: Sequence[str] = ()

    @cached_property
    def row(self) -> dict[str, str]:
        return self.runs.iloc[0].to_dict()  # type: ignore[no-any-return]

    @cached_property
    def description(self) -> Description:
        return Description(self.row)

    @property
    def data(self) -> tuple[str, str]:
        return self.row["dataset"], self.row["fingerprint"]

    def value(self, key: str) -> str:
        return self.row.get(key, "") if key in NAMED else self.description.value(key)


@dataclass(frozen=True)
class Table:
    """Unless `one_problem`, its rows are listed and not tested."""

    title: str
    groups: Sequence[Group]
    one_problem: bool
    left_out: Sequence[str]  # the labels of settings that had runs of older code


def tables(runs: pd.DataFrame, baseline: Mapping[str, str]) -> Iterator[Table]:
    """One for each problem. A difference that the baseline names does not part problems."""
    for key in baseline:
        if not (is_setting(key) or key in runs):
            raise FedreplayError(f"the baseline names {key}, which is no setting of these runs")
    groups = [Group(rows) for _, rows in runs.groupby("setting")]
    free = _free_keys(groups, baseline)
    across_data = not {"data", "dataset"}.isdisjoint(baseline)
    by_data = _by(groups, lambda group: () if across_data else group.data)
    for same_data in by_data:
        problems = _by(
            same_data,
            lambda group: [
                item for item in group.description.problem.items() if item[0] not in free
            ],
        )
        name = "" if across_data else _data_name(same_data[0], groups)
        if len(problems) == len(same_data) > 1:  # a sweep over problems alone
            yield _table(name, same_data, one_problem=False)
            continue
        keys = _varied(same_data, {k for g in same_data for k in g.description.problem} - free)
        found = [
            _table(_title(name, rows, same_data, keys), rows, one_problem=True) for rows in problems
        ]
        yield from sorted(found, key=lambda table: table.title)


def baseline_for(group: Group, groups: Sequence[Group], wanted: Mapping[str, str]) -> Group | None:
    """Of the groups that `wanted` describes, the one whose numbers are most like this group's,
    then the plainest. With nothing wanted, the plainest parts: random selection and FedAvg."""

    def plainness(other: Group) -> int:
        return sum(PLAINEST.get(key, "") == other.value(key) for key in {"selector", *keys})

    def likeness(other: Group) -> tuple[int, int]:
        numbers = [key for key in keys if key not in NAMED]
        return sum(other.value(key) == group.value(key) for key in numbers), plainness(other)

    keys = group.varied
    if not wanted:
        plainest = max(groups, key=plainness)
        wanted = {key: plainest.value(key) for key in keys if key in NAMED}
        if all(_matches(other, wanted) for other in groups):
            return plainest
    return max((other for other in groups if _matches(other, wanted)), key=likeness, default=None)


def _table(title: str, groups: Sequence[Group], one_problem: bool) -> Table:
    stale = outdated(pd.concat([group.runs for group in groups])).index
    left_out = [group.label for group in _labelled(groups) if group.runs.index.isin(stale).any()]
    kept = [Group(group.runs.drop(stale, errors="ignore")) for group in groups]
    return Table(title, _labelled([g for g in kept if len(g.runs)], groups), one_problem, left_out)


def _labelled(groups: Sequence[Group], among: Sequence[Group] = ()) -> list[Group]:
    among = among or groups
    keys = _varied(among, {*NAMED, *(key for group in among for key in group.description.deciding)})
    labelled = [
        replace(
            group,
            label=_label(group, keys) or group.value("selector"),
            varied=keys,
        )
        for group in groups
    ]
    labels = [group.label for group in labelled]
    for index, group in enumerate(labelled):  # other data, or another target, of the same name
        if labels.count(group.label) > 1:
            labelled[index] = replace(group, label=f"{group.label} ({group.row['setting'][:6]})")
    return sorted(labelled, key=lambda group: group.label)


def _varied(groups: Sequence[Group], keys: Iterable[str]) -> list[str]:
    """A part is shown by its name, and not by its target too."""
    keys = {key.removesuffix("._target_") for key in keys} - {"data"}
    varied = [key for key in keys if len({group.value(key) for group in groups}) > 1]
    return sorted(varied, key=lambda key: (NAMED.index(key) if key in NAMED else len(NAMED), key))


def _label(group: Group, keys: Sequence[str]) -> str:
    """Leaves out what the group does not use, and switches that are off."""
    shown = []
    for key in keys:
        value = group.value(key)
        is_off = value in ("false", "0", "[]") and key not in group.description.deciding
        if key in NAMED:
            shown.append(value)
        elif group.row.get(key) and not (is_off and "." in key and section(key) not in PARTS):
            shown.append(f"{key}={value}")
    if len(shown) > 1 and "fedavg" in shown:
        shown.remove("fedavg")
    return ", ".join(filter(None, shown))


def _title(data: str, rows: Sequence[Group], others: Sequence[Group], keys: Sequence[str]) -> str:
    """Under a condition's name, what is at its default goes without saying."""
    first = rows[0]
    if (
        _varied(others, ["condition"])
        and first.value("condition")
        and not _varied(rows, ["condition"])
    ):
        changed = {key.removesuffix("._target_") for key in first.description.deciding}
        keys = ["condition", *(key for key in keys if key in changed)]
    return ", ".join(filter(None, (data, _label(first, keys))))


def _data_name(group: Group, groups: Sequence[Group]) -> str:
    """A folder's own name is private, so data of one name is told apart by its fingerprint."""
    name, fingerprint = group.data
    if len({other.data for other in groups if other.data[0] == name}) == 1:
        return name
    sides = {other.value("data.side") for other in groups if other.data[0] == name}
    side = f", data.side={group.value('data.side')}" if len(sides) > 1 else ""
    return f"{name} {fingerprint[:6]}".strip() + side


def _free_keys(groups: Sequence[Group], baseline: Mapping[str, str]) -> set[str]:
    """The keys that the baseline names, those under them, and those that it switches off."""
    whole = {name for key in baseline for name in STANDS_FOR.get(key, (key,))}
    matching = [group for group in groups if _matches(group, baseline)]
    return {
        key
        for group in groups
        for key in group.description.problem
        if whole & {key, section(key)}
        or (section(key) in map(section, baseline) and not any(g.row[key] for g in matching))
    }


def _matches(group: Group, wanted: Mapping[str, str]) -> bool:
    return all(_equal(group.row.get(key) or group.value(key), v) for key, v in wanted.items())


def _equal(param: str, value: str) -> bool:
    try:
        return float(param) == float(value)
    except ValueError:
        return param == value


def _by(groups: Sequence[Group], key: Callable[[Group], Iterable[Any]]) -> list[list[Group]]:
    found: dict[tuple[Any, ...], list[Group]] = {}
    for group in groups:
        found.setdefault(tuple(key(group)), []).append(group)
    return [found[each] for each in sorted(found)]
