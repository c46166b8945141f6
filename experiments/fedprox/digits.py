"""MNIST on 1,000 clients of two digits each, as the authors' code deals it."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreplay.data.dataset import DataSettings, Rows
from fedreplay.data.sources import load_dataset
from fedreplay.errors import FedreplayError

CLIENTS, DIGITS = 1000, 10
FEWEST = 5  # images of each of a client's two digits
Side = tuple[NDArray[np.float32], Rows, Rows]  # inputs, targets and owners


def load(data_dir: Path, rng: np.random.Generator) -> dict[str, object]:
    mnist = load_dataset(DataSettings("mnist"), data_dir, seed=0)
    if mnist.name != "mnist":
        raise FedreplayError(f"{mnist.note} Replace its files in {data_dir} with fresh copies")
    sides = (mnist.train, mnist.validation, mnist.test)
    inputs = standardized(np.concatenate([side.inputs.numpy() for side in sides]))
    labels = np.concatenate([side.labels.numpy() for side in sides])
    clients = [rng.permutation(rows) for rows in deal(labels, rng)]

    def side(shares: list[Rows]) -> Side:
        rows, owners = np.concatenate(shares), np.repeat(range(CLIENTS), list(map(len, shares)))
        return inputs[rows], labels[rows], owners

    return {
        "classes": mnist.classes,
        "train": side([rows[: int(0.9 * len(rows))] for rows in clients]),
        "test": side([rows[int(0.9 * len(rows)) :] for rows in clients]),
    }


def standardized(images: NDArray[Any]) -> NDArray[np.float32]:
    """Each pixel by its own mean and deviation, on the scale of 0 to 255."""
    inputs = images.astype(np.float32)
    inputs -= images.mean(axis=0, dtype=np.float64).astype(np.float32)
    deviation = np.sqrt(np.square(inputs).mean(axis=0, dtype=np.float64))
    inputs /= (deviation + 0.001).astype(np.float32)
    return inputs


def deal(labels: Rows, rng: np.random.Generator) -> list[Rows]:
    """Client i has the digits i and i + 1. Shares are rounded down, which leaves some images."""
    held: list[list[Rows]] = [[] for _ in range(CLIENTS)]
    for digit in range(DIGITS):
        holders = [c for c in range(CLIENTS) if digit in (c % DIGITS, (c + 1) % DIGITS)]
        rows = rng.permutation(np.flatnonzero(labels == digit))
        weights = rng.lognormal(0, 2, len(holders))
        rest = len(rows) - FEWEST * len(holders)
        counts = FEWEST + (rest * weights / weights.sum()).astype(int)
        for client, share in zip(holders, np.split(rows, np.cumsum(counts))[:-1], strict=True):
            held[client].append(share)
    return [np.concatenate(shares) for shares in held]
