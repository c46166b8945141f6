"""Nishio and Yonetani (2019), "Client Selection for Federated Learning with Heterogeneous
Resources in Mobile Edge"."""

import math
from dataclasses import dataclass

import numpy as np

from fedreplay.fleet.hardware import Array
from fedreplay.ranges import positive, within
from fedreplay.selection.protocol import RoundView
from fedreplay.selection.simple import Unobservant


@dataclass
class FedcsSettings:
    polled_share: float = within(0.3, 0, 1)
    deadline_factor: float = positive(1.0)
    shared_uplink: bool = False


class FedCS(Unobservant):
    """Of a random share, add the client that lengthens the round least, until the deadline.

    The paper's clients take turns on one uplink. The fleet's clock gives each a link of its own,
    so the paper's round length is used only with `shared_uplink`.
    """

    def __init__(self, fedcs: FedcsSettings) -> None:
        self.settings = fedcs

    def select(self, view: RoundView, k: int, rng: np.random.Generator) -> Array:
        count = max(k, math.ceil(self.settings.polled_share * len(view.available)))
        polled = rng.permutation(view.available)[:count]
        one_way = view.sending_seconds[polled] / 2
        training = view.seconds[polled] - 2 * one_way
        picked: list[int] = []
        distribution = uploads_end = 0.0
        while len(picked) < min(k, len(polled)):
            ends = np.maximum(uploads_end, training) + one_way
            shared = np.maximum(distribution, one_way) + ends
            lengths = shared if self.settings.shared_uplink else view.seconds[polled]
            lengths[picked] = np.inf
            best = int(lengths.argmin())
            if lengths[best] >= self.settings.deadline_factor * view.deadline:
                break
            picked.append(best)
            distribution, uploads_end = max(distribution, one_way[best]), ends[best]
        return polled[picked]
