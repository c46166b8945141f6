"""From clients' updates to the next model: averages, server optimizers and robust rules."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from fedreplay.errors import FedreplayError
from fedreplay.learning.local import Update
from fedreplay.learning.weights import Weights
from fedreplay.learning.workers import Workers
from fedreplay.ranges import fraction, positive, within

# Of all updates together, that a robust rule takes at a time: in cache on the CPU.
BLOCK_VALUES = {"cpu": 800_000, "cuda": 50_000_000}
BLOCKS_A_WORKER = 32  # whose results are held at once; Krum's have the updates' count squared
# Not an attribute, since those are an aggregator's state.
RUNS_WORKERS: ContextVar[Workers | None] = ContextVar("workers", default=None)


@dataclass
class FedavgmSettings:
    lr: float = positive(1.0)
    momentum: float = fraction(0.9)


@dataclass
class FedadamSettings:
    lr: float = positive(0.01)
    beta1: float = fraction(0.9)
    beta2: float = fraction(0.99)
    tau: float = positive(0.001)


@dataclass
class FedadagradSettings:
    lr: float = positive(0.01)
    beta1: float = fraction(0.9)
    tau: float = positive(0.001)


@dataclass
class RobustSettings:
    share: float = within(0.25, 0, 0.49)


class Aggregator(Protocol):
    """May also have `state_dict` and `load_state_dict`, `fewest_updates`, and `only_mean = True`
    if it uses nothing of the updates but their weighted mean, which allows pooled rounds."""

    def aggregate(self, weights: Weights, updates: Sequence[Update]) -> Weights:
        """Return new weights, given the round's first ones and the updates, ordered by client."""


