import itertools
import json
from unittest.mock import create_autospec

import pandas as pd
import pytest
from scipy import stats

from fedreplay.analysis import plots
from fedreplay.analysis.comparison import compare
from fedreplay.analysis.comparison_section import comparison_section, sweep_figures
from fedreplay.analysis.grouping import baselines, tables
from fedreplay.analysis.groups import Group, groups_of
from fedreplay.analysis.results import Results
from fedreplay.analysis.tables import file_name, latex, markdown
from fedreplay.csv_files import read_csv, write_csv
from fedreplay.errors import FedreplayError
from tests.analysis.made_up import NASTY, personal, results_of, run, seeds_of, skewed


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
    made = results_of([run([0.5, 0.6], 0, arm="TRUE", **{"selector.greedy": "true"})])
    made.write(tmp_path)
    assert Results.read(tmp_path).runs.to_dict() == made.runs.to_dict()
    saved = (tmp_path / "runs.csv").read_text().replace("true", "TRUE").replace("false", "FALSE")
    (tmp_path / "runs.csv").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    assert Results.read(tmp_path).runs.to_dict() == made.runs.to_dict()
    (tmp_path / "runs.csv").write_text(saved.replace(made.runs["run"][0], "1.2E+45"))
    with pytest.raises(FedreplayError, match="no curves of run"):
        Results.read(tmp_path)
    (tmp_path / "runs.csv").write_text(saved.replace(",0.1,", ",10%,"))
    with pytest.raises(FedreplayError, match="has '10%' for lr"):
        Results.read(tmp_path)


def test_names_stay_text_everywhere(tmp_path):
    table = pd.DataFrame({"name": NASTY, "value": -1.5})
    write_csv(table, tmp_path / "t.csv")
    assert read_csv(tmp_path / "t.csv", ["name"]).to_dict("list") == table.to_dict("list")
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,-1.5"
    assert r"| a\|b \*c\* \<i\> | -1.5 |" in markdown(table)
    assert r"50\% \& \$x\_1\textasciicircum{}2\$ \textbackslash{}input\{x\} & $-$1.5" in latex(
        table
    )
    names = [file_name(name) for name in (*NASTY, "Up", "up", "x" * 999)]
    assert len(set(names)) == len(names)
    assert all((tmp_path / name).resolve().parent == tmp_path and len(name) < 110 for name in names)

    (comparison,) = compare(
        results_of([run([0.1, 0.2], 0, selector=name) for name in (*NASTY, r"$\bad{$")])
    )
    figure = comparison.figure()
    plots.save(figure, tmp_path, "figure")
    assert set(NASTY) < {text.get_text() for text in figure.axes[2].get_yticklabels()}


def test_different_problems_are_listed_with_their_difference_and_never_tested():
    made = [run([0.1], seed, rounds="1") for seed in range(3)]
    made += [run([0.9], seed, rounds="20", selector="oort") for seed in range(3)]
    table = table_of(made)
    assert table.index.tolist() == ["oort, rounds=20", "random, rounds=1"]
    assert not {"gap", "Holm p"} & set(table.columns)
    assert table_of(made, baseline={"rounds": "1"})["gap"].tolist() == ["80.00 ± 0.00", "baseline"]


def test_a_title_shows_every_difference_between_problems():
    problems = [{"rounds": "5", "clients": "4"}, {"rounds": "9", "clients": "8"}]
    made = [run([0.5], 0, selector=s, **p) for p in problems for s in ("random", "oort")]
    titles = [each.title for each in compare(results_of(made))]
    assert titles == ["toy, clients=4, rounds=5", "toy, clients=8, rounds=9"]


def test_runs_that_do_not_train_get_a_title_and_so_files_of_their_own():
    made = [run([0.5], 0), run([0], 0, logs={"clients_finished": 3}, train="false")]
    assert [each.title for each in compare(results_of(made))] == ["toy, train=false", "toy"]


def test_two_folders_of_images_get_a_table_each():
    made = [run([0.5], 0, fingerprint=digest) for digest in ("aaaaaaaa", "bbbbbbbb")]
    assert [each.title for each in compare(results_of(made))] == ["toy aaaaaa", "toy bbbbbb"]


