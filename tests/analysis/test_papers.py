"""A user's paper, from its declaration to its pages."""

import pandas as pd
import pytest

from fedreplay.analysis.catalogue import known_papers
from fedreplay.analysis.measures import final_accuracy
from fedreplay.analysis.notebook import contents, figure, table
from fedreplay.analysis.paper import Experiment, Paper
from fedreplay.analysis.study import MissingRunsError, Study
from fedreplay.analysis.tables import markdown
from fedreplay.errors import FedreplayError
from tests.analysis.made_up_papers import SOURCE, made_up, runs_of_own, write_paper
from tests.processes import main


@pytest.fixture
def report(here, monkeypatch):
    """Reports on these results, and returns the report's folder."""
    write_paper(here)

    def write(results, *options):
        results.write(here / "export")
        main(monkeypatch, "report", "export", "--out", "out", *options)
        return here / "out"

    return write


def claims_in(folder):
    return pd.read_csv(folder / "claims.csv").set_index("claim")


def test_a_paper_is_judged_along_its_own_axes_on_each_of_its_datasets(report):
    claims = claims_in(report(runs_of_own(), "--paper", "own"))
    assert claims["measured"].to_dict() == pytest.approx(
        {"new at 0.5": 90, "new beats old": 2, "digits are easier": 15, "new": 70}
    )
    verdicts = ["reproduced", "not reproduced", "reproduced", "reproduced"]
    assert claims["verdict"].tolist() == verdicts


def test_an_experiment_on_another_of_the_papers_datasets_decides_nothing(report, capsys):
    claims = claims_in(report(runs_of_own(clothes_on="mnist"), "--paper", "own"))
    assert claims.loc["new", "note"].startswith("mnist is not the paper's data")
    assert claims.loc["digits are easier", "note"].startswith("runs are missing")
    assert "fedreplay-replay clothes --paper own --seeds 5" in capsys.readouterr().out


def test_a_finding_appears_only_with_its_verdict(report):
    held = (report(runs_of_own(), "--paper", "own") / "report.md").read_text()
    assert "**Reproduced: 3 of 4 claims.**\n\n- It holds, at 90%." in held
    failed = (report(runs_of_own(at_half=0.7), "--paper", "own") / "report.md").read_text()
    assert "It holds" not in failed
    assert "Ours: 70.00 ± 0.20, below the band 89 to 91." in failed


def test_a_page_states_an_assumption_once_and_keeps_the_users_text_as_text(report):
    page = (report(runs_of_own(), "--paper", "own") / "own.md").read_text()
    assert page.count("Rates are") == 1
    for text in (r"\<b\>not\</b\> tuned \| \$5.", r"# My \[paper\](x)", r"by \*round\*."):
        assert text in page
    assert "| old | 12345 | 83.00 ± 0.20 |" in page


def test_a_sweep_alone_gets_no_word_of_any_paper_even_in_the_folder_of_an_earlier_report(
    report, capsys
):
    out = report(runs_of_own(), "--paper", "own")
    (out / "notes.md").write_text("mine")
    (out / "report.md").write_text((out / "report.md").read_text() + "[notes](notes.md)")
    capsys.readouterr()
    report(made_up(("", "", "mnist", 0.1, 0.8), ("", "", "mnist", 0.2, 0.9)))
    for text in (capsys.readouterr().out, (out / "report.md").read_text()):
        assert "90.00 ± 0.20" in text
        assert not [word for word in ("exp1", "make ", "paper", "claim") if word in text]
    assert claims_in(out).empty
    assert not list(out.rglob("own*"))
    assert (out / "notes.md").exists()


def test_each_table_and_figure_of_a_sweep_can_be_had_by_its_files_name(report):
    results = made_up(("", "", "mnist", 0.1, 0.8), ("", "", "mnist", 0.2, 0.9))
    out = report(results)
    listed = contents(results).groupby("kind")["name"].agg(set)
    assert listed["figure"] == {path.stem for path in out.glob("figures/*.png")}
    (name,) = listed["table"]
    assert markdown(table(results, name)) in (out / f"tables/{name}.md").read_text()
    assert all(figure(results, each).axes[0].lines for each in listed["figure"])


def test_a_paper_that_was_never_run_stays_out_beside_one_that_was(report, capsys):
    out = report(runs_of_own(), "--paper", "own")
    assert set(claims_in(out)["paper"]) == {"own"}
    assert "make " not in capsys.readouterr().out + (out / "report.md").read_text()


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("PAPER =", "PAPIER =", "must set PAPER"),
        ("import pandas", "import no_such_module", "cannot be loaded: No module named 'no_such"),
        ('"clothes", "on', '"exp2", "on', "uses the name exp2, as paper flamas does"),
        ("own_curve", "exp1_curve", "uses the name exp1_curve"),
        ("own_curve", "../curve", "names a file"),
        ("own_curve", "own_rates", "two tables or figures"),
        ('    "own",', '    "report",', "the report has that page"),
        ('    dataset="mnist",', "", "give experiment digits a dataset"),
        ('["lr"],', '"lr",', "axes must be a list"),
        ('Claim("old"', 'Claim("new beats old"', "two claims of digits"),
        ("near(70)", "70", "needs a rule"),
        ("{0:.0f}", "{1}", "braces"),
        ('claims_on("new at")', 'claims_on("newt")', "no claim of digits has the words"),
    ],
)
def test_a_faulty_declaration_is_refused_with_its_cause(here, old, new, complaint):
    write_paper(here, SOURCE.replace(old, new))
    with pytest.raises(FedreplayError, match=complaint):
        known_papers(["own"])


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('axes=["lr"],', "", "does not have lr among its axes"),
        ('accuracy("new"), near(70)', "lambda study: 70.0, near(70)", "Series .* not a float"),
        ("    return figure", "    return ax", "own_curve must return a matplotlib Figure"),
    ],
)
def test_a_faulty_function_is_named(here, report, old, new, complaint):
    write_paper(here, SOURCE.replace(old, new))
    with pytest.raises(SystemExit, match=complaint):
        report(runs_of_own(), "--paper", "own")


def test_an_axis_holds_numbers_names_or_switches():
    results = made_up(*(("e", "a", "mnist", lr, lr) for lr in (0.5, 0.25, 0.75)))
    names = results.runs["lr"].map({"0.5": "iid", "0.25": "shards", "0.75": "shards"})
    runs = results.runs.assign(partition=names, augment="true")
    paper = Paper("p", "", ["mnist"], [Experiment("e", "", [])], ["lr", "partition", "augment"])
    study = Study(results, paper, "e", runs)
    assert study.axis("a", "partition") == ["iid", "shards"]
    assert study.axis("a", "lr", partition="shards") == [0.25, 0.75]
    assert study.by_seed("a", final_accuracy, partition="shards", augment=True)[2] == 50
    assert not study.has("a", augment=False)
    with pytest.raises(MissingRunsError):
        study.by_seed("a", final_accuracy)
