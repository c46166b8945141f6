import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedreplay.errors import FedreplayError
from fedreplay.learning import aggregation as agg
from fedreplay.learning.local import Update
from fedreplay.settings import FedadamSettings, FedavgmSettings, RobustSettings
from tests.samples import seeded, update

QUARTER = RobustSettings(0.25)


def result(aggregator, *values, start=(0.0,)):
    updates = [update(np.atleast_1d(value).tolist()) for value in values]
    return aggregator.aggregate(update(start).weights, updates)["w"].tolist()


def test_the_mean_weighs_by_samples_also_when_clients_share_their_weights():
    pooled = update([8.0]).weights
    updates = [update([0.0], samples=4), Update(1, pooled, 1), Update(2, pooled, 3)]
    assert agg.weighted_mean(updates)["w"].item() == 4


def test_the_mean_does_not_round_a_tensor_that_all_updates_share():
    frozen = torch.linspace(0.1, 0.9, 50)
    updates = [Update(n, {"w": torch.tensor(float(n)), "frozen": frozen}, n) for n in (1, 2, 4)]
    mean = agg.weighted_mean(updates)
    assert torch.equal(mean["frozen"], frozen)
    assert mean["w"].item() == pytest.approx(3)


def test_krum_takes_the_first_of_the_two_closest():
    assert result(agg.Krum(RobustSettings(0.34)), 0.2, 0.7, 1.0) == [0.7]


def test_multi_krum_averages_all_but_the_faulty():
    assert result(agg.MultiKrum(QUARTER), 1.0, 2.0, 50.0, 6.0) == [3.0]


def test_trimmed_mean_drops_a_quarter_from_each_end():
    assert result(agg.TrimmedMean(QUARTER), 0.5, 1.0, 2.0, 100.0) == [1.5]


@pytest.mark.parametrize(("rule", "expected"), [(agg.TrimmedMean, 2.0), (agg.MultiKrum, 1.5)])
def test_three_updates_are_trimmed_and_two_refused(rule, expected):
    assert result(rule(QUARTER), 1.0, 90.0, 2.0) == [expected]
    assert result(rule(RobustSettings(0)), 1.0, 90.0, 2.0) == [31.0]
    with pytest.raises(FedreplayError, match="cannot trim"):
        result(rule(QUARTER), 1.0, 90.0)


def test_krum_ranks_past_an_infinity_that_all_share():
    points = [(value, -np.inf) for value in (90.0, 1.0, 2.0, 2.5)]
    assert result(agg.Krum(QUARTER), *points) == [2.0, -np.inf]


def test_median_is_by_coordinate_and_halves_an_even_count():
    assert result(agg.Median(), (1, 2, 3), (4, 5, 6), (7, 8, 9)) == [4, 5, 6]
    assert result(agg.Median(), (1, 9), (2, 0), (4, 1), (9, 3)) == [3, 2]


def test_fedavgm_carries_momentum():
    server = agg.FedAvgM(["w"], FedavgmSettings(lr=1, momentum=0.9))
    assert result(server, 1.0) == [1.0]
    assert result(server, 3.0, start=[1.0]) == pytest.approx([1 + 0.9 * 1 + 2])


def test_fedadam_follows_reddis_algorithm():
    server = agg.FedAdam(["w"], FedadamSettings(lr=0.1, beta1=0.9, beta2=0.99, tau=0.1))
    # m = 0.2 and v = 0.99 * 0.01 + 0.01 * 4; then m = 0.18 - 0.1 and v = 0.99 * 0.0499 + 0.01.
    assert result(server, 2.0) == pytest.approx([0.1 * 0.2 / (0.0499**0.5 + 0.1)])
    assert result(server, -1.0) == pytest.approx([0.1 * 0.08 / (0.059401**0.5 + 0.1)])


def test_fedyogi_moves_its_second_moment_by_the_square_either_way():
    server = agg.FedYogi(["w"], FedadamSettings(lr=0.1, beta1=0.9, beta2=0.99, tau=0.1))
    # v = 0.01 + 0.01 * 4; then, as 0.1 squared is below it, v = 0.05 - 0.01 * 0.01.
    assert result(server, 2.0) == pytest.approx([0.1 * 0.2 / (0.05**0.5 + 0.1)])
    assert result(server, 0.1) == pytest.approx([0.1 * 0.19 / (0.0499**0.5 + 0.1)])


