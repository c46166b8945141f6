import pytest
import torch

from fedreplay.data.dataset import DataSettings
from fedreplay.data.sources import load_dataset
from fedreplay.errors import FedreplayError


def test_pixels_that_are_not_standardized_go_from_0_to_1_on_every_side(tmp_path):
    data = DataSettings("mnist5k", standardize=False, public_share=0.1)
    dataset = load_dataset(data, tmp_path, seed=0)
    for side in (dataset.train, dataset.validation, dataset.test, dataset.public):
        inputs = side.batch(torch.arange(len(side)), torch.float32)
        assert (inputs.min().item(), inputs.max().item()) == pytest.approx((0, 1))


def test_data_without_pixels_refuses_it(tmp_path):
    with pytest.raises(FedreplayError, match="images of bytes, which synthetic does not have"):
        load_dataset(DataSettings("synthetic", standardize=False), tmp_path, seed=0)
