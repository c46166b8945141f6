"""A command composes its config files once for each choice of groups, and not for each job.

Hydra would read and merge them all twice for every job of a sweep, which takes longer than a short
run. Here a job's other overrides are applied to a copy, as Hydra applies them after its merge.
"""

import secrets
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

import cloudpickle
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.config_repository import IConfigRepository
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig

CONFIGS = "fedreplay.conf"
_compose = ConfigLoaderImpl._load_configuration_impl


@cache
def parsed(override: str) -> Override:
    return OverridesParser.create().parse_overrides([override])[0]


def once[T](what: Hashable, make: Callable[[], T], loader: Any = None) -> T:
    """`make()`, or what it gave this process earlier in the same command."""
    loader = loader or GlobalHydra.instance().config_loader()
    # Launchers pickle the loader for each job, so this name reaches their workers.
    kept = _kept_for(vars(loader).setdefault("command", secrets.token_hex()))
    if what not in kept:
        kept[what] = make()
    return kept[what]  # type: ignore[no-any-return]


@lru_cache(maxsize=1)
def _kept_for(command: str) -> dict[Hashable, Any]:
    return {}


def config_files(overrides: Sequence[str], loader: Any = None) -> IConfigRepository:
    """Ours, and those on the search path that these overrides name."""
    loader = loader or GlobalHydra.instance().config_loader()
    path = [each for each in overrides if parsed(each).key_or_group == "hydra.searchpath"]
    # Hydra copies its store of options, to which an arm or a line of a list may have added since.
    stored = [tuple(group) for group in ConfigStore.instance().repo.values() if type(group) is dict]
    return once(  # type: ignore[no-any-return]
        ("files", *path, *stored),
        lambda: loader._parse_overrides_and_create_caching_repo("config", path)[1],
        loader,
    )


def _compose_once(
    self: ConfigLoaderImpl,
    config_name: str | None,
    overrides: list[str],
    run_mode: RunMode,
    **options: Any,
) -> DictConfig:
    is_ours = f"pkg://{CONFIGS}" in (each.path for each in self.config_search_path.get_path())
    sweeps = run_mode != RunMode.RUN or any(parsed(o).is_sweep_override() for o in overrides)
    if sweeps or not is_ours:
        return _compose(self, config_name, overrides, run_mode, **options)
    files = config_files(overrides, self)

    def is_value(override: Override) -> bool:
        name = override.key_or_group
        is_group = once((files, name), lambda: files.group_exists(name), self)
        return not override.is_hydra_override() and (
            not is_group or isinstance(override.value(), dict)
        )

    choices = [each for each in overrides if not is_value(parsed(each))]
    # Loading a pickle is six times as fast as OmegaConf's own copy.
    merged = once(
        ("merged", config_name, *choices),
        lambda: cloudpickle.dumps(_compose(self, config_name, choices, run_mode, **options)),
        self,
    )
    config: DictConfig = cloudpickle.loads(merged)
    task = [each for each in map(parsed, overrides) if not each.is_hydra_override()]
    self._apply_overrides_to_config(list(filter(is_value, task)), config)
    config.hydra.overrides.task = [each.input_line for each in task]
    naming = config.hydra.job.config.override_dirname
    config.hydra.job.override_dirname = get_overrides_dirname(
        task, naming.exclude_keys, naming.item_sep, naming.kv_sep
    )
    return config


ConfigLoaderImpl._load_configuration_impl = _compose_once  # type: ignore[method-assign,assignment]
