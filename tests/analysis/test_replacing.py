"""The reference lands in parts, and its tables stay compressed."""

import gzip
import time

import pytest

from fedreplay.analysis.catalogue import our_papers
from fedreplay.analysis.replacing import replaced
from fedreplay.analysis.results import Results
from fedreplay.errors import FedreplayError
from tests.analysis.made_up import results_of, run, seeds_of
from tests.processes import main


def arm(name, seeds=2, experiment="exp7", **params):
    params = {"experiment": experiment, "arm": name, "scaled_down": "false", "edges": "10"} | params
    made = [run([0.1, 0.5], seed, **params) for seed in range(seeds)]
    return [(row | {"name": f"{name} seed={row['seed']}"}, curve) for row, curve in made]


def names(*made):
    return sorted(row["run"] for some in made for row, _ in some)


def after(old, new, *experiments):
    results, _ = replaced(results_of(old), results_of(new), experiments, our_papers())
    assert sorted(results.curves["run"]) == sorted([*results.runs["run"]] * 2)
    return sorted(results.runs["run"])


def test_only_the_named_experiments_runs_at_the_same_points_give_way():
    kept = arm("oracle") + arm("rs", edges="20") + arm("rs", experiment="exp8")
    old = arm("rs") + arm("rr")
    new = arm("rs", 3, source="v2") + arm("rr", momentum="0.5")
    unasked = arm("rs", 1, "exp8", source="v2") + arm("", lr="9")
    assert after(kept + old, new + unasked, "exp7") == names(kept, new)


def test_a_run_at_full_size_ends_the_scaled_down_ones_on_its_data():
    small = arm("rs", scaled_down="true") + arm("rr", scaled_down="true")
    other_data, full = arm("rs", scaled_down="true", dataset="other"), arm("rs", 1)
    assert after(small + other_data, full + small, "trust_selection") == names(other_data, full)


def test_more_seeds_of_the_same_code_are_added_and_a_second_time_changes_nothing():
    made = arm("rs", 4)
    assert after(made[:2], made[2:], "exp7") == after(made, made, "exp7") == names(made)


def test_a_leaderboards_new_winner_takes_the_old_ones_place():
    def entry(selector, lr):
        return arm("", experiment="leaderboard", selector=selector, lr=lr)

    kept, new = entry("random", "0.1"), entry("oort", "0.3")
    assert after(kept + entry("oort", "0.1"), new, "leaderboard") == names(kept, new)


@pytest.mark.parametrize(
    ("new", "complaint"),
    [
        (arm("rs", 1, source="v2"), "no match for rs seed=1, which would be lost"),
        (arm("rs", scaled_down="true"), "are scaled down and the earlier ones are not"),
        (arm("rs", experiment="exp8"), "names exp7, but the newer runs are of exp8"),
        (arm(""), "none of the newer runs of exp7 is one of its arms"),
    ],
)
def test_what_would_lose_results_is_refused(new, complaint):
    with pytest.raises(FedreplayError, match=complaint):
        after(arm("rs"), new, "exp7")


def compress(path):
    path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def test_the_command_replaces_in_place_and_keeps_the_tables_compressed(here, monkeypatch, capsys):
    kept = seeds_of([0.5, 0.6], experiment="mine", selector="oort", scaled_down="false")
    old, new = (arm("", experiment="mine", source=source) for source in ("v1", "v2"))
    results_of(kept + old).write(here / "stored")
    results_of(new).write(here / "newer")
    for name in ("runs", "curves"):
        compress(here / f"stored/{name}.csv")
    main(monkeypatch, "report", "stored", "newer", "--replace", "mine", "--out", "stored")
    assert "mine: 2 runs came, 2 went, and 2 stayed." in capsys.readouterr().out
    results = Results.read("stored")
    assert sorted(results.runs["run"]) == names(kept, new)
    assert not (here / "stored/curves.csv").exists()

    curves = here / "stored/curves.csv.gz"
    first = curves.read_bytes()
    monkeypatch.setattr(time, "time", lambda: 1e9)
    results.write(here / "stored")
    assert curves.read_bytes() == first
    curves.write_bytes(first[:-20])
    with pytest.raises(FedreplayError, match=r"curves\.csv\.gz is not as fedreplay wrote it"):
        Results.read("stored")
