"""The built-in models have the published sizes, and take or refuse each kind of data."""

import pytest
import torch
from torch import nn

from fedreplay.data.task import Task
from fedreplay.errors import FedreplayError
from fedreplay.models import resnet18_gn
from fedreplay.models.building import build_model

MNIST, CIFAR = Task((1, 28, 28), 10), Task((3, 32, 32), 10)
ROWS, NUMBERS = Task((13,), 2), Task((4, 5), 0)
TEXT, LABELLED_TEXT = Task((9,), 6, positions=9, vocabulary=6), Task((9,), 3, vocabulary=6)
FOR_IMAGES = ("flamas_cnn", "xray_cnn", "lenet", "fedavg_cnn", "resnet8_gn", "resnet18")


def built(name, task, **arguments):
    return build_model({"_target_": f"fedreplay.models.{name}", **arguments}, 0, task)


@pytest.mark.parametrize(
    ("name", "task", "size"),
    [
        ("logistic", MNIST, 7_850),
        ("logistic", ROWS, 14),
        ("logistic", NUMBERS, 21),
        ("mlp", MNIST, 199_210),
        ("lenet", MNIST, 61_706),
        ("lenet", CIFAR, 62_006),
        ("lenet_bn", MNIST, 61_706 + 2 * (6 + 16)),
        ("mlp_bn", MNIST, 199_210 + 2 * (200 + 200)),
        ("fedavg_cnn", MNIST, 1_663_370),
        ("resnet8_gn", CIFAR, 78_042),
        ("resnet20_gn", CIFAR, 272_474),
    ],
)
def test_a_model_has_its_known_size(name, task, size):
    assert sum(p.numel() for p in built(name, task).parameters()) == size


@pytest.mark.parametrize("name", ["lenet", "fedavg_cnn", "resnet8_gn"])
def test_images_may_be_odd_and_oblong(name):
    assert built(name, Task((2, 13, 35), 4))(torch.zeros(1, 2, 13, 35)).shape == (1, 4)


def test_group_norm_leaves_no_statistics():
    model = resnet18_gn((1, 32, 32))
    assert not list(model.buffers())
    assert sum(isinstance(layer, nn.GroupNorm) for layer in model.modules()) == 20


def test_the_lstm_cannot_see_the_token_that_it_predicts():
    model, tokens = built("char_lstm", TEXT, hidden=8), torch.zeros(2, 9, dtype=torch.int64)
    tokens[1, 5] = 3
    first, second = model(tokens)
    assert torch.allclose(first[:5], second[:5])
    assert not torch.allclose(first[5], second[5])


@pytest.mark.parametrize("name", ["mlp", "char_lstm"])
def test_tokens_with_one_class_get_one_answer_that_heeds_the_last_token(name):
    tokens = torch.zeros(2, 9, dtype=torch.int64)
    tokens[1, -1] = 3
    first, second = built(name, LABELLED_TEXT)(tokens)
    assert first.shape == (3,)
    assert not torch.allclose(first, second)


@pytest.mark.parametrize(
    ("name", "task", "message"),
    [
        *((name, ROWS, rf"model={name} takes images.*\(13,\).*model=mlp") for name in FOR_IMAGES),
        ("lenet", Task((1, 8, 8), 10), "12 pixels or more, and these are 8x8"),
        ("mlp", TEXT, "each of 9 positions; take model=char_lstm"),
        ("logistic", LABELLED_TEXT, "no tokens; take model=char_lstm"),
        ("char_lstm", ROWS, "takes a row of tokens.*model=mlp"),
    ],
)
def test_a_model_for_other_data_names_the_one_to_take(name, task, message):
    with pytest.raises(FedreplayError, match=message):
        built(name, task)
