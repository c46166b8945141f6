"""Steps that are replayed: as CUDA graphs on a GPU, and on the CPU by a stand-in for those."""

from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fedreplay.algorithms import Algorithm
from fedreplay.algorithms.fedprox import FedProx, FedproxSettings
from fedreplay.learning.aggregation import weighted_mean
from fedreplay.learning.stacked import graphs
from fedreplay.learning.weights import moved, weights_of
from fedreplay.learning.workers import Workers
from tests.learning.training import made, one_round, trainer_of
from tests.samples import DEVICES

SIZES, RATES = [66, 41], [0.02, 0.005]


class Tape(TorchDispatchMode):
    """As a CUDA graph does, it repeats kernels on the same memory with the same numbers."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing operation")
        result = func(*args, **kwargs or {})
        self.calls.append((func, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            anew = tree_leaves(func(*args, **kwargs))
            for old, new in zip(tree_leaves(result), anew, strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class TapeRecorder:
    def capture(self, work):
        with Tape() as tape:
            return tape.replay, work()

    @contextmanager
    def never_waiting(self):
        with Tape():
            yield


class Shifted(Algorithm):
    def loss(self, client, model, inputs, targets):
        scores = model(inputs) + client.class_counts / client.samples / client.round
        return client.task.losses(scores - scores.mean(dim=0), targets)


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else 0.5 * x


def normed(*more):
    first = [nn.Conv2d(1, 2, 4, 4), nn.BatchNorm2d(2), nn.Tanh(), *more]
    return nn.Sequential(*first, nn.Flatten(), nn.Linear(32, 4))


def played(model, device, path, **options):
    trainer = trainer_of(model, Workers(1, device), path, **options)
    weights = moved(weights_of(model), torch.device(device))
    for round, lr in enumerate(RATES, start=1):
        updates = one_round(trainer, weights, SIZES, round, lr)
        weights = weighted_mean(updates)
    assert trainer.used == {path}
    return moved(weights, torch.device("cpu")), [update.loss for update in updates]


@pytest.fixture(params=DEVICES)
def replays(request, monkeypatch):
    """Holds a run with graphs to the plain loop without any, and counts the replays."""

    def check(model, path, **options):
        expected, calls, call = played(model, "cpu", "plain", **options), [], graphs._Graph.__call__
        monkeypatch.setattr(graphs._Graph, "__call__", lambda *a: calls.append(1) or call(*a))
        if request.param == "cpu":
            monkeypatch.setattr(graphs, "DEVICES", ("cpu",))
            monkeypatch.setattr(graphs, "_Recorder", TapeRecorder)
        found = played(model, request.param, path, **options)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)  # Adam's rate is float32
        return len(calls)

    return check


@pytest.mark.parametrize("path", ["plain", "lockstep"])
@pytest.mark.parametrize("options", [{"momentum": 0.5, "clip_norm": 0.5}, {"optimizer": "adamw"}])
def test_graphs_serve_all_clients_at_any_rate(replays, path, options, caplog):
    steps = {"plain": 2 * (16 + 10), "lockstep": 2 * (10 + 5)}[path]  # of the usual shapes
    assert replays(made(normed), path, **options) >= steps - 4
    assert not caplog.messages


@pytest.mark.parametrize("algorithm", [FedProx(FedproxSettings(0.5)), Shifted()])
def test_hooks_get_new_graphs_in_each_round(replays, algorithm, caplog):
    assert replays(made(normed), "lockstep", algorithm=algorithm) >= 2 * (8 + 3)
    assert not caplog.messages


def test_the_plain_loop_has_none_for_hooks(replays):
    assert replays(made(normed), "plain", algorithm=Shifted()) == 0


def test_the_plain_loop_has_none_for_dropout(replays):
    assert replays(made(lambda: normed(nn.Dropout(0.3))), "plain") == 0


def test_a_branch_on_a_tensor_means_eager_steps(replays, caplog):
    assert replays(made(lambda: normed(Branching())), "plain") == 0
    (line,) = caplog.messages
    assert "steps run without CUDA graphs: RuntimeError" in line


def test_a_replay_that_differs_is_undone_and_not_repeated(replays, monkeypatch, caplog):
    def on_the_old_batch(graph, inputs):
        graph.replay()
        return graph.result

    monkeypatch.setattr(graphs._Graph, "__call__", on_the_old_batch)
    assert replays(made(normed), "plain", momentum=0.5) == 1
    assert caplog.messages == [
        "steps run without CUDA graphs: a replay differs from the step itself"
    ]
