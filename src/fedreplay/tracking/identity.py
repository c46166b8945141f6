"""The code behind a run: ours, and the user's own files as this process imported them."""

import ast
import hashlib
import importlib
import inspect
import sys
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from fedreplay import parts
from fedreplay.description import short_hash
from fedreplay.library_files import is_library
from fedreplay.reading import (
    PACKAGE,
    READS,
    Files,
    digest,
    own_modules,
    relative,
)
from fedreplay.settings import flatten

TRAINING_SOURCES = (
    *("data", "models", "learning", "algorithms", "fleet", "trust_selection", "selection"),
    *("rounds", "federation", "simulation"),
)
Nodes = Mapping[str, Mapping[str, Any]]  # each part's config, by its kind


def source_hash(nodes: Nodes, agents: bool = False) -> str:
    """Of the code that trains, and of the user's own files, or a paper's, behind these parts."""
    libraries = [_versions(module) for module in sorted(own_modules(nodes))]
    of_papers = [
        digest(inspect.getfile(parts.locate(kind, node)))
        for kind, node in nodes.items()
        if str(node.get("_target_")).startswith("fedreplay.experiments.")
    ]
    return short_hash(package_hash(agents), *libraries, *own_sources(nodes).values(), *of_papers)


@cache
def package_hash(agents: bool = False) -> str:
    folders = (*TRAINING_SOURCES, "agents") if agents else TRAINING_SOURCES
    files = [path for folder in folders for path in sorted((PACKAGE / folder).rglob("*.py"))]
    files += [PACKAGE / "randomness.py", PACKAGE / "parts.py"]
    return short_hash([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


def own_sources(nodes: Nodes) -> Files:
    """Each target's file, and the files around it that it imports. Of an installed library, only
    the target's own file."""
    files: list[Path] = []
    for kind, node in nodes.items():
        for top in own_modules({kind: node}):
            target, module = parts.locate(kind, node), sys.modules[top]
            start = next(iter(getattr(module, "__path__", [])), None) or inspect.getfile(module)
            if is_library(start):
                files.append(Path(inspect.getfile(target)))
            else:
                files += _imported_files(node["_target_"].replace(":", "."), Path(start).parent)
    return {relative(file): READS.digest(str(file)) for file in files}


def named_files(nodes: Nodes) -> Files:
    """Those that the parts' arguments name. A library may read them where no hook sees it."""
    values = (value for _, value in flatten(nodes) if len(value.encode()) < 255)
    return {relative(value): digest(value) for value in values if Path(value).is_file()}


@cache
def _versions(module: str) -> list[str]:
    file = getattr(importlib.import_module(module), "__file__", None) or ""
    owners = metadata.packages_distributions().get(module, []) if is_library(file) else []
    return [metadata.version(owner) for owner in owners]


def _imported_files(name: str, home: Path) -> list[Path]:
    """Follow import statements, wherever they stand, as far as they stay under `home`."""
    found: dict[Path, None] = {}
    pending = [name]
    while pending:
        pieces = pending.pop().split(".")
        for depth in range(1, len(pieces) + 1):
            stem = home.joinpath(*pieces[:depth])
            for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
                if file.is_file() and file not in found and not file.is_relative_to(PACKAGE):
                    found[file] = None
                    pending += _imports(READS.source(file), file.parent.relative_to(home).parts)
    return sorted(found)


@cache
def _imports(source: bytes, package: tuple[str, ...]) -> list[str]:
    found: list[str] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            found += (".".join(filter(None, (*base, node.module, a.name))) for a in node.names)
    return found