def test_a_baseline_without_attack_meets_the_attacks():
    made = [run([0.9], 0, **{"attack.share": "0.0"})]
    made += [run([0.5], 0, **{"attack.share": "0.3", "attack.kinds": '["noise"]'})]
    gaps = table_of(made, baseline={"attack.share": "0"})["gap"]
    assert gaps.to_dict() == {
        'attack.kinds=["noise"], attack.share=0.3': "-40.00",
        "random": "baseline",
    }


def test_a_table_has_one_version_of_a_users_file_and_says_what_it_left_out():
    def own(beta, version):
        row, curve = run([0.5], 0, version, aggregator="own.Mine", **{"aggregator.beta": beta})
        return row | {"code": json.dumps({"own.py": version})}, curve

    made = [run([0.5], 0, aggregator="fedavg"), *(own(beta, "v1") for beta in ("0", "2", "10"))]
    (comparison,) = compare(results_of([*made, own("10", "v2")]))
    assert comparison.table["method"].tolist() == ["fedavg", "own.Mine, aggregator.beta=10"]
    assert "aggregator.beta=0; own.Mine, aggregator.beta=2." in comparison.caption


def test_a_row_names_the_baseline_that_it_met():
    table = table_of([run([0.5], 0, lr="0.1"), run([0.6], 0, lr="0.3", selector="oort")])
    assert table.loc["oort, lr=0.3", "against"] == "random, lr=0.1"


def test_the_baseline_is_fedavg_even_where_another_method_has_the_default_rate():
    made = [run([0.5], 0, algorithm="a.Mine", lr="0.05"), run([0.6], 0, lr="0.3")]
    assert table_of(made).loc["a.Mine, lr=0.05", "against"] == "fedavg, lr=0.3"


def test_a_row_meets_the_baseline_that_shares_most_with_it():
    made = [run([0.5], 0, lr=lr, batch_size=size) for lr in ("0.1", "0.2") for size in ("8", "16")]
    made += [run([0.5], 0, selector="oort", lr=lr, batch_size="8") for lr in ("0.2", "0.7")]
    against = table_of(made)["against"]
    assert against["oort, batch_size=8, lr=0.2"] == "random, batch_size=8, lr=0.2"
    assert against["oort, batch_size=8, lr=0.7"] == "random, batch_size=8, lr=0.1"


def test_finding_baselines_reads_each_setting_a_fixed_number_of_times(monkeypatch):
    def reads(rates):
        made = [
            run([0.5], 0, selector=name, lr=str(rate + 1 + offset))
            for name, offset in (("random", 0), ("oort", 0), ("dqn", 0.5))
            for rate in range(rates)
        ]
        results = results_of(made)
        (table,) = tables(groups_of(results, results.runs), {}, {})
        with monkeypatch.context() as patch:
            patch.setattr(
                Group, "value", spy := create_autospec(Group.value, side_effect=Group.value)
            )
            baselines(table, {})
        return spy.call_count

    assert reads(20) <= 4 * reads(5)


def test_personal_models_are_tested_against_fedavg_on_the_clients_own_data():
    own = {"client_accuracy": 0.6, "client_accuracy_worst": 0.2}
    made = [run([0.9, 0.9], seed, logs=own) for seed in range(3)]
    made += [personal(0.7 + seed / 100, seed, algorithm="fedper") for seed in range(3)]
    made += [run([0.9, 0.9], seed, algorithm="old") for seed in range(3)]
    (comparison,) = compare(results_of(made))
    table = comparison.table.set_index("method")
    assert table["gap"].to_dict() == {"fedavg": "baseline", "fedper": "11.00 ± 2.48", "old": "-"}
    assert table.loc["fedper", ["accuracy, %", "reached target"]].tolist() == ["-", "-"]
    assert table.loc["fedavg", "worst tenth, %"] == "20.00 ± 0.00"
    assert "Gaps are in client_accuracy" in comparison.caption
    assert "No client_accuracy was logged by old." in comparison.caption


