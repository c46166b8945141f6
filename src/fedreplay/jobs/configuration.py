"""Hydra's schema, and a composed config as a job."""

import difflib
import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Glob
from omegaconf import DictConfig, OmegaConf

from fedreplay.description import (
    DEFAULTS,
    Description,
    decides,
    describe,
    is_setting,
    section,
)
from fedreplay.errors import FedreplayError
from fedreplay.jobs.choices import GROUPS, Choices, key
from fedreplay.jobs.compositions import CONFIGS, parsed
from fedreplay.jobs.functions import gather_arguments, register_functions, with_arguments_apart
from fedreplay.jobs.idle import (
    Idle,
    drop_foreign_arguments,
    drop_implied_obstacles,
    idle_settings,
    refuse,
)
from fedreplay.ranges import IMPORT_PATH
from fedreplay.reading import READS
from fedreplay.settings import FUNCTIONS, PARTS, Settings, flatten, settings_from
from fedreplay.tracking.command import spelt
from fedreplay.validation import validate

DIGITS = 15  # of a number; Hydra's range(0.1,0.4,0.1) ends in 0.30000000000000004


@dataclass
class Replay:
    """An experiment's runs. Arms, which are the paper's, and our controls are each a line of
    overrides. Arms are crossed with the grid, and may sweep an axis their own way: edges=5,25."""

    arms: dict[str, str] = field(default_factory=dict)
    controls: dict[str, str] = field(default_factory=dict)
    grid: dict[str, Any] = field(default_factory=dict)  # each key's values; keys may be nested
    skip: list[str] = field(default_factory=list)  # parts of the grid: arm=rr,rs edges=20
    tune: dict[str, Any] = field(default_factory=dict)  # as the grid, but each arm takes its best
    seconds: float = 0  # one seed of the arms, on two cores
    control_seconds: float = 0
    job: str | None = None  # more overrides, so that a sweep can be any list of runs
    ledger: str | None = None  # the folder in which each job of such a list names its run

    def overrides(self, name: str) -> list[str]:
        return [o for o in self._line(name) if alternatives(o) == [o]]

    def axes(self, name: str) -> dict[str, list[str]]:
        """The overrides along each axis of an arm, by their key."""
        own = {key(o): alternatives(o) for o in self._line(name) if alternatives(o) != [o]}
        axes = (dict(_axes(self.grid)) if name in self.arms else {}) | own
        for axis, overrides in axes.items():
            if not overrides:
                raise FedreplayError(f"arm {name} needs a list of values for {axis}")
        return axes  # type: ignore[return-value]

    def skips(self, line: Collection[str]) -> bool:
        """Whether a run with these overrides lies in a part of the grid that is left out."""
        return any(
            all(set(alternatives(sweep) or ()).intersection(line) for sweep in part.split())
            for part in self.skip
        )

    def ladders(self, name: str) -> dict[str, list[str]]:
        """The overrides among which tuning chooses for an arm, by their key. Controls have none."""
        ladders = dict(_axes(self.tune)) if name in self.arms else {}
        for axis, overrides in ladders.items():
            if len(set(overrides or ())) < 3:
                raise FedreplayError(f"replay.tune needs a list of three values or more for {axis}")
            if axis in [*map(key, self._line(name)), *self.axes(name)]:
                raise FedreplayError(f"arm {name} sets {axis}, which replay.tune chooses")
        return ladders  # type: ignore[return-value]

    def _line(self, name: str) -> list[str]:
        return (self.arms | self.controls)[name].split()


def _axes(grid: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[str] | None]]:
    for name, values in grid.items():
        if isinstance(values, Mapping):
            yield from _axes(values, f"{prefix}{name}.")
        elif isinstance(values, list):
            yield key(prefix + name), [f"{prefix}{name}={spelt(value)}" for value in values]
        else:
            yield key(prefix + name), None


@dataclass
class Config(Settings):
    replay: Replay = field(default_factory=Replay)


