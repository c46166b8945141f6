"""What the user chose wins over what an experiment or a dataset implies.

Hydra merges the groups in a fixed order, with the experiment after them. So the files of the groups
that were chosen by name are laid over its result once more.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from hydra.core.default_element import GroupDefault
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf

from fedreplay.description import section
from fedreplay.jobs.compositions import config_files
from fedreplay.settings import PARTS

# A later one is more particular, and wins over an earlier one.
GROUPS = ("data", "condition", "method", "partition", *PARTS)

# Hydra misses a file's `# @package` line behind the byte-order mark that some editors write.
_read_header = ConfigSource._get_header_dict
ConfigSource._get_header_dict = staticmethod(  # type: ignore[method-assign]
    lambda config_text: _read_header(config_text.removeprefix("\ufeff"))
)


def key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


class Choices:
    """The option that holds in each group of one composed config."""

    def __init__(self, config: DictConfig, hydra: Any, searchpath: Sequence[str]) -> None:
        self._config = config
        self.options: dict[str, str] = dict(hydra.runtime.choices)
        self.stated: set[str] = set()  # the keys that the chosen files set
        self._files = config_files(searchpath)

    def enforce(self, layers: Sequence[Sequence[str]]) -> None:
        """Each layer is a line of overrides, and wins over those before it."""
        for index, layer in enumerate(layers):
            typed = {key(override) for later in layers[index:] for override in later}
            for group in GROUPS:
                if group in map(key, layer) and self.options.get(group):
                    self._lay(group, self.options[group], typed)

    def _lay(self, group: str, option: str, typed: Collection[str]) -> None:
        self.options[group] = option
        file = self._files.load_config(f"{group}/{option}")
        assert file
        for entry in file.defaults_list or ():
            implies = isinstance(entry, GroupDefault) and entry.is_override()
            # A dataset's own partition is only a default, which an experiment may replace.
            if implies and group != "data" and (name := entry.group.lstrip("/")) not in typed:  # type: ignore[attr-defined]
                self._lay(name, str(entry.value), typed)  # type: ignore[attr-defined]
        prefix = "" if file.header["package"] == "_global_" else f"{group}."
        for name, value in _leaves(OmegaConf.to_container(file.config), prefix):
            if group == "data" and section(name) != "data":  # such as its rate, a default too
                continue
            self.stated.add(name)
            if name not in typed or (name == group and section(name) not in PARTS):
                OmegaConf.update(self._config, name, value, merge=False, force_add=True)


def _leaves(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in node.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
