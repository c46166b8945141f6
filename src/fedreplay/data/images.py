"""Image files, decoded once into a cache that notices changed files."""

import hashlib
import logging
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from fedreplay.data.dataset import cache_folder, stamps
from fedreplay.errors import FedreplayError

log = logging.getLogger(__name__)

SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
}
MAX_PIXELS = 80_000_000  # of one file
MAX_BYTES = 8 * 2**30  # of all images, decoded
DECODER_VERSION = 2


def visible(folder: Path) -> list[Path]:
    """A folder's entries by name, without what archivers, editors and file browsers leave."""
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__")))
    return sorted(entries, key=lambda entry: (entry.name.casefold(), entry.name))


def image_files(folder: Path) -> list[Path]:
    return [
        path for path in visible(folder) if path.suffix.lower() in SUFFIXES and not path.is_dir()
    ]


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()]


def decode_all(paths: Sequence[Path], side: int) -> NDArray[np.uint8]:
    """The images as [sample, channel, side, side]: gray if every one is, else RGB."""
    if 3 * len(paths) * side**2 > MAX_BYTES:
        raise FedreplayError(
            f"{len(paths)} images of {side} pixels exceed {MAX_BYTES >> 30} GiB; lower data.side"
        )
    key = hashlib.sha256(ascii((DECODER_VERSION, side, stamps(paths))).encode()).hexdigest()
    cached = cache_folder() / f"images-{key[:32]}.safetensors"
    try:
        return load_file(cached)["images"]
    except (FileNotFoundError, SafetensorError):
        log.info("decoding %d images, once", len(paths))
    with ThreadPoolExecutor() as pool:
        images = np.stack(list(pool.map(partial(decode, side=side), paths)))
    if (images == images[:, :1]).all():
        images = images[:, :1]
    images = np.ascontiguousarray(images)  # safetensors writes an array's memory as it lies
    with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
        save_file({"images": images}, Path(scratch, "images"))
        Path(scratch, "images").replace(cached)
    return images


def decode(path: Path, side: int) -> NDArray[np.uint8]:
    """One image as a viewer shows it: upright, on white, in 8-bit RGB, stretched to a square."""
    try:
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                raise ValueError(f"{file.width}x{file.height} exceeds {MAX_PIXELS:,} pixels")
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits to 8
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            image = image.convert("RGB").resize((side, side), Image.Resampling.LANCZOS)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FedreplayError(f"{path} cannot be read ({error}); replace or remove it") from error
    return np.asarray(image).transpose(2, 0, 1)


def with_channels(images: NDArray[np.uint8], colour: bool | None) -> NDArray[np.uint8]:
    """The images in RGB or in gray, or as they are for None."""
    if colour is None or images.shape[1] == (3 if colour else 1):
        return images
    if colour:
        return images.repeat(3, axis=1)
    luma = np.einsum("nchw,c->nhw", images, np.array([0.299, 0.587, 0.114], np.float32))
    return np.asarray(np.rint(luma)[:, None], np.uint8)


def content_keys(images: NDArray[np.uint8]) -> list[str]:
    """Equal for identical images."""
    return [hashlib.sha256(image.tobytes()).hexdigest() for image in images]