@dataclass(frozen=True)
class Job:
    """`arm` in the settings is set only if they are that arm's, unmodified."""

    settings: Settings
    replay: Replay
    choices: Mapping[str, str]
    overrides: Sequence[str]
    searchpath: Sequence[str] = ()  # the override that names the user's config folders
    idle: Idle = field(default_factory=dict)
    typed: Sequence[str] = ()  # the user's own overrides, in which an arm is still its name
    config_dirs: Sequence[Path] = ()
    swept: Collection[str] = ()  # the keys in which the jobs of its sweep differ

    @cached_property
    def description(self) -> Description:
        names = {kind: self._part_name(kind) for kind in PARTS}
        return Description({**describe(self.settings).params, **names})

    def _part_name(self, kind: str) -> str:
        target, choice = str(getattr(self.settings, kind)["_target_"]), self.choices[kind]
        if target in BUILT_IN:
            return BUILT_IN[target]
        own_file = "." not in choice and choice not in options(kind)
        return choice if own_file and f"{kind}._target_" not in map(key, self.overrides) else target

    @property
    def name(self) -> str:
        """The experiment, its arm and what else was typed, as far as it has an effect. MLflow's
        list cuts names short, so what a sweep varies comes first."""
        s = self.settings
        shown = {name for name in self.description.params if decides(name)} | {*GROUPS, "profile"}
        shown |= {"share_per_round", "data.name", "partition.name"} - set(self.idle)
        if s.arm:
            shown &= {"data", "profile", *self.replay.axes(s.arm), *self.replay.ladders(s.arm)}
        typed = {
            name: f"{name}={self.description.params.get(name, override.partition('=')[2])}"
            for override in self.overrides
            if (name := key(override)) in shown - {"experiment"} and override != "profile=standard"
        }
        typed["seed"] = f"seed={s.seed}"
        words = [typed[name] for name in sorted(typed, key=lambda name: name not in self.swept)]
        arm = s.arm if s.arm != "paper" else None
        return " ".join(filter(None, [s.experiment, arm, *words]))[:240]


def alternatives(override: str) -> list[str] | None:
    """The overrides that a sweep such as lr=0.01,0.1 stands for, or None if it cannot be listed."""
    sweep = parsed(override)
    if not sweep.is_sweep_override():
        return [override]
    if not sweep.is_discrete_sweep() or isinstance(sweep.value(), Glob):
        return None
    return [f"{sweep.get_key_element()}={value}" for value in sweep.sweep_string_iterator()]


def register_configs(arguments: Sequence[str]) -> None:
    """The schema, and an option for each part that is named by its path: selector=my_file.Mine."""
    store = ConfigStore.instance()
    if "schema.yaml" not in store.list(""):
        store.store("schema", Config)
    for argument in arguments:
        if key(argument) in PARTS:
            for option in re.findall(IMPORT_PATH, argument):
                store.store(option, {"_target_": option}, group=key(argument))
    register_functions(arguments)


def compose_job(overrides: Sequence[str]) -> Job:
    """Needs Hydra initialized, as it is inside a job."""
    config = _compose(overrides)
    return job_from(config, config.hydra)


def _compose(overrides: Sequence[str]) -> DictConfig:
    register_configs(overrides)
    return compose("config", with_arguments_apart(overrides), return_hydra_config=True)


def job_from(config: DictConfig, hydra: Any) -> Job:
    """A list's line and an arm each stand for overrides, which give way to the user's own."""
    asked = Replay(**_container(config.replay))
    searchpath = searchpath_of(hydra)
    own = with_arguments_apart(_under(shlex.split(asked.job or ""), raw(hydra.overrides.task)))
    own = [override for override in own if key(override) not in ("replay.job", "replay.ledger")]
    typed_arms = [override.partition("=")[2] for override in own if key(override) == "arm"]
    arm = config.arm or next(iter(typed_arms), "null")
    implied = [] if arm == "null" else _arm_overrides(asked, arm, config.experiment)
    overrides = [override for override in _under(implied, own) if key(override) != "arm"]
    if asked.job or implied:
        config = _compose([*overrides, *searchpath])
        hydra = config.hydra
    choices = Choices(config, hydra, searchpath)
    choices.enforce([implied, own])

    values = {str(name): _container(config[name]) for name in config if name != "hydra"}
    replay = replace(Replay(**values.pop("replay")), job=asked.job, ledger=asked.ledger)
    typed = set(map(key, own))
    settings = _settings(values | {"arm": None})
    _name_experiment(settings, choices.options.get("experiment"))
    drop_implied_obstacles(settings, typed)
    with READS.watching(settings):  # the user's files are first imported here
        foreign = dict(drop_foreign_arguments(settings, typed, choices))
    validate(settings)
    idle = {**foreign, **idle_settings(settings, typed)}
    folders = [Path(each.path) for each in hydra.runtime.config_sources if each.schema == "file"]
    return Job(settings, replay, choices.options, overrides, searchpath, idle, own, folders)


