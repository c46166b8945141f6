"""The lines that tell a user what was found in their folders."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from fedreplay.data.files import images_among, is_hidden, suffix

MAX_NAMED = 10


def listed(items: Iterable[str]) -> str:
    names = list(items)
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more


def counted(names: Iterable[str]) -> str:
    """Such as `cat (30), dog (10)`."""
    return listed(f"{name} ({count:,})" for name, count in sorted(Counter(names).items()))


def left_out(root: Path, files: Sequence[Path], used: Iterable[Path]) -> list[str]:
    """Account for each of the files that is not used."""
    taken = set(used)
    unused = [path for path in files if path not in taken]
    if not unused:
        return []
    images = set(images_among(files))
    others = [path for path in unused if path not in images]
    kinds = {
        "images outside the layout, in": counted(
            str(root.name / path.parent.relative_to(root)) for path in unused if path in images
        ),
        "files that are not read as images:": counted(
            suffix(path) or "no suffix" for path in others if not is_hidden(path)
        ),
        "hidden files and folders:": counted(
            "._*" if path.name.startswith("._") else path.name for path in others if is_hidden(path)
        ),
    }
    return [f"Left out {kind} {names}." for kind, names in kinds.items() if names]
