"""The compiled loop: all steps of a small dense model, without a return to Python."""

from collections.abc import Sequence

from torch import nn

from fedreplay.learning.client import Client, Setup
from fedreplay.learning.local import Cohort, Participant, Update
from fedreplay.learning.stacked.stack import Stack


class CompiledRule:
    """Which rounds take the compiled loop. So far, none."""

    def __init__(self, model: nn.Module, stack: Stack, setup: Setup) -> None:
        pass

    def groups(self, participants: list[Participant]) -> list[list[Participant]]:
        """What each call of `train_compiled` gets. None at all where another path is better."""
        return []


def train_compiled(
    stack: Stack, setup: Setup, cohort: Cohort, group: Sequence[Participant]
) -> list[tuple[Client, Update]]:
    raise NotImplementedError
