"""A user's own images: a folder a class, a folder a client, or folders train and test."""

import unicodedata
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from fedreplay.data.dataset import Dataset, DataSettings, Rows, Samples, digest
from fedreplay.data.images import content_keys, decode_all, image_files, subfolders, with_channels
from fedreplay.data.splits import related, stratified_split
from fedreplay.errors import FedreplayError
from fedreplay.randomness import generator

DEFAULT_SIDE = 32
SIDES = {"test": 0, "val": 1, "valid": 1, "validation": 1, "train": 2}
SCALE = (127.5, 63.75)  # fixed, so that clients on different hosts normalize alike


def load_image_folder(root: Path, data: DataSettings, seed: int) -> Dataset:
    folders = _class_folders(root)
    files = [(folder, path) for folder in folders for path in image_files(folder)]
    names = [unicodedata.normalize("NFC", folder.name).lower() for folder, _ in files]
    classes, labels = np.unique(names, return_inverse=True)
    images = decode_all([path for _, path in files], data.side or DEFAULT_SIDE)
    samples = as_samples(with_channels(images, data.colour), labels)
    groups = related(content_keys(images))
    parents = [folder.parent.name for folder, _ in files]
    owners = None
    if "train" in (lowered := {parent.lower() for parent in parents}) and lowered <= set(SIDES):
        sides = np.array([SIDES[parent.lower()] for parent in parents])
        test, validation, train = _given_split(sides, labels, groups, data, seed)
    else:
        shares = [data.test_share, data.validation_share]
        test, validation, train = stratified_split(labels, shares, generator(seed, "split"), groups)
        if len(set(parents)) > 1:
            owners = np.unique(np.array(parents)[train], return_inverse=True)[1]
    if not (len(test) and len(validation) and len(train)):
        raise FedreplayError(
            f"{root} has too few different images to split; add some to each class"
        )
    return Dataset(
        "image_folder",
        tuple(classes.tolist()),
        samples.take(train),
        samples.take(validation),
        samples.take(test),
        owners=owners,
        note=f"{len(files)} images from {root.resolve().name}.",
        fingerprint=digest(images, labels, classes, np.unique(parents, return_inverse=True)[1]),
    )


def as_samples(images: NDArray[np.uint8], labels: Rows) -> Samples:
    return Samples(torch.from_numpy(images), torch.from_numpy(labels).long(), *SCALE)


def _class_folders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise FedreplayError(f"data_dir={root} is not a folder; point it at your images")
    outer = subfolders(root)
    shallow = [folder for folder in outer if image_files(folder)]
    deep = [inner for folder in outer for inner in subfolders(folder) if image_files(inner)]
    if (
        not shallow and not deep and len(outer) == 1
    ):  # an archive, unpacked into a folder of its own
        return _class_folders(outer[0])
    if shallow and deep:
        raise FedreplayError(
            f"{shallow[0]} holds images as a class does, but {deep[0].parent} holds folders of "
            "them as a client does; use <class>/<image> or <client>/<class>/<image> throughout"
        )
    if not shallow and not deep:
        raise FedreplayError(f"{root} holds no <class>/<image> and no <client>/<class>/<image>")
    return shallow or deep


def _given_split(
    sides: Rows, labels: Rows, groups: Rows, data: DataSettings, seed: int
) -> list[Rows]:
    """Keep the user's split. A side that is not given comes out of the training images."""
    first_side = np.full(groups.max() + 1, SIDES["train"])
    np.minimum.at(first_side, groups, sides)
    # A copy of a held-out image stays out of training.
    given = [np.flatnonzero((sides == side) & (first_side[groups] == side)) for side in range(3)]
    test, validation, train = given
    shares = [0 if len(test) else data.test_share, 0 if len(validation) else data.validation_share]
    drawn = stratified_split(labels[train], shares, generator(seed, "split"), groups[train])
    return [np.r_[test, train[drawn[0]]], np.r_[validation, train[drawn[1]]], train[drawn[2]]]
