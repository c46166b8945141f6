"""The stored reference, and the calls that redraw it."""

import json
import os
import re
import subprocess
import tomllib

import matplotlib.style
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text

from fedreplay.analysis.catalogue import our_papers
from fedreplay.analysis.claims import VERDICTS, claims_table
from fedreplay.analysis.notebook import contents, figure, table
from fedreplay.analysis.replication import Replication
from fedreplay.analysis.results import Results
from fedreplay.analysis.summary import summary
from fedreplay.errors import FedreplayError
from tests.analysis.made_up_papers import made_up, runs_of_own, write_paper
from tests.processes import BIN, ROOT

REFERENCE = ROOT / "results/reference"
PAPERS = {paper.name: paper for paper in our_papers()}
STORED = [name for name in PAPERS if (REFERENCE / f"{name}.md").exists()]


@pytest.fixture(scope="module")
def results():
    return Results.read(REFERENCE)


@pytest.fixture
def checkout(here):
    """A folder from which the reference is where it is in the repository."""
    (here / "results").mkdir()
    (here / "results/reference").symlink_to(REFERENCE)
    return here


@pytest.mark.parametrize("name", STORED)
def test_the_stored_claims_and_summary_follow_from_the_stored_runs(results, name):
    replication = Replication(PAPERS[name], results)
    computed = claims_table(replication.judgements)
    stored = pd.read_csv(REFERENCE / "claims.csv").query("paper == @name")
    assert computed["claim"].tolist() == stored["claim"].tolist()
    assert computed["verdict"].tolist() == stored["verdict"].tolist()
    assert computed["measured"].tolist() == pytest.approx(
        stored["measured"].tolist(), rel=1e-3, abs=1e-3, nan_ok=True
    )
    said = "\n\n".join(summary(replication))
    assert said in (REFERENCE / "report.md").read_text()
    assert not [each.text for each in PAPERS[name].findings if each.text.split("{")[0] not in said]
    counts = (str((computed["verdict"] == verdict).sum()) for verdict in VERDICTS)
    assert f"| {' | '.join(counts)} |" in (ROOT / "README.md").read_text()


def test_a_claim_can_be_worked_out_again_from_the_runs_that_are_listed_for_it(results):
    sources = pd.read_csv(REFERENCE / "sources.csv").set_index(["name", "claim"])
    claim = "mean accuracy after 5 rounds, %"
    (runs,) = sources.loc[[("exp2_claims", claim)], "runs"]
    ends = [100 * results.curve(run).loc[5, "test_accuracy"] for run in runs.split()]
    measured = pd.read_csv(REFERENCE / "claims.csv").set_index("claim").loc[claim, "measured"]
    assert sum(ends) / len(ends) == pytest.approx(measured, abs=0.01)
    tables = {file.stem for file in REFERENCE.glob("tables/*.csv") if "compare" not in file.stem}
    assert tables <= set(sources.index.get_level_values("name"))


def test_the_wheel_carries_every_papers_folder():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {f"fedreplay.experiments.{name}" for name in PAPERS} <= set(listed)


def test_the_summary_is_one_page_and_every_link_of_the_report_leads_somewhere():
    assert len((REFERENCE / "report.md").read_text().split()) < 1000
    links = [re.findall(r"\]\((\S+?)\)", page.read_text()) for page in REFERENCE.glob("*.md")]
    assert all(links)
    assert not [link for page in links for link in page if not (REFERENCE / link).exists()]


@pytest.mark.parametrize("name", STORED)
def test_a_papers_page_explains_its_abbreviations_before_the_verdicts(name):
    opening, _, rest = (REFERENCE / f"{name}.md").read_text().partition("## Verdicts")
    capitals = r"\b[A-Z][A-Z0-9]+\b"
    formats_and_hardware = {"CSV", "PDF", "AMD", "EPYC"}
    used = set(re.findall(capitals, re.sub(r"\w+=\w+", "", rest))) - formats_and_hardware
    assert used <= set(re.findall(capitals, opening))


def texts(drawn):
    return [text for text in drawn.findobj(Text) if text.get_text()]


def test_the_readmes_figure_says_whose_each_value_is(results):
    name = re.search(r"figures/(\w+)\.png", (ROOT / "README.md").read_text())[1]
    drawn = figure(results, name)
    labels = [text.get_text() for text in drawn.axes[0].get_legend().get_texts()]
    assert labels[0] == "the paper's: 96.5%"
    assert {label.partition(":")[0] for label in labels[1:]} == {"ours"}


@pytest.mark.parametrize("name", ["exp2_variants", "trust_figure_2"])
def test_a_figure_takes_the_users_style(results, name):
    style = {"font.family": "serif", "text.color": "#123456", "figure.figsize": (3, 2)}
    with matplotlib.style.context(style | {"axes.prop_cycle": "cycler(color=['#abcdef'])"}):
        drawn = figure(results, name)
    assert {text.get_fontfamily()[0] for text in texts(drawn)} == {"serif"}
    assert {to_hex(line.get_color()) for line in drawn.axes[0].lines} <= {"#abcdef", "#123456"}
    assert drawn.get_size_inches().tolist() == [3, 2]


def test_the_calls_serve_a_users_paper(here):
    write_paper(here)
    own = runs_of_own()
    assert {"own_curve", "digits_claims"} <= set(contents(own, paper="own")["name"])
    assert table(own, "own_rates", paper="own")["lr"].tolist() == [0.05, 0.5]
    (line,) = figure(own, "own_curve", paper="own").axes[0].lines
    assert line.get_ydata()[-1] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("exp2_variant", "did you mean exp2_variants"),
        ("flamas_table_1", r"is a table; ask table\(\)"),
        ("trust_figure_2", "needs runs that are missing: make exp5 SEEDS=5"),
    ],
)
def test_a_figure_that_cannot_be_had_says_why(name, complaint):
    with pytest.raises(FedreplayError, match=complaint):
        figure(made_up(("", "", "mnist", 0.1, 0.8)), name)


def test_the_manuals_example_saves_a_figure_and_a_table(checkout):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/notebooks.md").read_text(), re.S)[1], {})
    assert b"DejaVuSerif" in (checkout / "exp1_curve.pdf").read_bytes()
    assert "accuracy, % (paper)" in (checkout / "table_1.csv").read_text()


def test_the_notebooks_show_every_figure_of_their_papers_and_save_one_each(checkout):
    """In one kernel, since starting one takes most of the time."""
    files = [ROOT / f"notebooks/{name}.ipynb" for name in STORED]
    first, *others = (json.loads(file.read_text()) for file in files)
    first["cells"] += [cell for other in others for cell in other["cells"]]
    for number, cell in enumerate(first["cells"]):
        cell["id"] = f"cell-{number}"
    (checkout / "notebooks").mkdir()
    (checkout / "notebooks/all.ipynb").write_text(json.dumps(first))
    convert = [BIN / "jupyter-nbconvert", "--execute", "--to", "notebook", "--stdout"]
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    output = subprocess.check_output([*convert, "notebooks/all.ipynb"], text=True, env=environment)
    on_pages = sum((REFERENCE / f"{file.stem}.md").read_text().count("![") for file in files)
    assert output.count('"image/png"') == on_pages + len(files)
    assert len(list(checkout.glob("results/restyled/*.pdf"))) == len(files)
