"""The plain loop: one client, one `nn.Module`. It defines what every fast path must compute."""

import copy
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedreplay.data.dataset import Samples
from fedreplay.learning.dropout import KeyedDropout, Masks
from fedreplay.learning.local import (
    LocalTraining,
    Task,
    Update,
    arithmetic,
    batches,
    make_update,
    sgd_step,
    training_mode,
)
from fedreplay.learning.norms import lone_sample
from fedreplay.learning.weights import Weights, weights_of
from fedreplay.learning.workers import Workers
from fedreplay.models.probing import measure
from fedreplay.randomness import generator, seeded_globals

REUSE = (
    20  # FLOPs a weight and sample, below which channels-last spends its gain reordering weights
)


class Replica:
    """A worker's own copy of the model, in the fastest memory layout that it accepts."""

    def __init__(self, model: nn.Module, image_shape: torch.Size, device: torch.device) -> None:
        self.model = copy.deepcopy(model).to(device)
        self.parameters: list[Tensor] = [p for p in self.model.parameters() if p.requires_grad]
        self.dtype = self.parameters[0].dtype
        reuse = measure(model, tuple(image_shape)).flops / sum(
            map(Tensor.numel, model.parameters())
        )
        self.channels_last = device.type == "cpu" and len(image_shape) == 3 and reuse > REUSE
        probe = torch.zeros(2, *image_shape, dtype=self.dtype, device=device)
        try:
            self._probe(probe)
        except RuntimeError:  # `view` refuses channels-last tensors
            self.channels_last = False
            self._probe(probe)

    def _probe(self, x: Tensor) -> None:
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        self.model.to(memory_format=layout)
        state = torch.cuda.get_rng_state if x.is_cuda else torch.get_rng_state
        with seeded_globals(generator(0, "probe"), x.device), torch.no_grad():
            before = state()
            with KeyedDropout(Masks(0, 0, 0)) as dropout:
                self.model.train()(self.arrange(x))
            self.has_dropout = dropout.layers > 0
            self.uses_global_generator = not torch.equal(before, state())

    def arrange(self, x: Tensor) -> Tensor:
        # Unlike `contiguous`, `to` sets the strides that torch looks at even for one channel.
        return x.to(memory_format=torch.channels_last) if self.channels_last else x


def train_plain(
    replica: Replica,
    task: Task,
    round: int,
    weights: Weights,
    samples: Samples,
    training: LocalTraining,
    workers: Workers,
) -> Update:
    model, parameters, device = replica.model, replica.parameters, workers.device
    model.load_state_dict(weights)
    velocities = [torch.zeros_like(p) for p in parameters if training.momentum]
    anchors = [p.detach().clone() for p in parameters if training.proximal]
    masks, losses = Masks(training.seed, round, task.client), []
    training_mode(model, training.freeze_norm)
    schedule = batches(task, round, training)
    rows = torch.from_numpy(schedule[schedule >= 0])
    labels = (samples.labels[rows] + task.label_shift) % training.classes
    sizes = (schedule >= 0).sum(axis=1).tolist()
    with (
        seeded_globals(generator(training.seed, "model noise", round, task.client), device)
        if replica.uses_global_generator
        else nullcontext()
    ):
        for batch, targets in zip(
            *(t.to(device).split(sizes) for t in (rows, labels)), strict=True
        ):
            workers.check()
            x = replica.arrange(samples.inputs(batch, replica.dtype))
            dropout = KeyedDropout(masks) if replica.has_dropout else nullcontext()
            norms = lone_sample(model) if len(batch) == 1 else nullcontext()
            with arithmetic(training.precision, device), dropout, norms:
                scores = model(x)
            loss = F.cross_entropy(scores.to(replica.dtype), targets, reduction="none")
            gradients = torch.autograd.grad(loss.mean(), parameters, materialize_grads=True)
            sgd_step(parameters, gradients, velocities, anchors, training)
            losses.append(loss.detach())
    return make_update(task, weights_of(model), torch.cat(losses).cpu().numpy())
