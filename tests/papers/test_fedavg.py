import numpy as np
import pytest

from fedreplay.analysis.claims import judge
from fedreplay.analysis.study import Study
from fedreplay.experiments.fedavg import ON_SHARDS
from fedreplay.experiments.fedavg.cells import CELLS, IID, SHARDS
from fedreplay.jobs.configuration import compose_job
from fedreplay.jobs.launching import composing
from tests.analysis.made_up import results_of, run


@pytest.mark.parametrize("experiment", [IID, SHARDS])
def test_each_arm_is_its_cell_and_the_standard_profile_runs_those_that_are_claims(experiment):
    with composing():
        base = compose_job([f"experiment={experiment}"])
    for cell in CELLS:
        typed = dict(each.split("=") for each in base.replay.overrides(cell.arm))
        keys = ("local_epochs", "batch_size", "clients_per_round")
        values = [int(typed.get(key, getattr(base.settings, key))) for key in keys]
        assert values == [cell.epochs, cell.batch, cell.clients]
        assert int(typed["rounds"]) >= 3 * cell.reported(experiment)
        assert base.replay.skips([f"arm={cell.arm}"]) == cell.is_optional(experiment)


def judged(**rounds):
    """By the start of each claim's text, of runs that cross 97% at these rounds."""
    facts = {"experiment": SHARDS, "dataset": "mnist", "profile": "standard"}
    made = [
        run(0.97 * np.arange(1, count + 9) / (count + seed - 2), seed, arm=arm, **facts)
        for arm, count in rounds.items()
        for seed in range(5)
    ]
    results = results_of([(row | {"scaled_down": "false"}, curve) for row, curve in made])
    judgements = judge(ON_SHARDS.claims, Study.best(results, SHARDS))
    return {each.claim.text.removesuffix(": rounds to 97%"): each for each in judgements}


def test_one_arm_is_held_to_both_tables_within_a_factor_of_one_and_a_half():
    claims = judged(e1_b10=500, clients_1=4000)
    assert claims["Table 1, C = 0.1"].measured.mean == pytest.approx(500)
    assert claims["Table 1, C = 0.1"].verdict == "reproduced"  # 664 / 1.5 is 443
    assert claims["Table 4, E = 1, B = 10"].verdict == "not reproduced"  # 831 / 1.5 is 554
    order = claims["more clients need fewer rounds: C = 0 over C = 0.1, %"]
    assert (round(order.measured.mean), order.verdict) == (700, "reproduced")


def test_a_dear_cell_is_no_claim_until_it_has_runs():
    claims = judged(clients_100=380)
    assert claims["Table 1, C = 1"].verdict == "reproduced"
    assert claims["Table 1, C = 0.5"].verdict == "not judged"
    assert claims["Table 1, C = 0"].verdict == "undecided"
