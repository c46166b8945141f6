"""The compiled loop: all steps of a small dense model, without a return to Python.

It serves chains of dense layers, ReLU and dropout under SGD. A core trains one client at a time,
whose weights stay in its cache.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from fedreplay.learning.client import Client, Setup
from fedreplay.learning.dropout import Masks
from fedreplay.learning.local import Cohort, Participant, Update, batches
from fedreplay.learning.stacked.affine import correction_of
from fedreplay.learning.stacked.dense_chain import DenseChain, links_of, may_train_chains, names_in
from fedreplay.learning.stacked.stack import Stack
from fedreplay.learning.weights import weights_of
from fedreplay.randomness import watched_globals

# Work is counted in products of a weight and a sample's value, in the forward pass.
CALL_WORK = 2**30  # between two chances for Ctrl-C
GROUP_WORK = 2**22  # below which one more thread costs more than it saves
THREADS_WORK = 2**26  # of a step, above which torch on idle cores beats the loop on one
LANES = 32  # with more clients than this for each step of the longest, lockstep is as fast
MASK_VALUES = 2**21  # drawn at a time


class CompiledRule:
    """Which rounds take the compiled loop."""

    def __init__(self, model: nn.Module, stack: Stack, setup: Setup) -> None:
        self._setup, self._weights = setup, sum(p.numel() for p in model.parameters())
        self._applies = _suits(model, stack, setup) and _is_affine(model, setup)

    def groups(self, participants: list[Participant], workers: int) -> list[list[Participant]]:
        """What each call of `train_compiled` gets. None at all where another path is better."""
        batch_size = self._setup.training.batch_size
        step_work = [self._weights * min(batch_size, len(p.rows)) for p in participants]
        has_idle_cores = workers // len(participants) > 2
        if not self._applies or (has_idle_cores and max(step_work) > THREADS_WORK):
            return []
        if len(participants) > LANES * max(participant.steps for participant in participants):
            return []
        groups, work = list[list[Participant]](), GROUP_WORK
        for participant, each in zip(participants, step_work, strict=True):
            if work >= GROUP_WORK:
                groups.append([])
                work = 0
            groups[-1].append(participant)
            work += participant.steps * each
        return groups


def _suits(model: nn.Module, stack: Stack, setup: Setup) -> bool:
    inputs, names = setup.samples.inputs, names_in(links_of(stack.layers, setup))
    return (
        may_train_chains(setup, setup.training)
        and set(names) == set(stack.trained)
        and not setup.training.augmentation
        and inputs.dtype in (torch.uint8, torch.float32)
        and inputs.is_contiguous()
        and {p.dtype for p in model.parameters()} in ({torch.float32}, {torch.float64})
    )


def _is_affine(model: nn.Module, setup: Setup) -> bool:
    """Whether the gradients' hook is, for a made-up client. Each real one is read again."""
    if setup.hooks.gradients_hook is None:
        return True
    someone, hooks = Participant(0, 0, np.arange(1), steps=1), setup.hooks
    cohort = Cohort(1, 0.01, hooks.shared(weights_of(model)), [someone], hooks.first_message)
    try:
        with watched_globals() as drawn:
            correction_of(hooks, Client(setup, cohort, someone))
    except Exception:  # noqa: BLE001 (a symbol fails in whatever way the hook uses it)
        return False
    return not drawn


def train_compiled(
    stack: Stack, setup: Setup, cohort: Cohort, group: Sequence[Participant]
) -> list[tuple[Client, Update]]:
    """The updates have all weights, unpacked."""
    clients = [Client(setup, cohort, participant) for participant in group]
    batch_size = min(setup.training.batch_size, max(client.samples for client in clients))
    chain = DenseChain(
        links_of(stack.layers, setup), setup, clients[0].starting_weights(), 1, batch_size
    )
    return [(c, _train(chain, setup, c, p)) for c, p in zip(clients, group, strict=True)]


def _train(chain: DenseChain, setup: Setup, client: Client, participant: Participant) -> Update:
    training, samples, start = setup.training, setup.samples, client.starting_weights()
    chain.start(0, client, correction_of(setup.hooks, client))
    data = (samples.inputs.numpy().reshape(len(samples), -1), samples.mean, samples.std)
    schedule = batches(participant, client.round, training)
    masks, losses = Masks(training.seed, client.round, participant.client), []
    weights = sum(tensor.numel() for tensor in start.values())
    mask_values = sum(dropout.shape[0] for dropout in chain.dropouts)
    length = 1 + min(CALL_WORK // weights, MASK_VALUES // max(1, mask_values)) // schedule.shape[1]
    for first in range(0, len(schedule), length):
        setup.workers.check()
        own = schedule[first : first + length]
        rows, sizes = own[own >= 0].astype(np.intp), (own >= 0).sum(axis=1)
        steps = np.column_stack([np.zeros_like(sizes), sizes.cumsum() - sizes, sizes])
        targets = samples.labels.numpy()[rows]
        if participant.flips_labels:
            targets = setup.task.flipped(torch.from_numpy(targets), True).numpy()
        factors = [
            masks.kept(d.index, (len(rows), *d.shape), d.p) * chain.dtype.type(1 / (1 - d.p))
            for d in chain.dropouts
        ]
        losses.append(chain.take_steps(data, steps, rows, targets, factors))
    trained = chain.weights(0)
    trained = {name: trained[name] if name in trained else start[name].clone() for name in start}
    return client.update(trained, np.concatenate(losses))
