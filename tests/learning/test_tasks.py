"""Numbers, sequences and one-output heads, on every path that takes them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fedreplay.algorithms.moon import Moon, MoonSettings
from fedreplay.data.dataset import Dataset, Samples
from fedreplay.errors import FedreplayError
from fedreplay.learning.augmentation import Augmentation
from fedreplay.settings import AttackSettings, PartitionSettings
from fedreplay.simulation import simulate
from tests.learning.training import assert_same, made
from tests.samples import DEVICES, federation, history, toy_dataset

RNG = np.random.default_rng(0)
X = torch.from_numpy(RNG.normal(size=(90, 5)))
Y = X @ torch.tensor([1.0, -1, 0.5, 0, 0], dtype=torch.float64) / 1.5
TOKENS = torch.from_numpy((RNG.integers(6, size=(90, 1)) + np.arange(9)) % 6)


def dataset(inputs, labels, classes, **facts):
    sides = (Samples(inputs[i : i + 30], labels[i : i + 30]) for i in (0, 30, 60))
    return Dataset("made up", tuple(classes), *sides, **facts)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(6, 4), nn.LSTM(4, 8, batch_first=True)
        self.out = nn.Linear(8, 6)

    def forward(self, tokens):
        return self.out(self.lstm(self.embed(tokens))[0])


def dense():
    return nn.Sequential(nn.Linear(5, 3), nn.Tanh(), nn.Linear(3, 1))


NUMBERS = dataset(X, Y.float(), "", target_scale=(7.0, 20.0))
CASES = {
    "number": (NUMBERS, dense, lambda out, y: F.mse_loss(out[:, 0], y.double())),
    "binary": (
        dataset(X, (Y > 0).long(), "ab"),
        lambda: dense().append(nn.Flatten(0)),
        lambda out, y: F.binary_cross_entropy_with_logits(out, y.double()),
    ),
    "column": (
        dataset(X, (Y > 0).long(), "ab"),
        dense,
        lambda out, y: F.binary_cross_entropy_with_logits(out[:, 0], y.double()),
    ),
    "sequence": (
        dataset(TOKENS[:, :-1], TOKENS[:, 1:], "abcdef", vocabulary=6),
        Recurrent,
        lambda out, y: F.cross_entropy(out.mT, y),
    ),
}


@pytest.mark.parametrize("path", ["plain", "lockstep", "pooled"])
@pytest.mark.parametrize("name", CASES)
def test_a_round_of_full_batches_is_one_step_on_the_tasks_loss(name, path):
    data, factory, loss = CASES[name]
    run = federation(data, {"model": made(factory)}, clients=3, rounds=1, path=path, workers=1)
    metrics, model = simulate(run), made(factory)
    loss(model(data.train.inputs), data.train.labels).backward()
    torch.optim.SGD(model.parameters(), 0.05).step()
    assert_same(run.final_weights(), dict(model.state_dict()))
    assert run.paths == {"lockstep" if (name, path) == ("sequence", "pooled") else path}
    outputs = model(data.test.inputs)
    assert metrics["test_loss"] == pytest.approx(loss(outputs, data.test.labels).item())
    if name == "number":
        assert metrics["test_rmse"] == pytest.approx(20 * metrics["test_loss"] ** 0.5)
    else:
        predicted = outputs.argmax(dim=2) if name == "sequence" else outputs.flatten() > 0
        right = (predicted == data.test.labels).double().mean().item()
        assert metrics["test_accuracy"] == pytest.approx(right)


def test_an_algorithms_own_loss_on_tokens_trains_in_lockstep_as_on_the_plain_loop():
    def weights(path):
        options = {"clients": 3, "rounds": 2, "batch_size": 4, "path": path, "workers": 1}
        parts = {"model": made(Recurrent), "algorithm": Moon(MoonSettings(), made(Recurrent))}
        run = federation(CASES["sequence"][0], parts, **options)
        simulate(run)
        assert run.paths == {path}
        return run.final_weights()

    assert_same(weights("lockstep"), weights("plain"))


def test_the_best_model_and_client_of_a_regression_have_the_lowest_error():
    run = federation(NUMBERS, {"model": made(dense)}, clients=3, rounds=6, lr=0.9)
    metrics = history(run)
    assert run.monitor.best_round == metrics["val_rmse"].idxmin() != metrics["val_rmse"].idxmax()
    assert (metrics["client_rmse_worst"] > metrics["client_rmse"]).all()
    assert not [name for name in metrics if "accuracy" in name]


@pytest.mark.parametrize("name", ["number", "sequence"])
def test_flipped_labels_teach_the_wrong_thing(name):
    data, factory, _ = CASES[name]
    options = {"clients": 2, "rounds": 2, "local_epochs": 10, "optimizer": "adam", "batch_size": 8}
    honest, flipped = (
        simulate(federation(data, {"model": made(factory)}, attack=attack, **options))
        for attack in (AttackSettings(), AttackSettings(1.0))
    )
    assert flipped["test_loss"] > 5 * honest["test_loss"]


def test_a_final_sigmoid_is_refused():
    with pytest.raises(FedreplayError, match="ends in a sigmoid"):
        federation(
            CASES["binary"][0], {"model": dense().append(nn.Sigmoid()).append(nn.Flatten(0))}
        )


def test_an_augmented_image_is_a_shifted_and_mirrored_one_on_black():
    images = torch.arange(1, 25, dtype=torch.uint8).view(2, 1, 3, 4)
    moved = Augmentation(1, flip=True).apply(images, torch.tensor([[1, 1, 1], [0, 2, 0]]))
    assert torch.equal(moved[0], images[0].flip(-1))
    assert moved[1, 0].tolist() == [[0, 0, 0, 0], [14, 15, 16, 0], [18, 19, 20, 0]]
    draws = Augmentation(2, flip=False).draw(np.zeros((50, 8)), 0, 1, 0).reshape(-1, 3)
    assert [set(column) for column in draws.T] == [set(range(5)), set(range(5)), {0}]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("path", "batch_size"), [("fused", 7), ("lockstep", 7), ("pooled", 40)])
def test_augmentation_is_the_same_on_every_path(path, batch_size, device):
    def weights(**changes):
        model = made(lambda: nn.Sequential(nn.Flatten(), nn.Linear(256, 4)))
        sizes = PartitionSettings(size_sigma=0.3)
        options = {"clients": 3, "partition": sizes, "batch_size": batch_size, "workers": 1}
        run = federation(toy_dataset(60), {"model": model}, **options | changes)
        simulate(run)
        assert run.paths == {changes["path"]}
        return run.final_weights()

    fast = weights(path=path, augment=True, device=device)
    assert_same(fast, weights(path="plain", augment=True))
    assert not torch.allclose(fast["1.weight"].cpu(), weights(path="plain")["1.weight"])


def test_only_images_can_be_augmented():
    with pytest.raises(FedreplayError, match="this data has none"):
        federation(NUMBERS, {"model": dense()}, augment=True)
