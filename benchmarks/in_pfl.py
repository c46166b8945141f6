"""A workload in pfl. It is imported late, once it has been told its device."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.textbook import Work, load_work, mean_loss
from fedreplay.learning.weights import Weights


def pfl(source: tuple[str, bool], round_ended: Callable[[], None]) -> Weights:
    """One process with all of torch's threads. It averages parameters, and not buffers."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    class Clock(TrainingProcessCallback):  # type: ignore[misc]
        def after_central_iteration(self, *_: Any, **__: Any) -> Any:
            round_ended()
            return False, Metrics()

    work = load_work(*source)
    s = work.settings
    model: Any = work.network()
    model.loss = lambda x, y, eval=False: mean_loss(model(x), y.long())
    model.metrics = lambda x, y, eval=True: {}

    def shuffled(pick: tuple[int, int]) -> Any:
        """pfl takes each epoch in the order that it is given."""
        client, order = pick[0], next(work.orders(*pick))
        return Dataset(tuple(part[order] for part in work.clients[client]), user_id=client)

    picks = ((client, round) for round in itertools.count(1) for client in work.picks(round))
    users = FederatedDataset(shuffled, lambda: next(picks))
    algorithm, parameters = _algorithm(work)
    asyncio.set_event_loop(asyncio.new_event_loop())  # pfl expects Python to make one
    algorithm.run(
        parameters,
        SimulatedBackend(users, users, postprocessors=[WeightByDatapoints()]),
        PyTorchModel(model, work.optimizer, torch.optim.SGD(model.parameters(), lr=1)),
        NNTrainHyperParams(
            local_num_epochs=s.local_epochs, local_learning_rate=s.lr, local_batch_size=s.batch_size
        ),
        NNEvalHyperParams(local_batch_size=1000),
        callbacks=[Clock()],
    )
    return model.state_dict()  # type: ignore[no-any-return]


def _algorithm(work: Work) -> tuple[Any, Any]:
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.algorithm.scaffold import SCAFFOLD, SCAFFOLDParams
    from pfl.data.user_state import InMemoryUserStateStorage

    common = {
        "central_num_iterations": work.settings.rounds,
        "evaluation_frequency": 10**6,
        "train_cohort_size": work.cohort,
        "val_cohort_size": 0,
    }
    if not work.is_scaffold:
        return FederatedAveraging(), NNAlgorithmParams(**common)
    return SCAFFOLD(), SCAFFOLDParams(
        **common,
        population=len(work.clients),
        use_gradient_as_control_variate=False,
        user_state_storage=InMemoryUserStateStorage(),
    )