def test_a_reports_csv_has_numbers_and_the_runs_behind_them(tmp_path):
    results = results_of([*seeds_of([0.5, 0.7]), *seeds_of([0.6, 0.9], selector="oort")])
    list(comparison_section(list(compare(results, names={"oort": "Oort"})), tmp_path))
    table = pd.read_csv(tmp_path / "tables/compare-toy.csv", index_col="method")
    assert list(table.select_dtypes(exclude="number")) == ["against", "runs"]
    assert table.loc["Oort", ["accuracy, %", "gap"]].tolist() == pytest.approx([75, 15])
    behind = results.runs.set_index("run").loc[table.loc["Oort", "runs"].split()]
    assert behind[["selector", "seed"]].to_numpy().tolist() == [["oort", "0"], ["oort", "1"]]


def test_a_swept_number_sorts_as_one_and_gets_a_figure():
    made = [
        run([alpha / 100 + lead], 0, algorithm=name, **skewed(alpha))
        for alpha in (10, 2, 0.5)
        for name, lead in (("fedavg", 0), ("moon", 0.3))
    ]
    comparisons = list(compare(results_of(made)))
    assert [each.title.rpartition("=")[2] for each in comparisons] == ["0.5", "2", "10"]
    assert file_name("compare toy partition.alpha=0.5") == "compare-toy-partition_alpha-0_5"
    ((_, name, figure),) = sweep_figures(comparisons)
    assert name == "test_accuracy-against-partition_alpha"
    (_, moon) = figure.axes[0].lines
    assert moon.get_xdata().tolist() == [0.5, 2, 10]
    assert moon.get_ydata() == pytest.approx([30.5, 32, 40])


def test_methods_with_a_rate_each_are_no_sweep_of_the_rate():
    made = [run([0.5], 0, lr="0.1"), run([0.6], 0, lr="0.3", algorithm="moon")]
    assert not list(sweep_figures(list(compare(results_of(made)))))


def test_bands_stay_within_what_an_accuracy_can_be():
    (comparison,) = compare(results_of(seeds_of([0.02, 0.98])))
    heights = comparison.figure().axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == (0, 100)


def test_twelve_methods_look_different_and_are_ranked():
    made = [each for n in range(12) for each in seeds_of([n / 20, n / 19], algorithm=f"m{n}")]
    (comparison,) = compare(results_of(made))
    with plots.report_style():
        curves, _, ranking = comparison.figure().axes
    assert len({line.get_color() for line in curves.lines}) == 12
    assert [text.get_text() for text in ranking.get_yticklabels()][:3] == ["m11", "m10", "m9"]


def test_runs_that_stop_are_timed_to_the_target_that_ended_them():
    own = {"client_accuracy": [0.3, 0.5, 0.57], "client_val_accuracy": [0.3, 0.5, 0.6]}
    made = [
        run([0.5, 0.9], 0, stop_at="0.57"),
        run([0.57], 0, stop_at="0.57", selector="oort"),
        run([0.1, 0.2, 0.3], 0, logs=own, stop_at="0.57", selector="mine"),
    ]
    (found,) = compare(results_of(made))
    rounds = found.table.set_index("method")["rounds to it"].to_dict()
    assert rounds == {"random": "2", "oort": "1", "mine": "3"}
    assert "The target is 57% test accuracy" in found.caption
    assert "compare their rounds, and not their last results" in found.caption


def test_an_error_reaches_its_target_from_above():
    def errors(curve, **params):
        logs = {"test_accuracy": None, "val_accuracy": None, "test_rmse": curve, "val_rmse": curve}
        return run(curve, 0, logs=logs, **params)

    results = results_of([errors([900, 400, 380]), errors([390, 200, 100], selector="oort")])
    (found,) = compare(results)
    assert "The target is 400 test rmse" in found.caption
    assert found.numbers[["method", "gap", "rounds to it"]].fillna(0).to_numpy().tolist() == [
        ["oort", -280, 1],
        ["random", 0, 3],
    ]
    assert next(compare(results, target=250)).table["rounds to it"].tolist() == ["2", "never"]


def test_a_title_shows_the_argument_that_made_other_data():
    made = [run([0.5], 0, fingerprint=n * 6, **{"data.noise": n}) for n in "12"]
    titles = [each.title for each in compare(results_of(made))]
    assert titles == ["toy 111111, data.noise=1", "toy 222222, data.noise=2"]
