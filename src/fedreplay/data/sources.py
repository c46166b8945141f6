"""The one way from a data setting to a dataset."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from fedreplay.data.benchmarks import load_cifar10, load_idx, load_mnist5k
from fedreplay.data.dataset import Dataset, DataSettings, Rows, Samples
from fedreplay.data.folders import load_image_folder
from fedreplay.data.images import MAX_BYTES, with_channels
from fedreplay.data.own_data import load_own
from fedreplay.data.shakespeare import load_shakespeare
from fedreplay.data.splits import stratified_split
from fedreplay.data.synthetic import load_synthetic
from fedreplay.data.xray import load_xray
from fedreplay.errors import FedreplayError
from fedreplay.randomness import generator
from fedreplay.ranges import is_function


def load_dataset(
    data: DataSettings,
    data_dir: str | Path,
    seed: int,
    *,
    min_classes: int = 2,
    agreed: dict[str, Any] | None = None,
) -> Dataset:
    """Only a client on its own host, whose server knows the other classes, may have just one.

    A table takes the preprocessing that was `agreed` with others, in place of its own.
    """
    if data.layout and data.name != "image_folder":
        raise FedreplayError(f"data.layout is for image_folder, not {data.name}; leave it out")
    if data.pixel_range and data.name not in ("image_folder", "covid_xray"):
        raise FedreplayError(f"data.pixel_range cannot change {data.name}; leave it out")
    if not data.validation_share and data.name != "heart_disease":
        raise FedreplayError(f"data.validation_share must be above 0 for {data.name}")
    split_seed = seed if data.split_seed is None else data.split_seed
    dataset = _load(data, Path(data_dir).expanduser(), split_seed, min_classes, agreed)
    if not data.standardize:
        dataset = _with_unit_pixels(dataset)
    if data.public_share and dataset.public is None:
        dataset = _with_public(dataset, data.public_share, seed)
    if data.train_samples and data.train_samples < len(dataset.train):
        dataset = _with_fewer(dataset, data.train_samples, seed)
    return replace(dataset, found=f"{_sizes(dataset)}\n{dataset.found}".strip())


def _load(
    data: DataSettings, data_dir: Path, seed: int, min_classes: int, agreed: dict[str, Any] | None
) -> Dataset:
    if is_function(data.name):
        return load_own(data_dir, data, seed, min_classes)
    match data.name:
        case "table":  # only tables need pandas
            from fedreplay.data.tables import load_table

            return load_table(data_dir, data, seed, min_classes, agreed)
        case "heart_disease":
            from fedreplay.data.heart_disease import load_heart_disease

            return load_heart_disease(data_dir, data, seed)
        case "synthetic":
            return load_synthetic(data, seed)
        case "shakespeare":
            return load_shakespeare(data_dir, data)
        case "covid_xray":
            return load_xray(data_dir, data, seed)
        case "image_folder":
            return load_image_folder(data_dir, data, seed, min_classes)
        case "mnist5k":
            dataset = load_mnist5k()
        case "cifar10":
            dataset = load_cifar10(data_dir)
        case _:
            dataset = load_idx(data.name, data_dir)
    train, validation, test = (
        _fit(s, data) for s in (dataset.train, dataset.validation, dataset.test)
    )
    before_padding = {"kind": "images", "side": dataset.shape[-1]}
    return replace(
        dataset, train=train, validation=validation, test=test, preprocessing=before_padding
    )


def _fit(samples: Samples, data: DataSettings) -> Samples:
    """Pad a benchmark's images with black to `data.side`."""
    images = torch.from_numpy(with_channels(samples.inputs.numpy(), data.colour))
    side = data.side or images.shape[-1]
    margin = side - images.shape[-1]
    if margin < 0:
        raise FedreplayError(
            f"data.side={side} would crop {data.name}; give {side - margin} or more"
        )
    if len(images) * images.shape[1] * side**2 > MAX_BYTES:
        raise FedreplayError(f"data.side={side} needs more than {MAX_BYTES >> 30} GiB; lower it")
    borders = (margin // 2, margin - margin // 2) * 2
    return replace(samples, inputs=F.pad(images, borders) if margin else images)


def _with_unit_pixels(dataset: Dataset) -> Dataset:
    if dataset.train.inputs.dtype != torch.uint8:
        raise FedreplayError(
            f"data.standardize=false is for images of bytes, which {dataset.name} does not have; "
            "leave it out"
        )
    train, validation, test = (
        replace(samples, mean=0.0, std=255.0)
        for samples in (dataset.train, dataset.validation, dataset.test)
    )
    public = dataset.public and replace(dataset.public, mean=0.0, std=255.0)
    return replace(dataset, train=train, validation=validation, test=test, public=public)


def _with_public(dataset: Dataset, share: float, seed: int) -> Dataset:
    public, rest = stratified_split(dataset.train.strata, [share], generator(seed, "public"))
    kept = _one_of_each_owner(dataset, np.r_[rest, public])
    public, rest = np.setdiff1d(public, kept), np.union1d(rest, kept)
    return replace(_train_on(dataset, rest), public=dataset.train.take(public) or None)


def _with_fewer(dataset: Dataset, count: int, seed: int) -> Dataset:
    order = generator(seed, "train samples").permutation(len(dataset.train))
    kept = _one_of_each_owner(dataset, order)
    if count < len(kept):
        raise FedreplayError(
            f"data.train_samples={count} is less than the {len(kept)} clients; raise it"
        )
    order = np.r_[kept, order[~np.isin(order, kept)]]
    return _train_on(dataset, np.sort(order[:count]))


def _one_of_each_owner(dataset: Dataset, rows: Rows) -> Rows:
    """Each owner's first among these rows, which it keeps so as to stay a client."""
    if dataset.owners is None:
        return rows[:0]
    return rows[np.unique(dataset.owners[rows], return_index=True)[1]]


def _train_on(dataset: Dataset, rows: Rows) -> Dataset:
    owners = None if dataset.owners is None else dataset.owners[rows]
    return replace(dataset, train=dataset.train.take(rows), owners=owners)


def _sizes(dataset: Dataset) -> str:
    public = f"{len(dataset.public):,} public, " if dataset.public else ""
    target = f"{len(dataset.classes)} classes" if dataset.classes else "a number to predict"
    samples = "images" if len(dataset.shape) == 3 else "samples"
    return (
        f"{dataset.name}: {target}; {len(dataset.train):,} training, {public}"
        f"{len(dataset.validation):,} validation and {len(dataset.test):,} test {samples}."
    )
