"""The leaderboard of algorithms."""

import pandas as pd
import pytest

from fedreplay.commands import leaderboard
from fedreplay.jobs.configuration import options
from tests.processes import main, runs

SMALL = ["--data", "mnist5k", "--seeds", "1", "model=logistic", "rounds=1", "clients=5"]
SMALL += ["data.train_samples=200", "hydra.launcher.n_jobs=1"]


def test_it_widens_a_grid_adds_ones_own_and_repeats_no_baseline(here, monkeypatch):
    monkeypatch.setattr(leaderboard, "config_options", lambda _: ["fedavg"])
    monkeypatch.setattr(leaderboard, "SKEWS", leaderboard.SKEWS[:1])
    monkeypatch.setattr(leaderboard, "FIRST_RATE", "lr=0.03")
    (here / "timid.py").write_text(
        "from fedreplay.algorithms import Algorithm\n"
        "class Mine(Algorithm):\n"
        "    def gradients(self, client, parameters, gradients):\n"
        "        return {name: each / 3 for name, each in gradients.items()}\n"
    )
    main(monkeypatch, "leaderboard", "--board", "algorithms", *SMALL)
    baselines = {run.info.run_id for run in runs()}
    main(monkeypatch, "leaderboard", "--algorithm", "timid.Mine", *SMALL)
    made = pd.DataFrame({"id": run.info.run_id, **run.data.params} for run in runs())
    assert set(made.query("algorithm == 'fedavg'")["id"]) == baselines
    rates = made.astype({"lr": float}).groupby(["algorithm", "tuning"])["lr"].agg(list)
    for name in ("fedavg", "timid.Mine"):
        (best,), tried = rates[name, "false"], rates[name, "true"]
        assert min(tried) < best < max(tried)
    assert max(rates["timid.Mine", "true"]) > 0.1  # beyond the first three
    (table,) = map(pd.read_csv, here.glob("results/algorithm_leaderboard/tables/*.csv"))
    assert table[["accuracy, %", "client accuracy, %"]].notna().all(axis=None)
    assert len(table) == 2


@pytest.mark.parametrize("fault", ["each * float('nan')", "1 / 0"])
def test_a_final_seed_that_diverges_is_a_result_and_one_that_crashes_is_an_error(
    here, monkeypatch, capsys, fault
):
    monkeypatch.setattr(leaderboard, "config_options", lambda _: [])
    monkeypatch.setattr(leaderboard, "SKEWS", leaderboard.SKEWS[:1])
    module = "crashing" if fault == "1 / 0" else "diverging"
    (here / f"{module}.py").write_text(
        "from fedreplay.algorithms import Algorithm\n"
        "class Mine(Algorithm):\n"
        "    def __init__(self, seed):\n"
        "        self.fails = seed == 1\n"
        "    def gradients(self, client, parameters, gradients):\n"
        f"        return {{n: {fault} if self.fails else each for n, each in gradients.items()}}\n"
    )
    words = ["leaderboard", "--algorithm", f"{module}.Mine", *SMALL, "--seeds", "2"]
    if module == "crashing":
        with pytest.raises(SystemExit, match=r"(?s)1 of the jobs failed.*ZeroDivisionError"):
            main(monkeypatch, *words)
    else:
        main(monkeypatch, *words)
        assert "counted in its row, and 1 of the jobs failed" in capsys.readouterr().err
        assert "1 and 1 failed" in (here / "results/algorithm_leaderboard/report.md").read_text()


def test_every_built_in_algorithm_meets_every_problem_but_fedbn_the_lstm():
    cells = [c for data in leaderboard.DATA["algorithms"] for c in leaderboard._cells(data, [])]
    entries = pd.Series([o for cell in cells for o in cell if o.startswith("algorithm=")])
    expected = {f"algorithm={name}": 4 for name in options("algorithm")} | {"algorithm=fedbn": 3}
    assert entries.value_counts().to_dict() == expected


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--algorithm a.B --selector a.C", "--selector is not for the leaderboard of algorithms"),
        ("--board algorithms lr=0.1", "leave out lr="),
    ],
)
def test_a_choice_that_cannot_take_effect_is_refused(here, monkeypatch, words, complaint):
    with pytest.raises(SystemExit, match=complaint):
        main(monkeypatch, "leaderboard", *words.split())
