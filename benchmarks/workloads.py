"""The work that every framework is given, as settings of ours."""

from typing import Any

from fedreplay.data.dataset import DataSettings
from fedreplay.data.partitions import PartitionSettings
from fedreplay.settings import PretrainingSettings, Settings


def _built_in(name: str) -> dict[str, str]:
    return {"_target_": f"fedreplay.models.{name}"}


def _own(name: str) -> dict[str, str]:
    return {"_target_": f"benchmarks.models.{name}"}


def _workload(**settings: Any) -> Settings:
    """Evaluated once, at the end. The rates are high enough that a wrong step would show."""
    usual: dict[str, Any] = {"clients_per_round": 10, "batch_size": 10, "lr": 0.05, "rounds": 12}
    return Settings(eval_every=10**6, pictures=False, **usual | settings)


WORKLOADS = {
    "silo": _workload(
        clients=3,
        clients_per_round=3,
        partition=PartitionSettings("replicated"),
        batch_size=128,
        rounds=3,
    ),
    "device": _workload(clients=100),
    # Frozen batch norm needs statistics to freeze, so a short pre-training comes first.
    "tiny": _workload(
        clients=1000,
        clients_per_round=50,
        batch_size=128,
        lr=0.002,
        model=_built_in("xray_cnn"),
        freeze_norm=True,
        data=DataSettings(side=32, train_samples=2000, public_share=0.002),
        pretraining=PretrainingSettings(epochs=3),
    ),
    "lenet": _workload(clients=100, model=_built_in("lenet")),
    "mlp": _workload(clients=100, model=_built_in("mlp")),
    "fedavg_cnn": _workload(clients=200, model=_built_in("fedavg_cnn"), rounds=6),
    "transformer": _workload(clients=300, model=_own("PatchTransformer")),
    "lstm": _workload(clients=300, model=_own("RowLstm"), lr=0.2),
    "resnet8": _workload(clients=500, batch_size=20, model=_built_in("resnet8_gn"), lr=0.1),
    "shakespeare": _workload(
        data=DataSettings(name="shakespeare"),
        partition=PartitionSettings("natural"),
        model=_built_in("char_lstm"),
        batch_size=4,
        lr=2.0,
    ),
    "scaffold": _workload(clients=100, algorithm={"_target_": "fedreplay.algorithms.Scaffold"}),
    "adam": _workload(clients=100, optimizer="adam", lr=0.001),
    "unequal": _workload(
        clients=100,
        data=DataSettings(train_samples=9000),
        partition=PartitionSettings(size_sigma=2),
        model=_built_in("logistic"),
        local_epochs=20,
        lr=0.01,
    ),
    "resnet18": _workload(
        clients=20,
        clients_per_round=4,
        batch_size=32,
        rounds=5,
        lr=0.02,
        model=_built_in("resnet18"),
        data=DataSettings(train_samples=5120),
    ),
    "reddi_cnn": _workload(clients=300, batch_size=20, model=_own("reddi_cnn"), rounds=8),
    "separable": _workload(clients=300, model=_own("separable_cnn"), lr=0.01),
    "mixer": _workload(clients=300, model=_own("Mixer")),
}
UNTUNED, UNTUNED_RATIO = {"reddi_cnn", "separable", "mixer"}, 1.5  # over the faster peer, at least
WITHOUT_PFL = {"resnet18"}  # it does not average batch norm's statistics
VARIANTS = {"silo": ["runtime=agents"], "tiny": ["precision=bfloat16"]}
# How many times as fast as the first release a workload must be. On two AVX2 cores that release
# had the divisor as its ratio over the faster peer, and the dividend is the least that we accept.
FLOORS = dict.fromkeys(("silo", "device", "lenet", "lstm"), 1.0) | {
    "tiny": 4.5 / 3.7,
    "mlp": 5 / 3.8,
    "fedavg_cnn": 2.3 / 1.8,
    "transformer": 2.2 / 1.5,
    "resnet8": 1.8 / 1.6,
}
