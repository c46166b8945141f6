import pytest
from torch import nn

from fedreplay.errors import FedreplayError
from fedreplay.settings import FleetSettings, PartitionSettings
from fedreplay.simulation import memory, simulate
from tests.samples import federation

MEDIAN = {"_target_": "fedreplay.learning.aggregation.Median"}


@pytest.fixture
def room_for_fifty_models(monkeypatch):
    size = federation().edges[0].fleet.workload.model_bytes
    monkeypatch.setattr(memory, "capacity", lambda device: 50 * size)


def test_a_round_beyond_any_machine_is_refused_with_the_estimate():
    model = nn.Sequential(nn.Flatten(), nn.Linear(256, 40_000), nn.Linear(40_000, 4))
    run = federation(
        parts={"model": model},
        aggregator=MEDIAN,
        clients=100_000,
        partition=PartitionSettings("replicated"),
    )
    with pytest.raises(FedreplayError, match=r"100,000 clients .* 4,176 GB .* clients_per_round"):
        simulate(run)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"local_epochs": 2},
        {"aggregator": MEDIAN, "clients_per_round": 50},
        {"aggregator": MEDIAN, "edges": 4},
        {"aggregator": MEDIAN, "fleet": FleetSettings(availability=0.1)},
        {"aggregator": MEDIAN, "train": False},
    ],
)
def test_a_round_that_fits_is_played(room_for_fifty_models, changes):
    assert simulate(federation(clients=200, rounds=1, **changes))["clients_finished"] > 5


@pytest.mark.parametrize("changes", [{"aggregator": MEDIAN}, {"evaluate_clients": True}])
def test_one_that_needs_each_update_is_refused(room_for_fifty_models, changes):
    with pytest.raises(FedreplayError, match="200 clients in one round need"):
        simulate(federation(clients=200, rounds=1, **changes))
