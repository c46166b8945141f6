"""A workload's data and first weights, and federated averaging as a tutorial writes it."""

import copy
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from fedreplay.data.partitions import partition
from fedreplay.data.sources import load_dataset
from fedreplay.learning.weights import Weights
from fedreplay.models.building import build_model
from fedreplay.randomness import generator
from fedreplay.settings import Settings, settings_from


class FrozenNorm(nn.BatchNorm2d):
    """Stays frozen when a framework calls `train()` on the model."""

    def forward(self, x: Tensor) -> Tensor:
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)


def mean_loss(scores: Tensor, targets: Tensor) -> Tensor:
    if targets.dim() > 1:  # a class at each position
        scores, targets = scores.flatten(0, 1), targets.flatten()
    return F.cross_entropy(scores, targets)


class Work:
    """Each client's inputs are ready in memory, normalized, as one tensor."""

    def __init__(
        self, settings: Settings, start: Weights, channels_last: bool, device: str = "cpu"
    ) -> None:
        self.settings, self.start = settings, start
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.device = torch.device(device)
        self.dataset = load_dataset(settings.data, settings.data_dir, settings.seed)
        self.cohort = settings.clients_per_round or settings.clients or 0
        self.is_scaffold = settings.algorithm["_target_"].endswith("Scaffold")

    @cached_property
    def clients(self) -> list[tuple[Tensor, Tensor]]:
        s, train = self.settings, self.dataset.train.to(self.device)
        shards = partition(self.dataset, s.clients, s.partition, s.seed)
        rows = (torch.from_numpy(shard).to(self.device) for shard in shards)
        return [(train.batch(r, torch.float32), train.labels.to(self.device)[r]) for r in rows]

    def picks(self, round: int) -> list[int]:
        """The clients that fedreplay's random selector picks, so that all do the same work."""
        rng = generator(self.settings.seed, "selection", 0, round)
        return list(map(int, rng.choice(np.arange(len(self.clients)), self.cohort, replace=False)))

    def orders(self, client: int, round: int) -> Iterator[Tensor]:
        """Each epoch's order of its samples. It is fedreplay's, so that the accuracies compare."""
        s, count = self.settings, len(self.clients[client][1])
        rng = generator(s.seed, "batches", round, client)
        for _ in range(s.local_epochs):
            yield torch.from_numpy(rng.permutation(count)).to(self.device)

    def network(self, weights: Weights | None = None) -> nn.Module:
        model = build_model(self.settings.model, self.settings.seed, self.dataset.task)
        model.load_state_dict(weights or self.start)
        model = model.to(self.device, memory_format=self.layout)  # type: ignore[call-overload]
        for layer in model.modules():
            if self.settings.freeze_norm and isinstance(layer, nn.BatchNorm2d):
                layer.__class__ = FrozenNorm
        return model  # type: ignore[no-any-return]

    def optimizer(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        if self.settings.optimizer == "adam":
            return torch.optim.Adam(parameters, lr, fused=True)
        return torch.optim.SGD(parameters, lr)

    def train(
        self, model: nn.Module, client: int, round: int, corrections: list[Tensor] | None = None
    ) -> tuple[Weights, int]:
        """SCAFFOLD's `corrections` are added to each step's gradients."""
        (x, y), s, parameters = self.clients[client], self.settings, list(model.parameters())
        optimizer = self.optimizer(parameters, s.lr)
        for order in self.orders(client, round):
            for batch in order.split(s.batch_size):
                optimizer.zero_grad()
                mean_loss(model(x[batch]), y[batch]).backward()
                if corrections:
                    gradients = [p.grad for p in parameters if p.grad is not None]
                    torch._foreach_add_(gradients, corrections)
                optimizer.step()
        return model.state_dict(), len(y)

    def accuracy(self, weights: Weights) -> float:
        model, test = self.network(weights).eval(), self.dataset.test.to(self.device)
        batches = torch.arange(len(test), device=self.device).split(200)
        with torch.no_grad():
            guesses = torch.cat(
                [model(test.batch(b, torch.float32)).argmax(dim=-1) for b in batches]
            )
        return float((guesses.cpu() == test.labels).float().mean())


@lru_cache(maxsize=1)
def load_work(folder: str, channels_last: bool) -> Work:
    """Once a process, so that Flower's actors keep their data between rounds."""
    settings = settings_from(Path(folder, "settings.json").read_text())
    return Work(settings, load_file(Path(folder, "start.safetensors")), channels_last)


def textbook(work: Work, round_ended: Callable[[], None]) -> Weights:
    model = work.network()
    for round in range(1, work.settings.rounds + 1):
        results = [work.train(copy.deepcopy(model), client, round) for client in work.picks(round)]
        total = sum(count for _, count in results)
        model.load_state_dict(
            {name: sum(w[name] * (count / total) for w, count in results) for name in work.start}
        )
        if work.device.type == "cuda":
            torch.cuda.synchronize()
        round_ended()
    return model.state_dict()


def measure(
    framework: Callable[[Work, Callable[[], None]], Weights], work: Work
) -> dict[str, float]:
    """The median seconds of a round after the first, and the final accuracy."""
    ends: list[float] = []
    weights = framework(work, lambda: ends.append(time.perf_counter()))
    return {"seconds": float(np.median(np.diff(ends))), "accuracy": work.accuracy(weights)}