def test_fedadagrad_adds_up_the_squares():
    server = agg.FedAdagrad(["w"], agg.FedadagradSettings(lr=0.1, beta1=0.9, tau=0.1))
    assert result(server, 2.0) == pytest.approx([0.1 * 0.2 / (4.01**0.5 + 0.1)])
    assert result(server, -1.0) == pytest.approx([0.1 * 0.08 / (5.01**0.5 + 0.1)])


@pytest.mark.parametrize(
    "aggregator",
    [
        agg.FedAvg(),
        agg.Median(),
        agg.FedAdam(["w"], FedadamSettings(lr=5)),
        agg.FedAvgM(["w"], FedavgmSettings(lr=5)),
    ],
)
def test_batch_norms_buffers_are_averaged_and_its_counter_stays_whole(aggregator):
    def state(variance, count):
        return {
            "w": torch.ones(1),
            "variance": torch.tensor([variance]),
            "count": torch.tensor(count),
        }

    new = aggregator.aggregate(
        state(1.0, 0), [Update(0, state(0.1, 2), 1), Update(1, state(0.3, 6), 1)]
    )
    assert new["variance"].item() == pytest.approx(0.2)
    assert (new["count"].item(), new["count"].dtype) == (4, torch.int64)


@seeded(40)
@given(
    st.lists(
        st.tuples(st.floats(-9, 9), st.floats(-9, 9), st.integers(1, 50)), min_size=1, max_size=9
    )
)
def test_rules_agree_with_numpy_and_stay_within_the_updates(rows):
    points, samples = np.array(rows)[:, :2], [row[2] for row in rows]
    updates = [update(point, count) for point, count in zip(points.tolist(), samples, strict=True)]
    assert agg.weighted_mean(updates)["w"].tolist() == pytest.approx(
        np.average(points, 0, samples), abs=1e-9
    )
    assert agg.Median().aggregate({}, updates)["w"].tolist() == pytest.approx(np.median(points, 0))
    for rule in (agg.TrimmedMean, agg.Krum, agg.MultiKrum) if len(rows) > 2 else (agg.Krum,):
        found = rule(QUARTER).aggregate({}, updates)["w"].numpy()
        assert ((points.min(0) - 1e-9 <= found) & (found <= points.max(0) + 1e-9)).all()
    assert [u.weights["w"].tolist() for u in updates] == points.tolist()


def awkward(count, dtype):
    """Updates with equal twins, a huge one, and some NaN and infinities in the others."""
    rng = np.random.default_rng(count)
    points = torch.from_numpy(rng.normal(size=(count, 3, 700))).to(dtype)
    points[-1] = points[count // 2]
    for row, value in zip(range(count // 2), (np.nan, np.inf, -np.inf, 1e30), strict=False):
        points[row, 0, rng.integers(700, size=300)] = value
    return points, [Update(id, {"w": point}, 1) for id, point in enumerate(points)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("count", [1, 2, 5, 16, 23, 50])
def test_blocks_give_what_torchs_sort_and_distances_give(count, dtype, monkeypatch):
    monkeypatch.setitem(agg.BLOCK_VALUES, "cpu", 1100 * count)
    points, updates = awkward(count, dtype)
    for trimmed in {0, count // 4, (count - 1) // 2}:
        expected = points.sort(dim=0).values[trimmed : count - trimmed].mean(0)
        found = agg.trimmed_mean(updates, trimmed)["w"]
        torch.testing.assert_close(found, expected, equal_nan=True)
    flat = points.flatten(1).to(torch.promote_types(dtype, torch.float32))
    squares = (flat[:, None] - flat).square().sum(2).double().sort(dim=1).values
    scores = squares[:, 1 : 1 + max(1, count - count // 4 - 2)].sum(1)
    ranking = [update.client for update in agg.krum_ranking(updates, count // 4)]
    assert ranking == scores.argsort(stable=True).tolist()
