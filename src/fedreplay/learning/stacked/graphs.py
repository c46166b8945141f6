"""CUDA graphs: a step's hundred small kernels, launched as one.

A graph repeats the kernels that it saw, with the same addresses and the same Python numbers. So
none is used before a replay has done what the step itself does, on a later batch.
"""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fedreplay.models.probing import distance, first_line
from fedreplay.randomness import watched_globals

log = logging.getLogger(__name__)

DEVICES = ("cuda",)
EAGER_CALLS = 3  # the first warms the libraries up, the second is captured, the third is checked
CLOSE = 2e-3  # of how far a tensor moved; some kernels add in no fixed order


@dataclass(frozen=True)
class _Graph:
    replay: Callable[[], None]
    inputs: list[Tensor]
    result: Tensor

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        torch._foreach_copy_(self.inputs, list(inputs))
        self.replay()
        return self.result


class Graphs:
    """After any error or difference, all steps run as they are written."""

    def __init__(self) -> None:
        self._has_failed = False
        self.forget()

    def forget(self) -> None:
        """For when a tensor that steps use has moved, or a number has changed."""
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}
        self._recorder = _Recorder()

    def call(
        self,
        step: Callable[..., Tensor],
        variant: Hashable,
        inputs: Sequence[Tensor],
        state: Sequence[Tensor],
    ) -> Tensor:
        """`step(*inputs)`, which changes only `state`. The result is valid until the next call."""
        key = (variant, inputs[0].shape)
        self._calls[key] += 1
        if self._has_failed or self._calls[key] == 1:
            return step(*inputs)
        if self._calls[key] > EAGER_CALLS:
            return self._graphs[key](inputs)
        before = _copies(state)
        replayed = self._try(key, step, inputs, state)
        with torch.no_grad():
            torch._foreach_copy_(list(state), before)
        result = step(*inputs)
        if replayed and not all(map(_agrees, [0 * result, *before], [result, *state], replayed)):
            self._fail("a replay differs from the step itself")
        return result

    def _try(
        self,
        key: Hashable,
        step: Callable[..., Tensor],
        inputs: Sequence[Tensor],
        state: Sequence[Tensor],
    ) -> list[Tensor]:
        """Capture the step, or if that is done, give the result and the state after a replay."""
        try:
            if key in self._graphs:
                return _copies([self._graphs[key](inputs), *state])
            # A capture that fails half way can leave CUDA unusable, so a trial comes first.
            with watched_globals(inputs[0].device) as drawn, self._recorder.never_waiting():
                step(*_copies(inputs))
            if drawn:
                self._fail(f"the step draws from the global generator of {drawn[0]}")
                return []
            fixed = _copies(inputs)
            replay, result = self._recorder.capture(partial(step, *fixed))
            self._graphs[key] = _Graph(replay, fixed, result)
        except Exception as error:  # noqa: BLE001 (the step itself raises its own again)
            self._fail(f"{type(error).__name__}: {first_line(error)}")
        return []

    def _fail(self, reason: str) -> None:
        log.warning("steps run without CUDA graphs: %s", reason)
        self._has_failed = True
        self.forget()


class _Recorder:
    """All that needs CUDA. Its graphs share their memory."""

    def __init__(self) -> None:
        self._pool: Any = None

    def capture(self, work: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        graph, self._pool = torch.cuda.CUDAGraph(), self._pool or torch.cuda.graph_pool_handle()
        # The outer one gives the stream back even if the capture cannot end.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, self._pool):
            result = work()
        return graph.replay, result

    @contextmanager
    def never_waiting(self) -> Iterator[None]:
        """Within this, it is an error to wait for the card, as a branch on a tensor does."""
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # that this is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)


def has_graphs(device: torch.device) -> bool:
    return device.type in DEVICES


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in tensors]


def _agrees(before: Tensor, stepped: Tensor, replayed: Tensor) -> bool:
    stepped = stepped.detach()
    return torch.equal(stepped, replayed) or (
        distance(stepped, replayed) <= CLOSE * distance(stepped, before)
    )
