"""The copy that a run keeps of the user's own files."""

import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from fedreplay.description import short_hash
from fedreplay.library_files import is_library
from fedreplay.reading import READS, Files
from fedreplay.tracking.store import Store

FOLDER = "own_files"
MAX_DATA_BYTES = 2**20  # of all files that are not code, since a part may read a whole dataset
SECRET_NAME = re.compile(r"(?i)^\.|passw|secret|credential|(token|key)(\.\w+)?$|\.(pem|env)$")


def copies_of(files: Files, *, only_code: bool = False) -> dict[Path, bytes]:
    """Code as it was imported, and small files of the working directory as they were read."""
    copies, room = {}, MAX_DATA_BYTES
    for name, known in files.items():
        path = Path(name).absolute()
        is_at_hand = bool(known) and (str(path) in READS.sources or path.is_file())
        if is_library(str(path)) or not is_at_hand:
            continue
        if path.suffix == ".py":
            copies[_import_path(path)] = READS.source(path)
        elif only_code:
            continue
        elif _is_shareable(path) and path.stat().st_size <= room and READS.digest(name) == known:
            copies[path.relative_to(Path.cwd())] = path.read_bytes()
            room -= path.stat().st_size
    return copies


def keep(store: Store, run_id: str, copies: Mapping[Path, bytes]) -> None:
    if not copies:
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, content in copies.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        store.client.log_artifacts(run_id, folder, FOLDER)


def _is_shareable(path: Path) -> bool:
    """A store may be a team's. Keys tend to lie elsewhere, or be hidden, or be called so."""
    if not path.resolve().is_relative_to(Path.cwd()) or not path.is_relative_to(Path.cwd()):
        return False
    return not any(map(SECRET_NAME.search, path.relative_to(Path.cwd()).parts))


def _import_path(path: Path) -> Path:
    """Where a module must lie for the copy to work as a working directory."""
    roots = [root for entry in sys.path if path.is_relative_to(root := Path(entry).absolute())]
    inside = [path.relative_to(root) for root in roots]
    nearest = min(inside, key=lambda place: len(place.parts), default=None)
    if nearest is None or ".." in nearest.parts:
        return Path(short_hash(str(path.parent))[:8], path.name)
    return nearest
