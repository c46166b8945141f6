"""A model's stacked form, which is given out only where it computes what the model does."""

import copy
import logging
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from functools import cached_property, partial

import torch
from torch import nn

from fedreplay.data.task import Task
from fedreplay.learning.habits import Habits, side_effect
from fedreplay.learning.local import freeze_norms
from fedreplay.learning.stacked.lifting import UnliftableError
from fedreplay.learning.stacked.recording import Recording, record, record_at
from fedreplay.learning.stacked.stack import Stack, stack_of
from fedreplay.models.probing import Mode, first_line
from fedreplay.models.snapshot import Snapshot
from fedreplay.randomness import watched_globals

log = logging.getLogger(__name__)

Check = Callable[[], str | None]  # returns what is wrong, if anything


class Guard:
    """No verdict depends on an earlier round's, so a resumed run takes the same paths."""

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        device: torch.device,
        precision: str,
        mode: Mode,
        habits: Habits,
    ) -> None:
        self._model, self._task, self._device, self._mode = model, task, device, mode
        self._verdicts: dict[str | int, str | None] = {}
        self._has_spoken = False
        self.stack: Stack | None = None

        def read() -> str | None:
            if habits.objection:
                return f"the model {habits.objection}"
            self.stack = stack_of(self._copy(), task, device, precision)
            return None

        self._passes("reading", read)

    def allows(self, path: str, batch_sizes: Iterable[int], compare: Check) -> bool:
        """`compare` holds the path to the model's own results. It is called once."""
        sizes = sorted(set(batch_sizes)) if self.stack and self.stack.asks_size else []
        alike = all(self._passes(size, partial(self._differs_at, size)) for size in sizes)
        return alike and self._passes(path, compare)

    def _passes(self, key: str | int, check: Check) -> bool:
        if key not in self._verdicts:
            try:
                with watched_globals(self._device):
                    self._verdicts[key] = check()
            except CancelledError:
                raise
            except Exception as error:  # noqa: BLE001 (the plain loop raises the model's own)
                self._verdicts[key] = reason_for(error)
        if objection := self._verdicts[key]:
            self.say(objection)
        return not objection

    def say(self, objection: str) -> None:
        if not self._has_spoken:
            work = "training" if self._mode.learns else "evaluation"
            log.warning("%s takes the plain loop: %s", work, objection)
        self._has_spoken = True

    def _copy(self) -> nn.Module:
        model = copy.deepcopy(self._model)
        self._mode.enter(model)
        model.cpu()
        return model

    @cached_property
    def _usual(self) -> tuple[nn.Module, Recording | None]:
        """With frozen batch norm, which takes a batch of any size."""
        probe = self._copy()
        freeze_norms(probe)
        return probe, record(probe, self._task)

    def _differs_at(self, size: int) -> str | None:
        probe, usual = self._usual
        watch = Snapshot(probe, probe.state_dict(keep_vars=True).values())
        with watched_globals() as drawn:
            sized = record_at(probe, self._task, size)
        same = usual and sized and usual.holds_for(sized)
        effect = side_effect(drawn, watch.changes())
        watch.restore()
        if effect:
            return f"the model {effect} at batch size {size}"
        return None if same else "the model's forward pass depends on the batch size"


def reason_for(error: Exception) -> str:
    if isinstance(error, UnliftableError):
        return f"the algorithm {error}"
    return f"a fast path met {type(error).__name__}: {first_line(error)}"
