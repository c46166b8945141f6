"""How a sweep shares out a machine: a job for each core, or where there are GPUs, for each card."""

import itertools
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock, Timeout

from fedreplay.data.dataset import cache_folder
from fedreplay.description import short_hash

VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_cards() -> tuple[str, ...]:
    return card_names(torch.cuda.device_count(), os.environ.get(VISIBLE))


def card_names(count: int, visible: str | None) -> tuple[str, ...]:
    """What CUDA_VISIBLE_DEVICES calls the cards that torch counts. A bad entry ends its list."""
    names = map(str, range(count)) if visible is None else visible.replace(" ", "").split(",")
    return tuple(names)[:count]


def jobs_at_once(jobs: int, cores: int, cards: int) -> int:
    """Jobs on one card would only take turns, and each would fill its memory with their data."""
    return min(jobs, cores, cards or cores)


def places(cards: Sequence[str]) -> Iterator[tuple[str, int]]:
    """A card, and a worker's turn on it. None gets a second worker before all have one."""
    return ((card, turn) for turn in itertools.count() for card in cards)


def claim_card(cards: Sequence[str], folder: Path) -> tuple[str, BaseFileLock]:
    """The first place that no process holds. A lock frees it, however its holder ends."""
    for card, turn in places(cards):
        lock = FileLock(folder / short_hash(socket.gethostname(), card, turn))
        with suppress(Timeout):
            lock.acquire(blocking=False)
            return card, lock
    raise ValueError("there are no cards")


@cache
def keep_to_one(cards: tuple[str, ...]) -> BaseFileLock:
    """In a worker that has not used CUDA yet. The cache holds its place for as long as it lives."""
    os.environ[VISIBLE], lock = claim_card(cards, cache_folder() / "cards")
    return lock
