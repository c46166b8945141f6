"""A tile: the clients that one worker trains together, and their batches side by side.

Each stacked copy of the model is a lane. In lockstep a lane holds one client. In a pooled round
one lane holds them all: the weighted mean of one plain step each is one step on their union.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fedreplay.learning.client import Setup
from fedreplay.learning.dropout import Masks
from fedreplay.learning.local import Participant, batches
from fedreplay.learning.stacked.layers import Dropout, InnerDropout

MASK_VALUES = 1 << 21  # drawn at a time
POOLED_ALIGNMENT = 32  # few batch sizes make few CUDA graphs


class Tile:
    """Arrays are [step, lane, sample]. Give the longest first: the last lanes end first."""

    def __init__(
        self,
        participants: Sequence[Participant],
        round: int,
        setup: Setup,
        pooled: bool,
        pools: Sequence[int] | None = None,  # each one's lane, if several edges are pooled
    ) -> None:
        self._setup, training, device = setup, setup.training, setup.workers.device
        self.pooled = pooled
        align = POOLED_ALIGNMENT if pooled and device.type == "cuda" else 1
        schedules = [batches(participant, round, training) for participant in participants]
        widths = [schedule.shape[1] for schedule in schedules]
        lanes = pools or ([0] * len(participants) if pooled else range(len(participants)))
        self.lanes, self.seats = max(lanes) + 1, []
        ends = [0] * self.lanes
        for lane, own in zip(lanes, widths, strict=True):
            self.seats.append((lane, slice(ends[lane], ends[lane] + own)))
            ends[lane] += own
        width = max(ends)
        rows = np.full((len(schedules[0]), self.lanes, width + -width % align), -1)
        self._flips = np.zeros(rows.shape[1:], np.bool_)
        self._draws = np.zeros((*rows.shape, 3 if training.augmentation else 0), np.intp)
        for participant, schedule, seat in zip(participants, schedules, self.seats, strict=True):
            rows[: len(schedule), *seat] = schedule
            self._flips[seat] = participant.flips_labels
            if training.augmentation:
                keys = (training.seed, round, participant.client)
                self._draws[: len(schedule), *seat] = training.augmentation.draw(schedule, *keys)
        self.real = rows >= 0
        self.rows = np.where(self.real, rows, rows[0, :, :1])  # padding repeats the lane's own data
        self.counts = self.real.sum(axis=2)
        self._masks = [
            Masks(training.seed, round, participant.client) for participant in participants
        ]

    def steps(self, dropouts: Sequence[Dropout], like: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Each step's rows, labels, draws for augmentation, shares of a lane's loss, and masks."""
        stored = torch.from_numpy(self._setup.samples.labels.numpy()[self.rows])
        labels = self._setup.task.flipped(stored, torch.from_numpy(self._flips))
        labels = labels.to(like.dtype) if labels.is_floating_point() else labels
        columns = (torch.from_numpy(self.rows), labels, torch.from_numpy(self._draws))
        shares = self.real / np.maximum(self.counts, 1)[..., None]
        per_step = self.rows[0].size * sum(int(np.prod(layer.shape)) for layer in dropouts)
        length = max(1, MASK_VALUES // max(1, per_step))
        for start in range(0, len(self.rows), length):
            span = slice(start, start + length)
            indices = [column[span].to(like.device) for column in columns]
            masks = [self._mask(layer, span).to(like).mul_(1 / (1 - layer.p)) for layer in dropouts]
            yield from zip(*indices, torch.from_numpy(shares[span]).to(like), *masks, strict=True)

    def _mask(self, layer: Dropout, span: slice) -> Tensor:
        kept = np.zeros((*self.real[span].shape, *layer.shape), np.uint8)
        for masks, seat in zip(self._masks, self.seats, strict=True):
            real = self.real[span, *seat]
            drawn = masks.kept(layer.index, (int(real.sum()), *layer.shape), layer.p)
            if isinstance(layer, InnerDropout):  # the plain loop draws in its tensor's order
                before, after = layer.shape
                steps = np.split(drawn, real.sum(axis=1).cumsum()[:-1])
                parts = [own.reshape(before, len(own), after).swapaxes(0, 1) for own in steps]
                drawn = np.concatenate(parts)
            kept[:, *seat][real] = drawn
        return torch.from_numpy(kept)
