"""Hydra's schema, and a composed config as settings with names."""

import difflib
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib import resources
from typing import Any

from hydra import compose
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from fedreplay.errors import FedreplayError
from fedreplay.settings import Settings, flat_defaults, flatten, settings_from
from fedreplay.validation import validate

CONFIGS = "fedreplay.conf"
PARTS = ("model", "selector", "aggregator")
# These change how a run is carried out or what it is called, and not its result.
NEUTRAL = {
    *("seed", "force", "workers", "device", "data_dir", "results_dir", "pictures", "timed"),
    *("arm", "method", "condition", "profile", *PARTS),
    *(f"agents.{key}" for key in ("host", "port", "ca_file", "register", "heartbeat", "silence")),
    "agents.min_clients",
}
SWEEP = re.compile(r"(\w+)=(\d+(?:,\d+)+)")


@dataclass
class Replay:
    """An experiment's runs. Arms, which are the paper's, and our controls are each a line of
    overrides. Arms are crossed with the grid, and may sweep an axis their own way: edges=5,25."""

    arms: dict[str, str] = field(default_factory=dict)
    controls: dict[str, str] = field(default_factory=dict)
    grid: dict[str, list[int]] = field(default_factory=dict)
    seconds: float = 0  # one seed of the arms, on two cores
    control_seconds: float = 0
    job: str | None = None  # more overrides, so that a sweep can be any list of runs

    def overrides(self, name: str) -> list[str]:
        return [o for o in (self.arms | self.controls)[name].split() if not SWEEP.fullmatch(o)]

    def axes(self, name: str) -> dict[str, list[int]]:
        sweeps = filter(None, map(SWEEP.fullmatch, (self.arms | self.controls)[name].split()))
        own = {sweep[1]: list(map(int, sweep[2].split(","))) for sweep in sweeps}
        return (self.grid if name in self.arms else {}) | own


@dataclass
class Config(Settings):
    replay: Replay = field(default_factory=Replay)


def register_configs(arguments: Sequence[str]) -> None:
    """The schema, and an option for each part that is named by its path: selector=my_file.Mine."""
    store = ConfigStore.instance()
    if "schema.yaml" not in store.list(""):
        store.store("schema", Config)
    for kind, _, options in (argument.partition("=") for argument in arguments):
        for option in options.split(",") if kind in PARTS else ():
            if re.fullmatch(r"\w+(\.\w+)+", option):
                store.store(option, {"_target_": option}, group=kind)


@dataclass(frozen=True)
class Job:
    """`arm` in the settings is set only if they are that arm's, unmodified."""

    settings: Settings
    replay: Replay
    choices: Mapping[str, str]
    overrides: Sequence[str]
    asked_as: str = ""  # its line in a list of runs

    @property
    def params(self) -> dict[str, str]:
        """Every setting as text, with groups by the chosen name."""
        params = dict(flatten(asdict(self.settings)))
        params |= {group: params.pop(f"{group}.name") for group in ("data", "partition")}
        for kind in PARTS:
            target = params[f"{kind}._target_"]
            built_in = BUILT_IN.get(target, target)
            params[kind] = (
                "fedprox" if built_in == "fedavg" and self.settings.proximal else built_in
            )
            if (
                built_in == target
                and "." not in (choice := self.choices[kind])
                and choice not in (*BUILT_IN.values(), "fedprox")
            ):
                params[kind] = choice  # a file in the user's own config folder
        return params

    @property
    def name(self) -> str:
        s = self.settings
        hidden = {"experiment", "arm", *(NEUTRAL - {"method", "condition", "profile", *PARTS})}
        hidden |= {f"agents.{name}" for name in vars(s.agents)}
        if s.arm:
            hidden |= set(map(key, self.overrides)) - {"data", "profile", *self.replay.grid}
        shown = [
            o.lstrip("+")
            for o in self.overrides
            if key(o) not in hidden and o != "profile=standard"
        ]
        arm = s.arm if s.arm != "paper" else None
        return " ".join(filter(None, [s.experiment, arm, *shown, f"seed={s.seed}"]))[:240]


