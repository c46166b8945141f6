"""Samples in memory, and the splits of one source."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedreplay.data.task import Task
from fedreplay.ranges import one_of, one_of_or_function, within

MAX_SIDE = 512
Rows = NDArray[np.intp]
NOBODY = -1  # in place of a client


@dataclass
class DataSettings:
    name: str = one_of_or_function(
        "mnist",
        *("mnist", "mnist5k", "fashion_mnist", "cifar10", "covid_xray", "image_folder"),
        *("table", "heart_disease", "synthetic", "shakespeare"),
    )
    side: int | None = within(None, 8, MAX_SIDE)
    colour: bool | None = None
    standardize: bool = True  # or else pixels go from 0 to 1
    train_samples: int | None = within(None, 1)
    test_share: float = within(0.2, 0.01, 0.5)
    validation_share: float = within(0.1, 0, 0.3)  # only heart_disease can do without
    public_share: float = within(0.0, 0, 0.15)
    split_seed: int | None = within(None, 0, 2**32 - 1)  # None is the run's seed
    layout: str | None = None  # what each level of an image folder is, such as class/group
    pixel_range: list[float] | None = None  # black and white, in images of more than 8 bits
    # A table's columns, by what they are for.
    target: str | None = None
    client: str | None = None
    split: str | None = None  # says train, validation or test
    group: str | None = None  # such as the patient, whose rows a drawn split keeps on one side
    ignore: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)  # though they look like identifiers or leaks
    categorical: list[str] = field(default_factory=list)  # though they hold numbers
    task: str | None = one_of(None, "classes", "number")  # None goes by the target's values
    missing: list[str] = field(default_factory=list)  # more ways to write a missing value
    decimal: str | None = one_of(None, "point", "comma")  # None goes by the file
    encoding: str = "utf-8"
    # Whose training rows standardize heart_disease.
    scaling: str = one_of("flamby", "flamby", "own", "pooled")
    # How far synthetic's clients differ in their rules and in their inputs, unless they are alike.
    alpha: float = within(1.0, 0, 1000)
    beta: float = within(1.0, 0, 1000)
    iid: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)  # of a user's function


@dataclass(frozen=True)
class Samples:
    """Inputs as stored, with what normalizes them. Images are [sample, channel, row, column].

    Inputs of int64 are tokens, which stay as they are. Labels are int64, [sample] or
    [sample, position], or float32 for numbers.
    """

    inputs: Tensor
    labels: Tensor
    mean: float = 0.0
    std: float = 1.0

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def strata(self) -> Rows:
        """Each sample's class. Numbers and sequences are all of one."""
        has_classes = self.labels.dim() == 1 and not self.labels.is_floating_point()
        return self.labels.numpy() if has_classes else np.zeros(len(self), np.intp)

    def take(self, rows: Rows) -> "Samples":
        index = torch.from_numpy(rows)
        return replace(self, inputs=self.inputs[index], labels=self.labels[index])

    def to(self, device: torch.device) -> "Samples":
        """Move the inputs. Labels stay on the host, where batches are put together."""
        return replace(self, inputs=self.inputs.to(device))

    def batch(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """These rows as a model gets them."""
        return self.normalized(self.inputs.index_select(0, rows), dtype)

    def normalized(self, stored: Tensor, dtype: torch.dtype) -> Tensor:
        """It may change `stored`."""
        if stored.dtype == torch.int64:
            return stored
        return stored.to(dtype).sub_(self.mean).mul_(1 / self.std)


@dataclass(frozen=True)
class Dataset:
    """One source, split. `note` says what a reader of its results must know."""

    name: str
    classes: tuple[str, ...]  # none where the target is a number
    train: Samples
    validation: Samples
    test: Samples
    public: Samples | None = None
    owners: Rows | None = None  # the client of each training sample, where the source says
    note: str = ""
    fingerprint: str = ""  # of the source, before any seed split it
    found: str = ""  # for the console alone, since it names the user's folders
    pixel_range: tuple[float, float] | None = None  # what scaled its images of more than 8 bits
    validation_owners: Rows | None = None  # as `owners`, or NOBODY for a sample that is no client's
    test_owners: Rows | None = None
    client_names: tuple[str, ...] = ()  # in the order of the owners' ids; as private as `found`
    vocabulary: int = 0  # where the inputs are tokens, how many there are
    # The mean and deviation by which a numeric target was standardized.
    target_scale: tuple[float, float] = (0.0, 1.0)
    # What turns raw data into stored inputs, as plain JSON with a "kind". A saved model carries it.
    preprocessing: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.train.inputs.shape[1:])

    @property
    def task(self) -> Task:
        labels = self.train.labels
        positions = labels.shape[1] if labels.dim() > 1 else 0
        return Task(self.shape, len(self.classes), positions, self.vocabulary, self.target_scale[1])


def digest(*arrays: NDArray[Any]) -> str:
    total = hashlib.sha256()
    for array in arrays:
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()


def stamps(paths: Iterable[Path]) -> tuple[tuple[str, int, int, int], ...]:
    """Changes whenever one of the files does, even if its old date is put back."""
    stats = ((path, path.stat()) for path in paths)
    return tuple((str(path.absolute()), s.st_ino, s.st_size, s.st_ctime_ns) for path, s in stats)


def cache_folder() -> Path:
    """Where downloads and decoded images go, since `data_dir` is only ever read."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedreplay"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
