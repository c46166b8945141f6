"""The user's code as the parent loaded it, so that clients that start later run the same.

From the moment that this module is imported, it notes each file that the process imports or reads,
but for those of installed libraries.
"""

import linecache
import os
import sys
import sysconfig
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any

from fedreplay.errors import FedreplayError

PACKAGE = Path(__file__).parents[1]
SYSTEM = (sysconfig.get_path("stdlib") + os.sep, "/dev/", "/proc/", "/sys/")
# A module counts when it runs, not when a traceback reads it. The rest are Python's and Numba's.
CODE_FILES = (".py", ".pyc", ".nbi", ".nbc")

_read_at: dict[str, int] = dict.fromkeys(map(str, PACKAGE.rglob("*.py")), time.time_ns())
_sources: dict[str, str] = {}


@dataclass(frozen=True)
class LoadedCode:
    modules: dict[str, tuple[str, str]]  # each one's file and source, by its name
    read_at: dict[str, int]  # when each other file was first read
    import_paths: list[str]
    taken_at: int

    def adopt(self) -> None:
        """Import these modules from now on, and refuse files that changed since."""
        sys.dont_write_bytecode = True
        sys.meta_path.insert(0, self)
        for file, source in self.modules.values():  # for tracebacks, and `inspect.getsource`
            linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        for file in _module_files().values():
            self._refuse_if_changed(file, self.read_at.get(file))
        sys.addaudithook(self._check)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        file, source = self.modules[name]
        return spec_from_file_location(name, file, loader=_Loader(name, file, source))

    def _check(self, event: str, arguments: Sequence[Any]) -> None:
        if event == "open" and (file := _opened(arguments[0])) and not _writes(arguments[2]):
            self._refuse_if_changed(file, self.read_at.get(file))
        elif event == "exec" and (file := _executed(arguments[0])):
            adopted = any(file == own for own, _ in self.modules.values())
            # One that only training imports must be as it was when the run began.
            if not adopted and any(map(Path(file).is_relative_to, self.import_paths)):
                self._refuse_if_changed(file, self.read_at.get(file, self.taken_at))

    @staticmethod
    def _refuse_if_changed(file: str, since: int | None) -> None:
        if since and Path(file).is_file() and Path(file).stat().st_ctime_ns > since:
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
    files = _module_files()
    modules = {name: (file, _sources[file]) for name, file in files.items() if file in _sources}
    import_paths = [str(Path(path).absolute()) for path in sys.path]
    return LoadedCode(modules, _read_at.copy(), import_paths, time.time_ns())


def _module_files() -> dict[str, str]:
    spaces = {name: getattr(module, "__dict__", {}) for name, module in sys.modules.copy().items()}
    return {name: space["__file__"] for name, space in spaces.items() if space.get("__file__")}


def _note(event: str, arguments: Sequence[Any]) -> None:
    if event == "open" and (file := _opened(arguments[0])):
        if _writes(arguments[2]):
            _read_at.pop(file, None)
        else:  # the first time counts, since what was read then may have been kept
            _read_at.setdefault(file, time.time_ns())
    elif event == "exec" and (file := _executed(arguments[0])):
        if Path(file).is_relative_to(PACKAGE):  # a child imports these before it adopts ours
            _read_at[file] = time.time_ns()
        else:
            with suppress(OSError):  # generated code may name a file that is not there
                _sources[file] = decode_source(Path(file).read_bytes())


def _opened(path: Any) -> str | None:
    if isinstance(path, int) or (name := os.fsdecode(path)).endswith(CODE_FILES):
        return None
    return _own(str(Path(name).absolute()))


def _executed(code: Any) -> str | None:
    is_module = isinstance(code, CodeType) and code.co_name == "<module>"
    return _own(code.co_filename) if is_module and code.co_filename.endswith(".py") else None


def _own(file: str) -> str | None:
    installed = file.startswith(SYSTEM) or "/site-packages/" in file or "/dist-packages/" in file
    return None if installed else file


def _writes(flags: int) -> bool:
    return flags & os.O_ACCMODE != os.O_RDONLY


sys.addaudithook(_note)
