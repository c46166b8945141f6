"""The one way from a data setting to a dataset."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from fedreplay.data.benchmarks import load_cifar10, load_idx, load_mnist5k
from fedreplay.data.dataset import Dataset, DataSettings, Rows, Samples
from fedreplay.data.folders import load_image_folder
from fedreplay.data.images import MAX_BYTES, with_channels
from fedreplay.data.splits import stratified_split
from fedreplay.data.xray import load_xray
from fedreplay.errors import FedreplayError
from fedreplay.randomness import generator


def load_dataset(data: DataSettings, data_dir: str | Path, seed: int) -> Dataset:
    split_seed = seed if data.split_seed is None else data.split_seed
    dataset = _load(data, Path(data_dir).expanduser(), split_seed)
    if data.public_share and dataset.public is None:
        labels = dataset.train.labels.numpy()
        public, rest = stratified_split(labels, [data.public_share], generator(seed, "public"))
        dataset = replace(_train_on(dataset, rest), public=dataset.train.take(public) or None)
    if data.train_samples and data.train_samples < len(dataset.train):
        order = generator(seed, "train samples").permutation(len(dataset.train))
        dataset = _train_on(dataset, np.sort(order[: data.train_samples]))
    return dataset


def _load(data: DataSettings, data_dir: Path, seed: int) -> Dataset:
    match data.name:
        case "covid_xray":
            return load_xray(data_dir, data, seed)
        case "image_folder":
            return load_image_folder(data_dir, data, seed)
        case "mnist5k":
            dataset = load_mnist5k()
        case "cifar10":
            dataset = load_cifar10(data_dir)
        case _:
            dataset = load_idx(data.name, data_dir)
    train, validation, test = (
        _fit(s, data) for s in (dataset.train, dataset.validation, dataset.test)
    )
    return replace(dataset, train=train, validation=validation, test=test)


def _fit(samples: Samples, data: DataSettings) -> Samples:
    """Pad a benchmark's images with black to `data.side`."""
    images = torch.from_numpy(with_channels(samples.images.numpy(), data.colour))
    side = data.side or images.shape[-1]
    margin = side - images.shape[-1]
    if margin < 0:
        raise FedreplayError(
            f"data.side={side} would crop {data.name}; give {side - margin} or more"
        )
    if len(images) * images.shape[1] * side**2 > MAX_BYTES:
        raise FedreplayError(f"data.side={side} needs more than {MAX_BYTES >> 30} GiB; lower it")
    borders = (margin // 2, margin - margin // 2) * 2
    return replace(samples, images=F.pad(images, borders) if margin else images)


def _train_on(dataset: Dataset, rows: Rows) -> Dataset:
    owners = dataset.owners
    if owners is not None:
        owners = np.unique(owners[rows], return_inverse=True)[1]
    return replace(dataset, train=dataset.train.take(rows), owners=owners)