def searchpath_of(hydra: Any) -> list[str]:
    """The override that names the user's config folders, if there is one."""
    return [o for o in raw(hydra.overrides.hydra) if key(o) == "hydra.searchpath"]


def raw(node: Any) -> list[str]:
    """As typed: an override such as lr=${oc.env:LR} is no interpolation of the list's own."""
    return OmegaConf.to_container(node)  # type: ignore[return-value]


def _container(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _under(weak: Sequence[str], strong: Sequence[str]) -> list[str]:
    return [*(override for override in weak if key(override) not in map(key, strong)), *strong]


def _arm_overrides(replay: Replay, arm: str, experiment: str | None) -> list[str]:
    if arm not in (known := replay.arms | replay.controls):
        offer = f"{experiment or 'it'} has {', '.join(known)}" if known else "name an experiment"
        raise FedreplayError(f"arm={arm} is unknown; {offer}")
    return replay.overrides(arm)


def _settings(values: dict[str, Any]) -> Settings:
    gather_arguments(values)
    for entry, _ in flatten(values):
        if not is_setting(entry.removesuffix(".name")):
            raise FedreplayError(unknown_key(entry))
    rounded = json.loads(json.dumps(values), parse_float=lambda x: float(f"{float(x):.{DIGITS}g}"))
    return settings_from(json.dumps(rounded))


def _name_experiment(settings: Settings, file: str | None) -> None:
    """A user's file that builds on one of ours is an experiment of its own."""
    if settings.experiment is None or settings.experiment in options("experiment"):
        settings.experiment = file or settings.experiment


def refuse_idle(lines: Iterable[Sequence[str]], shared: Sequence[str] = ()) -> None:
    """A key that is typed must take effect in one of these jobs at least."""
    complaints: dict[str, str] = {}
    in_effect: set[str] = set()
    harmless: set[str] = set()
    for line in lines:
        overrides = [*line, *shared]
        if all(key(override) in in_effect or override in harmless for override in overrides):
            continue  # since composing is slow
        idle: Idle = {}
        with suppress(Exception, SystemExit):  # the job will fail, and say so itself
            idle = compose_job(overrides).idle
        complaints |= {name: why for name, why in idle.items() if why}
        in_effect |= set(map(key, overrides)) - set(idle)
        harmless |= {override for override in overrides if not idle.get(key(override))}
    refuse({name: why for name, why in complaints.items() if name not in in_effect})


def unknown_key(name: str) -> str:
    if section(name) in PARTS:
        return f"{name} is new to that part, so it needs a plus: +{name}=..."
    close = difflib.get_close_matches(name, list(DEFAULTS), 1)
    text = f"there is no setting {name}"
    if section(name) in FUNCTIONS:
        text += f" (an argument of your own function needs a plus: +{name}=...)"
    return text + (f"; did you mean {close[0]}?" if close else "")


def options(group: str) -> dict[str, str]:
    """The text of each of our own files in a group."""
    files = resources.files(CONFIGS).joinpath(group).iterdir()
    return {file.name.removesuffix(".yaml"): file.read_text() for file in files}


# The name of each built-in part, by its target.
BUILT_IN = {
    target[1]: name
    for kind in PARTS
    for name, text in options(kind).items()
    if (target := re.match(r"_target_: (\S+)", text))
}
