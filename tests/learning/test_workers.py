import pytest
import torch

from fedreplay.errors import FedreplayError
from fedreplay.learning.workers import Workers
from tests.samples import needs_gpu


@pytest.fixture
def _card_without_kernels(monkeypatch):
    def launch(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, pass ...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", launch)


@pytest.mark.usefixtures("_card_without_kernels")
def test_auto_passes_over_a_card_without_kernels_and_says_why(caplog):
    workers = Workers(3, "auto")
    assert (workers.device.type, workers.count) == ("cpu", 3)
    (line,) = caplog.messages
    assert line.endswith("cannot run on this GPU (CUDA error: no kernel image is available)")


@pytest.mark.usefixtures("_card_without_kernels")
def test_asking_for_a_card_without_kernels_is_an_error():
    with pytest.raises(FedreplayError, match=r"no kernel image.*device=cpu"):
        Workers(3, "cuda")


@needs_gpu
def test_auto_takes_a_cuda_card_that_works():
    assert Workers(3, "auto").device.type == "cuda"
