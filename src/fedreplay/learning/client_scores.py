"""What a client can say of a model: its loss on its training data, and its held-out scores."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedreplay.data.dataset import Rows, Samples
from fedreplay.learning.client import Client, Setup
from fedreplay.learning.evaluation import Evaluator
from fedreplay.learning.local import Cohort
from fedreplay.learning.weights import sha256

Sums = tuple[int, float, float]  # samples, and the sums of their measures and losses


@dataclass(frozen=True)
class ClientScore:
    """All that leaves a client that scores itself."""

    sums: dict[str, Sums]  # by split
    personal_sha256: str


def score_client(
    client: Client, evaluator: Evaluator, held_out: Mapping[str, tuple[Samples, Rows]]
) -> ClientScore:
    return ClientScore(client_sums(client, evaluator, held_out), sha256(client.personal))


def client_sums(
    client: Client, evaluator: Evaluator, held_out: Mapping[str, tuple[Samples, Rows]]
) -> dict[str, Sums]:
    weights, sums = client.own_weights(), dict.fromkeys(held_out, (0, 0.0, 0.0))
    for split, (samples, rows) in held_out.items():
        if len(rows):
            score = evaluator.score(weights, samples, rows)
            sums[split] = (len(rows), float(score.measures.sum()), float(score.losses.sum()))
    return sums


def polled_losses(setup: Setup, cohort: Cohort, evaluator: Evaluator) -> NDArray[np.float64]:
    """Each participant's mean loss on its training data, at the weights that it starts from."""
    samples, participants = setup.samples, list(cohort.participants)
    if not setup.hooks.first_personal:
        return evaluator.client_losses(cohort.weights, samples, participants)
    starts = ((Client(setup, cohort, each).starting_weights(), each) for each in participants)
    return np.array([evaluator.client_losses(start, samples, [each])[0] for start, each in starts])
