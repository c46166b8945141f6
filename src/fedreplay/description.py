"""The one account of what a run is: a problem, and a method.

A run's identity, arm, name, MLflow params and place in the report's tables all come from it. It
works on params, the dotted keys with their values as text, so that it also fits stored runs.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any

from fedreplay import parts
from fedreplay.ranges import is_function
from fedreplay.settings import FUNCTIONS, PARTS, Execution, PartSections, Problem, Settings, flatten

Params = Mapping[str, str]
_SECTION_KEYS = {kind: set(vars(getattr(Settings(), kind))) for kind in FUNCTIONS}


def short_hash(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:20]


def is_ours(kind: str, name: str) -> bool:
    """Whether the data or the partition has a key of this name, whatever function it is."""
    return kind in FUNCTIONS and name in _SECTION_KEYS[kind]


def argument_key(kind: str, name: str) -> str:
    """Such as data.path. An argument that is named like a key of ours stands apart from it."""
    return f"{kind}.arguments.{name}" if is_ours(kind, name) else f"{kind}.{name}"


def params_of(settings: Settings) -> dict[str, str]:
    """Every setting. The data and the partition stand under their groups' names."""
    values = asdict(settings)
    arguments = {
        argument_key(kind, name): value
        for kind in FUNCTIONS
        for name, value in values[kind].pop("arguments").items()
    }
    params = dict(flatten(values | arguments))
    return params | {group: params.pop(f"{group}.name") for group in FUNCTIONS}


DEFAULTS = params_of(Settings())
PART_SECTIONS = tuple(field.name for field in fields(PartSections))
_PROBLEM = {field.name for field in fields(Problem)}
_EXECUTION = {field.name for field in fields(Execution)}
_AGENTS_PROBLEM = {"agents.role", "agents.allowed", "agents.round_deadline"}


def section(key: str) -> str:
    return key.partition(".")[0]


def is_of_a_part(key: str) -> bool:
    """A part's name, target or argument, or an argument of a user's data or partition."""
    if section(key) in FUNCTIONS:
        return key not in DEFAULTS and key != f"{section(key)}.name"
    return section(key) in PARTS


def is_setting(key: str) -> bool:
    return key in DEFAULTS or is_of_a_part(key)


def decides(key: str) -> bool:
    """Whether another value makes another setting. A part counts by its target, not its name."""
    neutral = section(key) in _EXECUTION and key not in _AGENTS_PROBLEM
    return is_setting(key) and not neutral and key not in ("seed", *PARTS)


@dataclass(frozen=True)
class Description:
    """`params` holds only what the run uses."""

    params: Params

    @cached_property
    def deciding(self) -> dict[str, str]:
        """What differs from the defaults, so that a new setting changes no earlier run."""
        values = {key: plain(key, value) for key, value in self.params.items() if decides(key)}
        return {
            key: value
            for key, value in sorted(values.items())
            if value not in ("", plain(key, DEFAULTS.get(key, "")))
        }

    @property
    def problem(self) -> dict[str, str]:
        # Without training, the reward is the yardstick.
        sections = _PROBLEM | {"reward"} if self.params.get("train") == "false" else _PROBLEM
        return {
            key: value
            for key, value in self.deciding.items()
            if section(key) in sections or key in _AGENTS_PROBLEM
        }

    def setting(self, fingerprint: str) -> str:
        """Equal for runs that differ only in their seed or their code."""
        return short_hash(self.deciding, fingerprint)

    def value(self, key: str) -> str:
        return self.deciding.get(key, plain(key, DEFAULTS.get(key, "")))


def plain(key: str, value: str) -> str:
    """One spelling of a value, whether a config, MLflow or a spreadsheet wrote it."""
    if key not in DEFAULTS:
        return value
    if value and DEFAULTS[key].replace(".", "", 1).isdigit():
        return f"{float(value):.15g}"
    return "" if value == "null" else value