class RunningMean:
    """The average by sample count of updates that come a few at a time, and need not be kept."""

    def __init__(self, samples: int) -> None:
        self._total = samples  # of all that will come
        self._types: dict[str, torch.dtype] = {}
        self._floats: Weights = {}
        self._wholes: Weights = {}

    def add(self, updates: Sequence[Update]) -> None:
        for weights, samples in _distinct(updates):
            self.add_one(weights, samples)

    def add_one(self, weights: Weights, samples: int) -> None:
        if not self._types:
            self._start(weights, samples)
            return
        if self._floats:
            sums, addends = list(self._floats.values()), [weights[n] for n in self._floats]
            torch._foreach_add_(sums, addends, alpha=samples / self._total)
        for name, whole in self._wholes.items():
            whole.add_(weights[name].long(), alpha=samples)

    def result(self) -> Weights:
        """Integer buffers are rounded."""
        total = self._total
        means = self._floats | {n: (2 * w + total) // (2 * total) for n, w in self._wholes.items()}
        return {name: means[name].to(dtype) for name, dtype in self._types.items()}

    def _start(self, weights: Weights, samples: int) -> None:
        self._types = {name: tensor.dtype for name, tensor in weights.items()}
        if floats := [
            name for name, t in weights.items() if t.is_floating_point() or t.is_complex()
        ]:
            shares = torch._foreach_mul([weights[name] for name in floats], samples / self._total)
            self._floats = dict(zip(floats, shares, strict=True))
        self._wholes = {n: t.long() * samples for n, t in weights.items() if n not in self._floats}


def weighted_mean(updates: Sequence[Update]) -> Weights:
    """McMahan et al.'s average by sample count. Integer buffers are rounded."""
    (first, _), *others = distinct = _distinct(updates)
    if not others:
        return first
    differing = [name for name in first if any(own[name] is not first[name] for own, _ in others)]
    mean = RunningMean(sum(update.samples for update in updates))
    for weights, samples in distinct:
        mean.add_one({name: weights[name] for name in differing}, samples)
    return first | mean.result()


def _distinct(updates: Sequence[Update]) -> list[tuple[Weights, int]]:
    """Each set of weights once, with the samples of all updates that share it."""
    found: dict[int, tuple[Weights, int]] = {}
    for update in updates:
        _, samples = found.get(id(update.weights), (None, 0))
        found[id(update.weights)] = (update.weights, samples + update.samples)
    return list(found.values())


def trimmed_mean(updates: Sequence[Update], trimmed: int) -> Weights:
    """Yin et al.: each coordinate's unweighted mean, without its `trimmed` highest and lowest."""

    def middle(values: Tensor) -> Tensor:
        if values.is_complex():
            real = torch.view_as_real(values)
            return torch.view_as_complex(middle(real.flatten(1)).view(real.shape[1:]))
        wide = _widened(values)
        mean = (_sorted(wide)[trimmed:-trimmed] if trimmed else wide).mean(0)
        return (mean if values.is_floating_point() else mean.round()).to(values.dtype)

    return {
        name: torch.cat(list(_by_blocks(middle, updates, name))).view(tensor.shape)
        for name, tensor in updates[0].weights.items()
    }


def krum_ranking(updates: Sequence[Update], faulty: int) -> list[Update]:
    """Blanchard et al.: by summed squared distance to the n - f - 2 nearest others."""

    def squares_of(points: Tensor) -> Tensor:
        squares = _squared_distances(_widened(points))
        if squares.isnan().any():  # from infinities that all share, such as a mask's
            squares = _squared_distances(_widened(points[:, (points != points[0]).any(dim=0)]))
        return squares

    squares = torch.zeros(len(updates), len(updates), dtype=torch.float64)
    for name, tensor in updates[0].weights.items():
        if tensor.is_floating_point():
            squares = sum(_by_blocks(squares_of, updates, name), squares)
    nearest = squares.sort(dim=1).values[:, 1 : 1 + max(1, len(updates) - faulty - 2)]
    return [updates[index] for index in nearest.sum(dim=1).argsort(stable=True).tolist()]


def _by_blocks(
    work: Callable[[Tensor], Tensor], updates: Sequence[Update], name: str
) -> Iterator[Tensor]:
    """`work` on copies of [update, coordinate], so that the updates are never stacked whole."""
    tensors = [update.weights[name].detach().flatten() for update in updates]
    width = max(1, BLOCK_VALUES[tensors[0].device.type] // len(tensors))
    blocks = list(zip(*(tensor.split(width) for tensor in tensors), strict=True))
    workers = RUNS_WORKERS.get()
    if workers is None or len(blocks) == 1:
        yield from (work(torch.stack(block)) for block in blocks)
        return
    wave = BLOCKS_A_WORKER * workers.count
    for start in range(0, len(blocks), wave):
        some = blocks[start : start + wave]
        yield from workers.map(lambda block: work(torch.stack(block)), some, workers.count)


def _widened(values: Tensor) -> Tensor:
    floor = torch.float32 if values.is_floating_point() else torch.float64
    return values.to(torch.promote_types(values.dtype, floor)).contiguous()


def _sorted(values: Tensor) -> Tensor:
    if not values.is_cpu:
        return values.sort(dim=0).values
    from fedreplay.learning.robust_kernels import sort_columns  # Numba is slow to import

    sort_columns(values.numpy())
    return values


def _squared_distances(points: Tensor) -> Tensor:
    if not points.is_cpu:
        distances = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
        return distances.cpu().double().square()
    from fedreplay.learning.robust_kernels import squared_distances

    return torch.from_numpy(squared_distances(points.numpy()))


class FedAvg:
    only_mean = True

    def aggregate(self, weights: Weights, updates: Sequence[Update]) -> Weights:
        return weighted_mean(updates)


class Median:
    def aggregate(self, weights: Weights, updates: Sequence[Update]) -> Weights:
        return trimmed_mean(updates, (len(updates) - 1) // 2)


class _Robust:
    def __init__(self, robust: RobustSettings) -> None:
        self.share = robust.share

    def faulty(self, updates: Sequence[Update]) -> int:
        return int(round(self.share * len(updates), 9))


class _Trimming(_Robust):
    """Drops at least one update, unless the share is 0. To tell which, it needs three."""

    @property
    def fewest_updates(self) -> int:
        return 3 if self.share else 1

    def faulty(self, updates: Sequence[Update]) -> int:
        if len(updates) < self.fewest_updates:
            raise FedreplayError(f"{type(self).__name__} cannot trim fewer than three updates")
        return max(1, super().faulty(updates)) if self.share else 0


class TrimmedMean(_Trimming):
    def aggregate(self, weights: Weights, updates: Sequence[Update]) -> Weights:
        return trimmed_mean(updates, self.faulty(updates))


class Krum(_Robust):
    def aggregate(self, weights: Weights, updates: Sequence[Update]) -> Weights:
        return krum_ranking(updates, self.faulty(updates))[0].weights


class MultiKrum(_Trimming):
    def aggregate(self, weights: Weights, updates: Sequence[Update]) -> Weights:
        faulty = self.faulty(updates)
        return trimmed_mean(krum_ranking(updates, faulty)[: len(updates) - faulty], 0)


class _ServerOptimizer:
    """Steps the parameters along the clients' mean change. Buffers are averaged, not stepped."""

    def __init__(self, parameter_names: Collection[str]) -> None:
        self.parameter_names = parameter_names
        self.moments: Weights = {}

    def aggregate(self, weights: Weights, updates: Sequence[Update]) -> Weights:
        mean = weighted_mean(updates)
        changes = {name: mean[name] - weights[name] for name in self.parameter_names}
        return mean | {name: weights[name] + self.step(name, changes[name]) for name in changes}

    def step(self, name: str, change: Tensor) -> Tensor:
        raise NotImplementedError

    def decay(self, key: str, rate: float, addend: Tensor) -> Tensor:
        """moment <- rate * moment + addend"""
        before = self.moments[key].to(addend.device) if key in self.moments else 0.0
        self.moments[key] = rate * before + addend
        return self.moments[key]


class FedAvgM(_ServerOptimizer):
    """Hsu et al. (2019): server momentum."""

    only_mean = True

    def __init__(self, parameter_names: Collection[str], fedavgm: FedavgmSettings) -> None:
        super().__init__(parameter_names)
        self.settings = fedavgm

    def step(self, name: str, change: Tensor) -> Tensor:
        return self.settings.lr * self.decay(name, self.settings.momentum, change)


class _Adaptive(_ServerOptimizer):
    """Reddi et al. (2021): no bias correction, and a second moment from tau squared."""

    def __init__(
        self, parameter_names: Collection[str], settings: FedadagradSettings | FedadamSettings
    ) -> None:
        super().__init__(parameter_names)
        self.settings = settings

    def step(self, name: str, change: Tensor) -> Tensor:
        s, key = self.settings, f"second/{name}"
        first = self.decay(f"first/{name}", s.beta1, (1 - s.beta1) * change)
        before = self.moments[key].to(change.device) if key in self.moments else s.tau**2
        self.moments[key] = self.second_moment(before, change.square())
        return s.lr * first / (self.moments[key].sqrt() + s.tau)

    def second_moment(self, before: Tensor | float, square: Tensor) -> Tensor:
        raise NotImplementedError


class FedAdam(_Adaptive):
    only_mean = True
    settings: FedadamSettings

    def __init__(self, parameter_names: Collection[str], fedadam: FedadamSettings) -> None:
        super().__init__(parameter_names, fedadam)

    def second_moment(self, before: Tensor | float, square: Tensor) -> Tensor:
        return self.settings.beta2 * before + (1 - self.settings.beta2) * square


class FedYogi(_Adaptive):
    only_mean = True
    settings: FedadamSettings

    def __init__(self, parameter_names: Collection[str], fedyogi: FedadamSettings) -> None:
        super().__init__(parameter_names, fedyogi)

    def second_moment(self, before: Tensor | float, square: Tensor) -> Tensor:
        return before - (1 - self.settings.beta2) * square * torch.sign(before - square)


class FedAdagrad(_Adaptive):
    only_mean = True

    def __init__(self, parameter_names: Collection[str], fedadagrad: FedadagradSettings) -> None:
        super().__init__(parameter_names, fedadagrad)

    def second_moment(self, before: Tensor | float, square: Tensor) -> Tensor:
        return before + square
