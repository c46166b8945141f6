"""Decoding, at any bit depth."""

import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fedreplay.data import images
from fedreplay.data.files import image_files
from fedreplay.data.sources import load_dataset
from fedreplay.errors import FedreplayError
from fedreplay.settings import DataSettings
from tests.data.pictures import fill

FOLDER = DataSettings("image_folder", side=8)
PIXELS = np.random.default_rng(0).integers(256, size=(20, 12, 12))


def read(folder, arrays, suffix=".tif", **settings):
    folder.mkdir(exist_ok=True)
    for number, array in enumerate(arrays):
        Image.fromarray(array).save(folder / f"{number:02}{suffix}")
    return images.read_images(image_files(folder), replace(FOLDER, **settings))


def test_every_way_of_saving_a_picture_decodes_alike(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    gray, turned = Image.fromarray(pixels), Image.Exif()
    turned[0x0112] = 6
    for mode in ("RGB", "RGBA", "LA", "P"):
        gray.convert(mode).save(tmp_path / f"{mode}.png")
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    negative = Image.fromarray(~pixels * np.uint16(257))
    negative.save(tmp_path / "white_is_zero.tiff", tiffinfo={262: 0})
    gray.rotate(90).save(tmp_path / "turned.png", exif=turned)
    gray.convert("CMYK").save(tmp_path / "print.tiff")
    assert (images.decode_all(image_files(tmp_path), 8) == pixels).all()


def test_the_cache_is_used_and_notices_a_changed_file(tmp_path, monkeypatch):
    fill(tmp_path / "a")
    fill(tmp_path / "b")
    first = load_dataset(FOLDER, tmp_path, 0).fingerprint
    with monkeypatch.context() as patch:
        patch.setattr(images, "_opened", None)
        assert load_dataset(FOLDER, tmp_path, 1).fingerprint == first
    fill(tmp_path / "a", 1)
    assert load_dataset(FOLDER, tmp_path, 0).fingerprint != first


def test_an_unreadable_or_enormous_image_is_named(tmp_path):
    fill(tmp_path / "a")
    fill(tmp_path / "b")
    (tmp_path / "a/3.png").write_bytes((tmp_path / "a/3.png").read_bytes()[:60])
    with pytest.raises(FedreplayError, match=r"3\.png cannot be read"):
        load_dataset(FOLDER, tmp_path, 0)
    Image.new("1", (9000, 9000)).save(tmp_path / "a/3.png")
    with pytest.raises(FedreplayError, match=r"3\.png.*9000x9000 exceeds"):
        load_dataset(FOLDER, tmp_path, 0)


@pytest.mark.parametrize(
    ("values", "suffix", "pixel_range"),
    [
        ((PIXELS * 16).astype(np.uint16), ".png", (0, 4095)),
        (np.rint(PIXELS * 4095 / 255).astype(np.uint16), ".png", (0, 4095)),
        ((PIXELS * 4).astype(">u2"), ".tif", (0, 1023)),
        ((PIXELS * 257).astype(np.uint16), ".png", (0, 65535)),
        (PIXELS.astype(np.uint16), ".png", (0, 255)),
        ((PIXELS / 255).astype(np.float32), ".tif", (0, 1)),
        ((PIXELS / 127.5 - 1).astype(np.float32), ".tif", (-1, 1)),
        (PIXELS.astype(np.float32), ".tif", (0, 255)),
        ((PIXELS * 16 - 1024).astype(np.int32), ".tif", (-1024, 3071)),
        ((PIXELS * 256 - 32768).astype(np.int32), ".tif", (-32768, 32767)),
        ((PIXELS + 30000).astype(np.uint16), ".png", (30000, 30255)),
        ((PIXELS / 2**20).astype(np.float32), ".tif", (0, 255 / 2**20)),
    ],
)
def test_deep_images_give_the_8_bit_sets_pixels(tmp_path, values, suffix, pixel_range):
    deep = read(tmp_path / "deep", values, suffix)
    assert np.array_equal(deep.pixels, read(tmp_path / "plain", PIXELS.astype(np.uint8)).pixels)
    assert deep.pixel_range == pixel_range


def test_a_host_with_darker_images_scales_them_as_the_others_do(tmp_path):
    twelve_bits = (PIXELS * 16).astype(np.uint16)
    dark, very_dark = twelve_bits[:4] // 2, twelve_bits[:4] // 8
    among_others = read(tmp_path / "all", [*dark, *very_dark, *twelve_bits]).pixels
    assert np.array_equal(read(tmp_path / "dark", dark).pixels, among_others[:4])
    assert read(tmp_path / "very_dark", very_dark).pixel_range == (0, 1023)
    stated = images.read_images(
        image_files(tmp_path / "very_dark"), replace(FOLDER, pixel_range=[0, 4095])
    )
    assert np.array_equal(stated.pixels, among_others[4:8])


def test_one_hot_pixel_does_not_black_out_the_rest(tmp_path):
    values = (PIXELS * 16).astype(np.uint16)
    values[0, 0, 0] = 65535
    with pytest.raises(FedreplayError, match=r"19 of 20 would be nearly blank.*data\.pixel_range"):
        read(tmp_path, values)
    clipped = read(tmp_path, values, side=12, pixel_range=[0, 4095]).pixels[:, 0]
    assert clipped[0, 0, 0] == 255
    assert np.array_equal(clipped[1:], PIXELS[1:])


def test_images_on_two_scales_are_refused(tmp_path):
    mixed = [*(PIXELS[:10] / 255).astype(np.float32), *(PIXELS[10:] * 16).astype(np.uint16)]
    with pytest.raises(FedreplayError, match=r"10 of 20 .* within 0 to 1\)"):
        read(tmp_path, mixed)


def test_values_that_are_not_numbers_are_refused(tmp_path):
    with pytest.raises(FedreplayError, match=r"00\.tif cannot be read .*NaN"):
        read(tmp_path, [np.full((8, 8), np.nan, np.float32)])


@pytest.mark.parametrize("bounds", [[], [4095], [4095, 0], [0, np.inf]])
def test_a_pixel_range_must_be_one(tmp_path, bounds):
    with pytest.raises(FedreplayError, match="must be black's value, then white's"):
        read(tmp_path, PIXELS.astype(np.uint8), pixel_range=bounds)


def save_16_bit_colour(path, values):
    """Pillow cannot write this."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[:2], 16, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def test_16_bit_colour_is_read_only_where_its_upper_bits_suffice(tmp_path):
    colour, path = PIXELS[:3, :8, :8], tmp_path / "colour.png"
    save_16_bit_colour(path, colour.transpose(1, 2, 0) * 257)
    assert np.array_equal(images.read_images([path], FOLDER).pixels[0], colour)
    save_16_bit_colour(path, colour.transpose(1, 2, 0) * 16)
    with pytest.raises(FedreplayError, match=r"colour\.png has 16-bit channels"):
        images.read_images([path], FOLDER)


def test_the_further_frames_of_a_stack_are_not_dropped_in_silence(tmp_path):
    first, *rest = (Image.fromarray(frame) for frame in PIXELS.astype(np.uint8))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=rest)
    (finding,) = images.read_images([tmp_path / "stack.tif"], FOLDER).findings
    assert "all frames but the first" in finding
    assert "stack.tif" in finding
