"""What an edge's clients keep between rounds: their memory, and their personal weights.

A client's round makes a new version, which counts only once the server has accepted that update.
So a round that is played again is the same round. Large versions rest on disk, in files that never
change, and that checkpoints refer to by name.
"""

import copy
import os
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch

from fedreplay.errors import FedreplayError
from fedreplay.learning.weights import Tree, decode_trees, encode_trees

ROOM = 2**25  # bytes that a run keeps in memory, and copies into each checkpoint
Version = tuple[int, int]  # a client's id, and the round that made it
Trees = dict[str, Tree]


class Memories:
    """Versions go to `folder`, or else to a temporary one, once they exceed `room` bytes."""

    def __init__(self, folder: Path | None = None, room: int = ROOM) -> None:
        self._given_folder, self._room = folder, room
        self._is_durable = False  # whether a version must outlast a power cut
        self.accepted: dict[int, int] = {}  # each client's last accepted round
        self.best: dict[int, int] = {}  # `accepted`, as it was in the best round
        self._checkpointed: set[Version] = set()
        self._versions: dict[Version, bytes | str] = {}  # the content, or its file's name
        self._spare: set[Version] = set()  # those that are not, or no longer, accepted

    @classmethod
    def reopened(cls, folder: Path, id: int, accepted: int | None) -> Self:
        """An agent's own versions, all on disk, of which the server names the one that counts."""
        memories = cls(folder, room=0)
        memories._is_durable = True  # a simulation can start again, but no one client can
        memories._versions |= _files_of(folder, id)
        if accepted is not None:
            if (id, accepted) not in memories._versions:
                raise _lost(id, accepted, folder)
            memories.accepted[id] = accepted
        return memories

    def keep_only(self, rounds: Collection[int | None]) -> None:
        for id, round in list(self._versions):
            if round not in rounds:
                self._remove((id, round))

    def adopt(self, id: int, round: int) -> None:
        """Take up a version that a local agent has proposed, in this same folder."""
        name = _files_of(self.folder, id).get((id, round))
        if name is None:
            raise _lost(id, round, self.folder)
        self._versions[id, round] = name
        self._spare.add((id, round))

    def load(self, id: int, device: torch.device) -> Trees | None:
        """A copy of the accepted version. None before the client has one."""
        round = self.accepted.get(id)
        return None if round is None else decode_trees(self._content(id, round), device)

    def propose(self, id: int, round: int, trees: Trees) -> None:
        self._store(id, round, encode_trees(trees))

    def excerpt(self, ids: Iterable[int]) -> Self:
        """These clients' accepted versions, for a worker process. It touches no file."""
        part = type(self)(room=sys.maxsize)
        part.accepted = {id: self.accepted[id] for id in ids if id in self.accepted}
        part._versions = {version: self._content(*version) for version in part.accepted.items()}
        return part

    def proposed(self) -> dict[Version, bytes]:
        """Of an excerpt, for `take_over`."""
        return {version: self._content(*version) for version in sorted(self._spare)}

    def take_over(self, proposed: Mapping[Version, bytes]) -> None:
        for version, content in proposed.items():
            self._store(*version, content)

    def _content(self, id: int, round: int) -> bytes:
        stored = self._versions[id, round]
        content = stored if isinstance(stored, bytes) else _read(self.folder / stored)
        if content is None:
            raise _lost(id, round, self.folder)
        return content

    def _store(self, id: int, round: int, content: bytes) -> None:
        self._remove((id, round))
        self._spare.add((id, round))
        if len(content) <= self._room:
            self._room -= len(content)
            self._versions[id, round] = content
            return
        name = f"{id}-{round}-{zlib.crc32(content):08x}.safetensors"
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with (self.folder / name).open("wb") as file:
                file.write(content)
                if self._is_durable:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            error.filename = error.filename or str(self.folder / name)
            raise
        self._versions[id, round] = name

    def accept(self, id: int, round: int) -> None:
        if id in self.accepted:
            self._spare.add((id, self.accepted[id]))
        self.accepted[id] = round
        self._spare.discard((id, round))

    def mark_best(self) -> None:
        self.best = dict(self.accepted)

    def as_in_best_round(self) -> Self:
        """For reading only."""
        earlier = copy.copy(self)
        earlier.accepted = self.best
        return earlier

    def mark_checkpointed(self) -> None:
        """A checkpoint now refers to this state, so its files must stay until the next one."""
        self._checkpointed = set(self.files())

    def tidy(self) -> None:
        """Remove the versions that nothing refers to. Call it between rounds."""
        for id, round in self._spare - self._checkpointed:
            if self.best.get(id) != round:
                self._remove((id, round))

    def files(self) -> dict[Version, Path]:
        """Those that `state_dict` refers to."""
        stored = self._in_use()
        return {key: self.folder / name for key, name in stored.items() if isinstance(name, str)}

    def state_dict(self) -> dict[str, Any]:
        versions = {
            version: stored if isinstance(stored, str) else _as_tensor(stored)
            for version, stored in self._in_use().items()
        }
        return {"accepted": dict(self.accepted), "best": dict(self.best), "versions": versions}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.accepted, self.best = dict(state["accepted"]), dict(state["best"])
        self._versions = {
            version: stored if isinstance(stored, str) else stored.cpu().numpy().tobytes()
            for version, stored in state["versions"].items()
        }
        self._room -= sum(len(s) for s in self._versions.values() if isinstance(s, bytes))
        self._spare = self._versions.keys() - self.accepted.items()
        self.mark_checkpointed()

    def _in_use(self) -> dict[Version, bytes | str]:
        """Of agents on other hosts, the server knows the rounds and holds no version."""
        used = sorted({*self.accepted.items(), *self.best.items()} & self._versions.keys())
        return {version: self._versions[version] for version in used}

    def _remove(self, version: Version) -> None:
        self._spare.discard(version)
        stored = self._versions.pop(version, b"")
        if isinstance(stored, bytes):
            self._room += len(stored)
        else:
            (self.folder / stored).unlink(missing_ok=True)

    @cached_property
    def folder(self) -> Path:
        if self._given_folder:
            return self._given_folder
        self._temporary = tempfile.TemporaryDirectory(prefix="fedreplay-memories-")
        return Path(self._temporary.name)


def are_whole(files: Iterable[Path]) -> bool:
    return all(_read(file) is not None for file in files)


def _files_of(folder: Path, id: int) -> dict[Version, str]:
    names = (file.name for file in folder.glob(f"{id}-*-{'?' * 8}.safetensors"))
    return {(id, int(name.split("-")[1])): name for name in names}


def _lost(id: int, round: int, folder: Path) -> FedreplayError:
    return FedreplayError(
        f"client {id}'s memory of round {round} in {folder} is lost or damaged; "
        "put it back, or else the run must start again"
    )


def _read(file: Path) -> bytes | None:
    """None unless it has the checksum that ends its name."""
    content = file.read_bytes() if file.is_file() else b""
    return content if content and file.stem.endswith(f"{zlib.crc32(content):08x}") else None


def _as_tensor(content: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
