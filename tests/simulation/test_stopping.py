import pytest

from fedreplay.errors import FedreplayError
from tests.samples import federation, history

SLOW = {"rounds": 8, "lr": 0.01, "clients": 4}


@pytest.mark.parametrize(
    ("metric", "keys"),
    [
        ("test_accuracy", {}),
        ("val_accuracy", {"tuning": True}),
        ("client_accuracy", {"algorithm": {"_target_": "fedreplay.algorithms.Alone"}}),
    ],
)
def test_a_run_ends_in_the_round_that_reaches_its_target(metric, keys):
    whole = history(federation(**SLOW, **keys))[metric]
    assert whole[3] > whole.loc[:2].max()
    stopped = history(federation(**SLOW, **keys, stop_at=whole[3]))
    assert stopped[metric].tolist() == whole.loc[:3].tolist()
    assert stopped["fairness"].dropna().index.tolist() == [3]


def test_a_run_that_is_resumed_past_its_target_plays_no_more():
    first, resumed = (federation(**SLOW, stop_at=0.01) for _ in range(2))
    assert len(history(first)) == 1
    resumed.load_state_dict(first.state_dict())
    assert history(resumed).empty


def test_a_target_in_percent_is_refused():
    with pytest.raises(FedreplayError, match="stop_at=97 is no accuracy"):
        federation(stop_at=97)