def job_from(config: DictConfig, hydra: Any, sweeping: bool = False) -> Job:
    """An arm stands for overrides, which give way to the user's own."""
    values: Any = OmegaConf.to_container(
        OmegaConf.masked_copy(config, list(set(config) - {"hydra"})), resolve=True
    )
    replay = Replay(**values.pop("replay"))
    overrides, known = list(hydra.overrides.task), replay.arms | replay.controls
    if replay.job is not None:
        line = _expand(overrides, "replay.job", shlex.split(replay.job))
        for arm in known:  # here, since composing takes as long as a short run
            line = _expand(line, "arm", replay.overrides(arm)) if f"arm={arm}" in line else line
        return replace(compose_job(line, sweeping), asked_as=replay.job)
    if config.arm is not None:
        if config.arm not in known:
            options = (
                f"{config.experiment} has {', '.join(known)}" if known else "name an experiment"
            )
            raise FedreplayError(f"arm={config.arm} is unknown; {options}")
        return compose_job(_expand(overrides, "arm", replay.overrides(config.arm)), sweeping)
    for entry, _ in flatten(values):
        if entry not in flat_defaults() and entry.partition(".")[0] not in PARTS:
            raise FedreplayError(unknown_key(entry))
    settings = settings_from(json.dumps(values))
    for node in (getattr(settings, kind) for kind in PARTS):
        if sweeping and str(node["_target_"]).startswith("fedreplay."):
            for extra in set(node) - {"_target_"}:  # meant for the user's own part in this sweep
                del node[extra]
    validate(settings)
    return Job(settings, replay, dict(hydra.runtime.choices), overrides)


def _expand(overrides: list[str], name: str, meaning: list[str]) -> list[str]:
    own = [override for override in overrides if key(override) != name]
    return [*(override for override in meaning if key(override) not in map(key, own)), *own]


def compose_job(overrides: Sequence[str], sweeping: bool = False) -> Job:
    """Needs Hydra initialized, as it is inside a job."""
    register_configs(overrides)
    config = compose("config", list(overrides), return_hydra_config=True)
    return job_from(config, config.hydra, sweeping)


def matching_arm(job: Job) -> str | None:
    """The arm whose settings are exactly this job's, however the user spelt them."""
    s, params, replay = job.settings, job.params, job.replay
    base = [f"experiment={s.experiment}", f"profile={s.profile}", f"data={job.choices['data']}"]
    options = {
        name: [*replay.overrides(name), *(f"{axis}={params[axis]}" for axis in replay.axes(name))]
        for name in replay.arms | replay.controls
        if all(params[axis] in map(str, values) for axis, values in replay.axes(name).items())
    }
    given = _telling(job.overrides) - set(base)
    exact = [name for name, overrides in options.items() if _telling(overrides) == given]
    if exact:
        return exact[0]
    for name, overrides in options.items():
        told = [o for o in _telling(overrides) if key(o) not in NEUTRAL]
        agrees = all(_same(params.get(key(o), ""), o.partition("=")[2]) for o in told)
        if agrees and _deciding_of(*base, *overrides) == deciding(params):
            return name
    return None


@cache
def _deciding_of(*overrides: str) -> list[tuple[str, str]]:
    return deciding(compose_job(overrides).params)


def _telling(overrides: Sequence[str]) -> set[str]:
    return {o for o in overrides if key(o) not in NEUTRAL - {"method", "condition", *PARTS}}


def deciding(params: Mapping[str, str]) -> list[tuple[str, str]]:
    """The params that affect a result, but for the seed."""
    return sorted(item for item in params.items() if item[0] not in NEUTRAL)


def key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def unknown_key(name: str) -> str:
    if name.partition(".")[0] in PARTS:
        return f"{name} is new to that part, so it needs a plus: +{name}=..."
    known = [entry.removesuffix(".name") for entry in flat_defaults()]
    close = difflib.get_close_matches(name, known, 1)
    return f"there is no setting {name}" + (f"; did you mean {close[0]}?" if close else "")


def _same(param: str, value: str) -> bool:
    try:
        return float(param) == float(value)
    except ValueError:
        return param.replace('"', "") == value


# The name of each built-in part, by its target.
BUILT_IN = {
    target[1]: file.name.removesuffix(".yaml")
    for kind in PARTS
    for file in resources.files(CONFIGS).joinpath(kind).iterdir()
    if (target := re.match(r"_target_: (\S+)", file.read_text()))
}
