"""The files that a user's parts read, each as it was when this process read it.

Python's audit hooks report every file that is opened. It counts if the user's code is on the stack,
and the file is no part of Python or its libraries.
"""

import hashlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from types import FrameType
from typing import Any

import safetensors.numpy
import safetensors.torch

import fedreplay
from fedreplay.description import short_hash
from fedreplay.library_files import is_library
from fedreplay.settings import Settings

Files = dict[str, str]  # the digest of each, by its path
PACKAGE = Path(fedreplay.__file__).parent
# They list the working directory whenever a library asks for a package's version.
PACKAGE_FINDERS = ("importlib.metadata", "importlib_metadata")


def digest(path: str | Path) -> str:
    """Of a file's bytes or a folder's names. Empty if there is no such thing."""
    path = Path(path)
    try:
        if path.is_dir():
            return short_hash(sorted(entry.name for entry in path.iterdir()))
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:20]
    except OSError:
        return ""


def unchanged(files: Mapping[str, str]) -> bool:
    return all(READS.digest(path) == known for path, known in files.items())


class Reads:
    """What a part read earlier in this process stays its own, since it may have kept it."""

    def __init__(self) -> None:
        self.sources: dict[str, bytes] = {}  # of the modules that were imported, by path
        self._by_module: dict[str, Files] = {}  # by the top-level module of the part
        self._modules: set[str] = set()
        self._touched: set[str] = set()  # in this job
        self._written: set[str] = set()
        self._busy = threading.local()
        self._hooked = False

    @contextmanager
    def watching(self, settings: Settings) -> Iterator[None]:
        outer = self._modules, self._touched
        self._modules = own_modules(settings.part_nodes)
        self._touched = set()
        for module in self._modules - sys.modules.keys():  # which has kept nothing
            self._by_module.pop(module, None)
        if self._modules and not self._hooked:
            self._hooked = True
            listen(self._hear)
        try:
            yield
        finally:
            self._modules, self._touched = outer

    def files(self) -> Files:
        """Of this job's parts. Paths are relative where they can be, so that a project can move."""
        found = {
            path: known
            for module in sorted(self._modules)
            for path, known in self._by_module.get(module, {}).items()
        }
        return {relative(path): found[path] for path in sorted(found) if path not in self._written}

    def add(self, files: Mapping[str, str]) -> None:
        """What was read to make something that this job takes over."""
        for module in self._modules:
            known = self._by_module.setdefault(module, {})
            known |= {str(Path(path).absolute()): value for path, value in files.items()}

    def source(self, path: Path) -> bytes:
        """A module's text as it was imported."""
        return self.sources.get(str(path)) or path.read_bytes()

    def digest(self, path: str) -> str:
        imported = self.sources.get(str(Path(path).absolute()))
        return digest(path) if imported is None else hashlib.sha256(imported).hexdigest()[:20]

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.listdir", "os.scandir") or not self._modules:
            return
        if getattr(self._busy, "on", False) or isinstance(arguments[0], int):
            return
        self._busy.on = True
        try:
            path = os.path.abspath(os.fsdecode(arguments[0] or "."))  # noqa: PTH100
            writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if not is_library(path) and not Path(path).is_relative_to(PACKAGE):
                self._note(path, bool(writing), sys._getframe(1))
        finally:
            self._busy.on = False

    def _note(self, path: str, writing: bool, caller: FrameType) -> None:
        if caller.f_code.co_filename.startswith("<frozen importlib"):
            if path.endswith(".pyc") and "__pycache__" in path:
                path = importlib.util.source_from_cache(path)
            if not (path.endswith(".py") and Path(path).is_file()):
                return
            self.sources[path] = Path(path).read_bytes()
        if not self._by_a_part(caller):
            return
        if writing:
            self._written.add(path)
        elif path not in self._touched:
            self._touched.add(path)
            self.add({path: digest(path)})

    def _by_a_part(self, frame: FrameType | None) -> bool:
        """Whether the user's code is at work, other than a script that started the job."""
        theirs = ours = False
        while frame:
            module = str(frame.f_globals.get("__name__")).partition(".")[0]
            file = frame.f_code.co_filename
            if frame.f_globals.get("__name__") in PACKAGE_FINDERS:
                return False
            if module in self._modules or (module == "fedreplay" and theirs):
                return True
            if module == "fedreplay":
                ours = True
            elif not (file.startswith("<") or is_library(file)):
                theirs = True
            frame = frame.f_back
        return theirs and not ours


def own_modules(nodes: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """The top-level modules of those parts that are not ours."""
    targets = (str(node.get("_target_")).replace(":", ".") for node in nodes.values())
    return {target.partition(".")[0] for target in targets} - {"fedreplay"}


def relative(path: str | Path) -> str:
    path = Path(path).absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def listen(hook: Callable[[str, tuple[Any, ...]], None]) -> None:
    """Add an audit hook that also hears what safetensors opens."""
    sys.addaudithook(hook)
    for module in (safetensors, safetensors.numpy, safetensors.torch):
        vars(module)["safe_open"] = _audited(module.safe_open)


def _audited(safe_open: Callable[..., Any]) -> Callable[..., Any]:
    """safetensors opens its files in Rust, where Python does not see it."""

    @wraps(safe_open)
    def audited(filename: Any, *arguments: Any, **options: Any) -> Any:
        sys.audit("open", filename, "r", os.O_RDONLY)
        return safe_open(filename, *arguments, **options)

    return audited


READS = Reads()
