import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from fedreplay.data.cache import cached_array
from fedreplay.data.dataset import cache_folder
from fedreplay.data.images import decode_all
from tests.samples import seeded


def never():
    pytest.fail("the cache was not used")


@seeded(100)
@given(
    array=arrays.arrays(
        st.sampled_from([np.uint8, np.float64]), arrays.array_shapes(min_dims=4, max_dims=4)
    ),
    axes=st.permutations(range(4)),
    step=st.sampled_from([1, 2, -1]),
)
def test_an_array_comes_back_as_it_went_in_however_it_lay_in_memory(array, axes, step):
    view = array.transpose(axes)[:, ::step]
    inputs = (view.shape, view.dtype, view.strides, view.tobytes())
    for make in (lambda: view, never):
        np.testing.assert_array_equal(cached_array("any", inputs, make), view, strict=True)


@seeded(40)
@given(
    modes=st.lists(st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"]), min_size=1),
    side=st.integers(8, 11),
    seed=st.integers(0, 99),
)
def test_images_of_any_modes_come_out_of_the_cache_as_they_went_in(modes, side, seed):
    noise = np.random.default_rng(seed).integers(256, size=(len(modes), side, side, 3))
    pictures = [
        Image.fromarray(pixels.astype(np.uint8)).convert(mode)
        for pixels, mode in zip(noise, modes, strict=True)
    ]
    expected = np.stack([picture.convert("RGB") for picture in pictures]).transpose(0, 3, 1, 2)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.tif") for number in range(len(modes))]
        for picture, path in zip(pictures, paths, strict=True):
            picture.save(path)
        for _ in ("decoded", "cached"):
            assert (decode_all(paths, side) == expected).all()


def test_damage_anywhere_is_noticed_and_mended():
    array = np.arange(1, 241, dtype=np.uint8).reshape(5, 3, 4, 4)
    cached_array("damaged", (), lambda: array)
    (path,) = cache_folder().glob("damaged-*")
    whole = path.read_bytes()
    zeroed = [(whole[:at] + bytes(8) + whole[at + 8 :]) for at in range(len(whole) - 7)]
    for content in (*zeroed, whole[:-1], b""):
        path.write_bytes(content)
        assert np.array_equal(cached_array("damaged", (), lambda: array), array)
        assert np.array_equal(cached_array("damaged", (), never), array)
