import itertools

import pandas as pd
import pytest
from scipy import stats

from fedreplay.analysis import plots
from fedreplay.analysis.comparison import compare
from fedreplay.analysis.results import Results, newest_runs
from fedreplay.analysis.tables import file_name, latex, markdown
from fedreplay.csv_files import read_csv, write_csv
from fedreplay.errors import FedreplayError

NASTY = [
    "=1+1",
    "a|b *c* <i>",
    r"50% & $x_1^2$ \input{x}",
    "../../up",
    "NA",
    "007",
    "'quoted",
    "-x",
    "_under",
    "naïve 猫",
]
_IDS = itertools.count()


def run(accuracies, seed, source="v1", status="FINISHED", **params):
    name = f"run{next(_IDS)}"
    row = {
        "run": name,
        "status": status,
        "seed": str(seed),
        "source": source,
        "asked_at": name[3:],
        "setting": str(params),
    }
    row |= {
        "format": "1",
        "dataset": "toy",
        "dataset_note": "",
        "tuning": "false",
        "train": "true",
        "experiment": "",
        "arm": "",
    }
    row |= {"selector": "random", "method": "", "lr": "0.1", "partition": "iid"} | params
    rounds = range(1, len(accuracies) + 1)
    curve = {
        "run": name,
        "round": rounds,
        "test_accuracy": accuracies,
        "val_accuracy": accuracies,
        "fairness": 0.5,
    }
    return row, pd.DataFrame(
        curve | {"simulated_seconds": 2.0, "simulated_bytes": 1e6, "simulated_joules": 500.0}
    )


def results_of(made):
    rows, curves = zip(*made, strict=True)
    return Results.of(
        newest_runs(pd.DataFrame(rows).fillna("")),
        {"curves": curves, "confusion": [], "clients": []},
    )


def table_of(made, **options):
    (comparison,) = compare(results_of(made), **options)
    return comparison.table.set_index("method")


def test_methods_are_paired_by_seed_and_corrected_together():
    finals = {"random": [0.5, 0.7, 0.9], "mine": [0.52, 0.73, 0.91], "oort": [0.9, 0.6, 0.5]}
    table = table_of(
        [
            run([0.1, f], seed, selector=name)
            for name in finals
            for seed, f in enumerate(finals[name])
        ]
    )
    assert table["gap"].to_dict() == {
        "mine": "2.00 ± 2.48",
        "oort": "-3.3 ± 100.4",
        "random": "baseline",
    }
    assert (
        table.loc["mine", "Holm p"]
        == f"{2 * stats.ttest_rel(finals['mine'], finals['random']).pvalue:.2g}"
    )
    assert table.loc["mine", ["MB", "kJ", "fairness"]].tolist() == ["2.00", "1.00", "0.500"]


def test_runs_that_miss_the_target_or_fail_are_counted():
    made = [run([0.9, 0.9], 0), run([0.1, 0.9], 1), run([0.1, 0.2], 2)]
    made += [
        run([0.9], 0, selector="mine"),
        run([0.1], 1, selector="mine"),
        run([], 2, status="FAILED", selector="mine"),
    ]
    table = table_of(made, target=80)[["seeds", "reached target", "rounds to it", "seconds to it"]]
    assert table.loc["random"].tolist() == ["3", "2 of 3", "2", "4.00"]
    assert table.loc["mine"].tolist() == ["2 and 1 failed", "1 of 3", "never", "never"]


def test_two_versions_of_a_selector_are_never_pooled():
    made = [run([0.1], seed, selector="mine") for seed in range(3)]
    table = table_of([*made, run([0.9], 0, source="v2", selector="mine"), run([0.5], 0)])
    assert table.loc["mine", ["seeds", "accuracy, %"]].tolist() == ["1", "90.00"]


def test_conditions_get_tables_of_their_own_and_rates_their_own_baselines():
    grid = itertools.product(("iid", "shards"), ("random", "oort"), ("0.1", "0.2"))
    made = [
        run([float(lr) + 0.01 * (s == "oort")], 0, partition=p, selector=s, lr=lr)
        for p, s, lr in grid
    ]
    found = list(compare(results_of(made), {"selector": "oort"}))
    assert [each.title for each in found] == ["toy, iid", "toy, shards"]
    assert found[0].table.set_index("method")["gap"].to_dict() == {
        "oort, lr=0.1": "baseline",
        "oort, lr=0.2": "baseline",
        "random, lr=0.1": "-1.00",
        "random, lr=0.2": "-1.00",
    }


def test_an_unknown_baseline_is_refused():
    with pytest.raises(FedreplayError, match="no run has the baseline's selector=ort"):
        table_of([run([0.5], 0)], baseline={"selector": "ort"})


def test_tables_saved_by_a_spreadsheet_read_the_same_or_are_refused(tmp_path):
    made = results_of([run([0.5, 0.6], 0)])
    made.write(tmp_path)
    saved = (tmp_path / "runs.csv").read_text().replace("true", "TRUE").replace("false", "FALSE")
    (tmp_path / "runs.csv").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    assert Results.read(tmp_path).runs.to_dict() == made.runs.to_dict()
    (tmp_path / "runs.csv").write_text(saved.replace(made.runs["run"][0], "1.2E+45"))
    with pytest.raises(FedreplayError, match="no curves of run"):
        Results.read(tmp_path)


def test_names_stay_text_everywhere(tmp_path):
    table = pd.DataFrame({"name": NASTY, "value": -1.5})
    write_csv(table, tmp_path / "t.csv")
    assert read_csv(tmp_path / "t.csv", ["name"]).to_dict("list") == table.to_dict("list")
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,-1.5"
    assert r"| a\|b \*c\* \<i\> | -1.5 |" in markdown(table)
    assert r"50\% \& \$x\_1\textasciicircum{}2\$ \textbackslash{}input\{x\} & -1.5" in latex(table)
    names = [file_name(name) for name in (*NASTY, "Up", "up", "x" * 999)]
    assert len(set(names)) == len(names)
    assert all((tmp_path / name).resolve().parent == tmp_path and len(name) < 99 for name in names)

    (comparison,) = compare(
        results_of([run([0.1, 0.2], 0, selector=name) for name in (*NASTY, r"$\bad{$")])
    )
    figure = comparison.figure()
    plots.save(figure, tmp_path, "figure")
    assert set(NASTY) < {text.get_text() for text in figure.axes[1].get_legend().get_texts()}
