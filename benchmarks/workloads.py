"""The work that every framework is given, as settings of ours."""

from fedreplay.data.dataset import DataSettings
from fedreplay.data.partitions import PartitionSettings
from fedreplay.settings import PretrainingSettings, Settings

MLP, XRAY_CNN, RESNET = (
    {"_target_": f"fedreplay.models.{name}"} for name in ("mlp", "xray_cnn", "resnet18")
)


def _workload(**settings: object) -> Settings:
    """Evaluated once, at the end. The rates are high enough that a wrong step would show."""
    return Settings(**{"lr": 0.05, "eval_every": 10**6, "pictures": False} | settings)  # type: ignore[arg-type]


HEADLINE = {
    "silo": _workload(
        clients=3, partition=PartitionSettings("replicated"), batch_size=128, rounds=3
    ),
    "device": _workload(clients=100, clients_per_round=10, batch_size=10, rounds=15),
    # Frozen batch norm needs statistics to freeze, so a short pre-training comes first.
    "tiny": _workload(
        clients=1000,
        clients_per_round=50,
        batch_size=128,
        rounds=20,
        lr=0.002,
        model=XRAY_CNN,
        freeze_norm=True,
        data=DataSettings(side=32, train_samples=2000, public_share=0.002),
        pretraining=PretrainingSettings(epochs=3),
    ),
}
# Shapes that no threshold in the trainer was set on.
OTHERS = {
    "batch_50": _workload(clients=60, clients_per_round=8, batch_size=50, rounds=15, lr=0.1),
    "skewed": _workload(
        clients=200,
        clients_per_round=20,
        batch_size=20,
        rounds=15,
        partition=PartitionSettings(size_sigma=1),
    ),
    "mlp": _workload(clients=150, clients_per_round=24, batch_size=16, rounds=15, model=MLP),
    "batch_norm": _workload(
        clients=40,
        clients_per_round=4,
        batch_size=25,
        rounds=16,  # until the running statistics have settled
        model=XRAY_CNN,
        data=DataSettings(train_samples=6000),
    ),
    "resnet18": _workload(
        clients=20,
        clients_per_round=4,
        batch_size=32,
        rounds=5,
        lr=0.02,
        model=RESNET,
        data=DataSettings(train_samples=5120),
    ),
}
WORKLOADS = HEADLINE | OTHERS
