from collections import deque

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.torch import load

from fedreplay.errors import FedreplayError
from fedreplay.learning.weights import encode
from fedreplay.tracking import states
from tests.samples import seeded


def test_whatever_a_selector_is_likely_to_keep_comes_back(tmp_path):
    shared = torch.arange(3)
    plain = {
        3: (1, None),
        "seen": {np.int64(4)},
        "recent": deque([1.5], 9),
        "text": ["tensor", "0"],
        "worst": np.inf,
    }
    states.save_state(
        tmp_path / "s",
        {"plain": plain, "a": shared, "b": shared, "mask": np.eye(2, dtype=bool)[::-1]},
    )
    found = states.load_state(tmp_path / "s")
    assert found["plain"] == plain
    assert found["plain"]["recent"].maxlen == 9
    assert found["a"].tolist() == found["b"].tolist() == [0, 1, 2]
    assert found["mask"].tolist() == [[False, True], [True, False]]


def test_a_failed_write_leaves_the_last_checkpoint(tmp_path):
    path = tmp_path / "state.safetensors"
    states.save_state(path, {"round": 1})
    with pytest.raises(FedreplayError, match="without pickle"):
        states.save_state(path, {"round": object()})
    path.with_suffix(".partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left|full"):
        states.save_state(path, {"round": 2})
    assert states.load_state(path) == {"round": 1}
    assert list(tmp_path.iterdir()) == [path]


def test_a_damaged_file_is_no_state_and_a_newer_format_is_refused(tmp_path, monkeypatch):
    (tmp_path / "damaged").write_bytes(b"half")
    assert states.load_state(tmp_path / "damaged") is None
    monkeypatch.setattr(states, "FORMAT", 99)
    states.save_state(tmp_path / "newer", {})
    with pytest.raises(FedreplayError, match="has format 99"):
        states.load_state(tmp_path / "newer")


@seeded(150)
@given(
    arrays.arrays(
        st.sampled_from(["bool", "uint8", "int64", "float16", "float32", "float64"]),
        arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4),
    ),
    st.data(),
)
def test_checkpoints_caches_and_weights_keep_any_memory_layout(tmp_path_factory, array, data):
    order = data.draw(st.permutations(range(array.ndim)))
    steps = [data.draw(st.sampled_from([1, 2])) for _ in order]
    window = (*(slice(step - 1, None, step) for step in steps), ...)
    view, tensor = array.transpose(order)[window], torch.from_numpy(array).permute(order)[window]
    arrays_in = {
        "view": view,
        "flipped": np.flip(view[None]),
        "wide": np.broadcast_to(view, (2, *view.shape)),
    }
    tensors_in = {
        "view": tensor,
        "same": tensor,
        "wide": tensor.expand(2, *tensor.shape),
        "short": tensor.bfloat16(),
    }
    path = tmp_path_factory.getbasetemp() / "layouts.safetensors"
    states.save_state(path, {"arrays": arrays_in, "tensors": tensors_in})
    found = states.load_state(path)
    for name, expected in arrays_in.items():
        np.testing.assert_array_equal(found["arrays"][name], expected, strict=True)
    for tensors in (found["tensors"], load(encode(tensors_in))):
        torch.testing.assert_close(tensors, tensors_in, rtol=0, atol=0, equal_nan=True)


def test_no_damaged_byte_goes_unnoticed(tmp_path):
    state = {"round": 17, "weights": torch.arange(1.0, 9.0).view(2, 4), "picks": np.arange(1, 4)}
    states.save_state(tmp_path / "whole", state)
    whole = (tmp_path / "whole").read_bytes()
    for index, byte in enumerate(whole):
        for wrong in {0, byte ^ 1} - {byte}:
            (tmp_path / "damaged").write_bytes(whole[:index] + bytes([wrong]) + whole[index + 1 :])
            assert states.load_state(tmp_path / "damaged") is None, (index, wrong)