def describe(settings: Settings) -> Description:
    """Where every edge picks as many clients, that number stands for their share."""
    s, params = settings, params_of(settings)
    if s.clients:
        largest_edge = s.clients_per_edge or -(-s.clients // s.edges)
        if s.cohort_size(s.smallest_edge) == s.cohort_size(largest_edge):
            params["clients_per_round"] = str(s.cohort_size(largest_edge))
    return Description(used(params, sections_asked(settings)))


def sections_asked(settings: Settings) -> set[str]:
    return {
        name
        for kind in ("algorithm", "selector", "aggregator")
        for name in parts.offered(kind, getattr(settings, kind), settings.sections)
    }


def used(params: Params, asked: Collection[str]) -> dict[str, str]:
    idle = unused(params, asked)
    return {key: value for key, value in params.items() if key not in idle}


def unused(params: Params, asked: Collection[str]) -> dict[str, str]:
    """The keys that have no effect, each with what it needs. A part may read all of a section that
    it has `asked` for."""
    keys_of: dict[str, list[str]] = {}  # by their own names, and by their sections'
    for key in params:
        if section(key) not in asked:
            for name in {key} if key in _SWITCHES else {key, section(key)}:
                keys_of.setdefault(name, []).append(key)
    needs: dict[str, str] = {}
    for names, need in _idle(params):
        for name in names:
            for key in keys_of.get(name, ()):
                needs.setdefault(key, need)
    return needs


# A section's own switch stays, to say that the rest is off.
_SWITCHES = ("trust.enabled", "transfer.enabled", "attack.share", "pretraining.epochs")
_TRAINING = (
    *("batch_size", "lr", "momentum", "freeze_norm", "precision", "path"),
    *("optimizer", "lr_decay", "lr_schedule", "weight_decay", "clip_norm"),
    *("stragglers", "keep_stragglers", "augment", "start", "stop_at"),
    *("eval_every", "evaluate_clients", "inspect_round", "pretraining.epochs", "pretraining"),
    *("transfer.enabled", "transfer"),
)
_OWN_DATA = "my_file.load"  # stands for any function
_DRAWN_SPLIT = ("covid_xray", "image_folder", "table", _OWN_DATA)
# The data on which each of these keys has an effect.
_OF_SOME_DATA = {
    "data.test_share": (*_DRAWN_SPLIT, "shakespeare"),
    "data.validation_share": (*_DRAWN_SPLIT, "heart_disease", "synthetic", "shakespeare"),
    "data.split_seed": (*_DRAWN_SPLIT, "heart_disease", "synthetic"),
    "data.task": ("table", _OWN_DATA),
    **dict.fromkeys(("data.alpha", "data.beta", "data.iid"), ("synthetic",)),
}
_OF_TABLES = (
    *("data.target", "data.client", "data.split", "data.group", "data.ignore", "data.keep"),
    *("data.categorical", "data.missing", "data.decimal", "data.encoding"),
)


def _any_data(names: Collection[str]) -> str:
    return " or ".join(f"data={name}" for name in names)


def _idle(params: Params) -> Iterator[tuple[Collection[str], str]]:
    def value(key: str) -> str:
        return plain(key, params.get(key, DEFAULTS[key]))

    for name in PART_SECTIONS:
        yield [name], f"an algorithm, selector or aggregator that takes the {name} settings"
    if value("train") == "false":
        yield _TRAINING, "train=true"
    if value("runtime") != "agents":
        yield ["agents"], "runtime=agents"
    if value("data") not in ("covid_xray", "image_folder"):
        yield ["data.pixel_range"], "data=covid_xray or data=image_folder"
    data = _OWN_DATA if is_function(value("data")) else value("data")
    if data == _OWN_DATA:
        yield ["data.side", "data.colour"], "images that we read; resize yours in your function"
    for key, names in _OF_SOME_DATA.items():
        if data not in names:
            yield [key], _any_data(names)
    if value("data.iid") == "true":
        yield ["data.alpha", "data.beta"], "data.iid=false"
    if value("data") in ("table", "heart_disease", "synthetic", "shakespeare"):
        yield ["data.side", "data.colour", "data.standardize"], "images"
    if value("data") != "table":
        yield _OF_TABLES, "data=table"
    if value("data") != "heart_disease":
        yield ["data.scaling"], "data=heart_disease"
    if value("data") != "image_folder":
        yield ["data.layout"], "data=image_folder"
    if value("partition") not in ("dirichlet", "class_dirichlet"):
        yield ["partition.alpha"], "partition=dirichlet or partition=class_dirichlet"
    if value("partition") != "classes":
        yield ["partition.classes"], "partition=classes"
    if value("clients_per_round"):
        yield ["share_per_round"], "clients_per_round=null"
    if value("local_steps"):
        yield ["local_epochs"], "local_steps=null"
    if value("optimizer") != "sgd":
        yield ["momentum"], "optimizer=sgd"
    if value("augment") == "false" or value("train") == "false":
        yield ["augment_padding", "augment_flip"], "augment=true"
    if value("stragglers") == "0":
        yield ["keep_stragglers"], "stragglers above 0"
    if value("edges") == "1":
        yield ["transfer.enabled", "transfer"], "edges=2 or more"
    if value("evaluate_clients") == "false":
        yield ["inspect_round"], "evaluate_clients=true"
    for switch in _SWITCHES:
        if value(switch) in ("false", "0"):
            yield (
                [section(switch)],
                f"{switch}=true" if value(switch) != "0" else f"{switch} above 0",
            )
    for key, kind in (("attack.scale", "scaled"), ("attack.noise", "noise")):
        if kind not in value("attack.kinds"):
            yield [key], f"attack.kinds=[{kind}]"
