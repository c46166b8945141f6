"""Every random draw is a function of the seed, a purpose, and keys such as round and client."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def generator(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    """The stream for one purpose. Each purpose always takes the same number of keys."""
    return np.random.default_rng(np.array([seed, zlib.crc32(purpose.encode()), *keys], np.uint32))


@contextmanager
def seeded_globals(rng: np.random.Generator, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's global generator from `rng`, and give the caller's state back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        seed = int(rng.integers(2**63))
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield
