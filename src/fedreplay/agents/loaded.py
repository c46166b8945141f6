"""The user's code as the parent loaded it, so that clients that start later run the same."""

import linecache
import os
import sys
import time
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any

from fedreplay.errors import FedreplayError
from fedreplay.library_files import is_library
from fedreplay.reading import PACKAGE, READS, digest, listen

STARTED_AT = time.time_ns()


@dataclass(frozen=True)
class LoadedCode:
    """Times are in nanoseconds. A file that has changed after its time is refused."""

    modules: dict[str, tuple[str, str]]  # each one's file and source, by its name
    files: dict[str, int]  # the other files that the parts read, each with its time
    import_paths: list[str]
    started_at: int  # the time of fedreplay's own modules
    taken_at: int  # and of those of the user's that only training imports

    def adopt(self) -> None:
        """Import these modules from now on, and refuse files that changed since."""
        sys.dont_write_bytecode = True
        sys.meta_path.insert(0, self)
        for file, source in self.modules.values():  # for tracebacks, and `inspect.getsource`
            linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        for file in _module_files().values():
            if Path(file).is_relative_to(PACKAGE):
                _refuse_if_changed(file, self.started_at)
        listen(self._check)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        file, source = self.modules[name]
        return spec_from_file_location(name, file, loader=_Loader(name, file, source))

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            file = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
            if file in self.files:
                _refuse_if_changed(file, self.files[file])
        elif event == "exec" and getattr(arguments[0], "co_name", None) == "<module>":
            file = arguments[0].co_filename
            adopted = any(file == own for own, _ in self.modules.values())
            importable = any(map(Path(file).is_relative_to, self.import_paths))
            if importable and not (adopted or is_library(file)):
                _refuse_if_changed(file, self.taken_at)


def _refuse_if_changed(file: str, since: int) -> None:
    if Path(file).is_file() and Path(file).stat().st_ctime_ns > since:
        raise FedreplayError(
            f"{file} has changed since the command began, so a client would train something "
            "else; give the command again"
        )


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, source: str) -> None:
        super().__init__(name, file)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)


def loaded_code() -> LoadedCode:
    now = time.time_ns()
    modules = {
        name: (file, decode_source(READS.sources[file]))
        for name, file in _module_files().items()
        if file in READS.sources
    }
    files = {
        str(Path(file).absolute()): now if digest(file) == as_read else 0
        for file, as_read in READS.files().items()
        if not file.endswith(".py")
    }
    import_paths = [str(Path(path).absolute()) for path in sys.path]
    return LoadedCode(modules, files, import_paths, STARTED_AT, now)


def _module_files() -> dict[str, str]:
    spaces = {name: getattr(module, "__dict__", {}) for name, module in sys.modules.copy().items()}
    return {name: space["__file__"] for name, space in spaces.items() if space.get("__file__")}
