"""One Markdown report that opens with the verdicts, and the tables and figures that it shows."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from fedreplay.analysis import plots
from fedreplay.analysis.claims import NOT_REPRODUCED, REPRODUCED, UNDECIDED
from fedreplay.analysis.comparison import Comparison, compare
from fedreplay.analysis.experiment import NAMES, experiment, measured, possible
from fedreplay.analysis.results import Results
from fedreplay.analysis.study import DECIDING_SEEDS, Study
from fedreplay.analysis.tables import file_name, markdown, markdown_text, write_table
from fedreplay.csv_files import write_csv

VERDICTS = [REPRODUCED, NOT_REPRODUCED, UNDECIDED]


def all_claims(results: Results) -> pd.DataFrame:
    each = [experiment(name).verdicts(Study.best(results, name)) for name in NAMES]
    return pd.concat(each, ignore_index=True)


def verdict_counts(claims: pd.DataFrame) -> pd.DataFrame:
    counts = pd.crosstab(claims["experiment"], claims["verdict"]).reindex(
        columns=VERDICTS, fill_value=0
    )
    counts.insert(0, "seeds", claims.groupby("experiment")["seeds"].max())
    counts.insert(0, "what", [experiment(name).title for name in counts.index])
    return counts.rename_axis(columns=None).reset_index()


def claim_table(claims: pd.DataFrame, study: Study) -> pd.DataFrame:
    ours = {study.ours if study.is_stand_in else "measured": measured(claims)}
    table = claims[["claim", "reported"]].assign(**ours, seeds=claims["seeds"])
    return table.assign(
        verdict=claims["verdict"], note=claims["note"].str.removesuffix(f"; {study.note}")
    )


def of_a_paper(runs: pd.DataFrame) -> pd.Series:
    return (runs["arm"] != "") & runs["experiment"].isin(NAMES)


def own_comparisons(
    results: Results, baseline: Mapping[str, str] | None = None, target: float | None = None
) -> list[Comparison]:
    """Of each experiment that has runs which are no paper's arms, those runs and the arms on the
    same problems."""
    runs = results.runs
    own = runs[runs["experiment"].isin(runs.loc[~of_a_paper(runs), "experiment"])]
    labels = set(own.loc[~of_a_paper(own), "setting"])
    found = compare(replace(results, runs=own), baseline, target)
    return [each for each in found if each.settings & labels]


def write_report(results: Results, folder: Path, comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Returns the claims."""
    results.write(folder)
    _remove_last_report(folder)
    claims = all_claims(results)
    write_csv(claims, folder / "claims.csv")
    replayed = bool(of_a_paper(results.runs).any())
    lines = ["# fedreplay report"]
    if replayed or not comparisons:
        lines += _verdicts(results, claims)
    for _, runners in groupby(map(experiment, NAMES), lambda runner: runner.paper):
        studies = [Study.best(results, runner.name) for runner in runners]
        if present := [study for study in studies if len(study.runs)]:
            lines += paper_section(present[0], folder)
            lines += (line for study in present for line in experiment_section(study, folder))
    lines += _comparisons(comparisons, folder)
    (folder / "report.md").write_text(
        "\n\n".join(line.strip() for line in lines) + "\n", encoding="utf-8"
    )
    return claims


def _remove_last_report(folder: Path) -> None:
    """Only the files that it names: the folder may hold the user's own too."""
    if (folder / "report.md").is_file():
        text = (folder / "report.md").read_text(encoding="utf-8")
        for stem in re.findall(r"\[(?:PDF|CSV)\]\(((?:figures|tables)/[\w-]+)\.", text):
            for kind in ("png", "pdf", "csv", "md", "tex"):
                (folder / f"{stem}.{kind}").unlink(missing_ok=True)


def missing_commands(claims: pd.DataFrame) -> list[str]:
    commands = set(claims["note"].str.extract(r"runs are missing: ([^;]+)")[0].dropna())
    few = claims.loc[claims["note"].str.startswith("fewer than"), "experiment"]
    commands |= {f"make {name} SEEDS={DECIDING_SEEDS}" for name in few}
    return sorted(command for command in commands if f"{command} CONTROLS=1" not in commands)


def _verdicts(results: Results, claims: pd.DataFrame) -> Iterator[str]:
    yield "## Verdicts"
    yield markdown(verdict_counts(claims))
    yield "The claims follow by experiment, and are in claims.csv. ± is a 95% interval over seeds."
    runs = results.runs[of_a_paper(results.runs)]
    for note in runs["dataset_note"].unique():
        yield markdown_text(note)
    if commands := missing_commands(claims):
        yield (
            "For the runs that are missing: "
            + ", ".join(f"`{command}`" for command in commands)
            + "."
        )
    if len(runs) and (failed := runs.loc[runs["status"] == "FAILED", "name"].tolist()):
        yield "Failed, and in no result: " + "; ".join(map(markdown_text, failed)) + "."


def paper_section(study: Study, folder: Path) -> Iterator[str]:
    """Paragraphs of Markdown. The tables and figures that they name are written to `folder`."""
    paper = experiment(study.experiment).paper
    yield f"## {paper.title}"
    yield "What does not add up in the paper:"
    yield "\n".join(f"- {oddity}" for oddity in paper.oddities)
    yield from _tables(possible(paper.tables, study), folder, study.note)
    yield from _figures(
        ((name, draw.__doc__ or "", draw()) for name, draw in paper.figures.items()), folder
    )


def experiment_section(study: Study, folder: Path) -> Iterator[str]:
    runner = experiment(study.experiment)
    note, scaled = study.note, study.first("scaled_down") == "true"
    hardware = "; ".join(study.runs["hardware"].unique())
    yield f"### {runner.name}: {runner.title}"
    size = f"Profile {study.first('profile')}" + (", scaled down" if scaled else "")
    yield markdown_text(f"{size}, on {study.first('dataset')}. {note} Run on: {hardware}.")
    yield markdown(claim_table(runner.verdicts(study), study))
    yield from _tables(possible({**runner.tables, **runner.controls}, study), folder, note)
    yield from _figures(runner.draw(study), folder)


def _comparisons(comparisons: Sequence[Comparison], folder: Path) -> Iterator[str]:
    if comparisons:
        yield "## Comparisons"
    for each in comparisons:
        name = file_name(f"compare {each.title.replace(',', '')}")
        yield f"### {markdown_text(each.title)}"
        yield from _tables([(name, markdown_text(each.caption), each.table)], folder, each.note)
        if each.curves:
            yield from _figures(
                [(name, "Bands are 95% intervals over seeds.", each.figure())], folder
            )


def _tables(
    tables: Iterable[tuple[str, str, pd.DataFrame]], folder: Path, note: str
) -> Iterator[str]:
    for name, caption, table in tables:
        write_table(table, folder / "tables", name, note)
        links = f"([CSV](tables/{name}.csv), [LaTeX](tables/{name}.tex))"
        yield " ".join(filter(None, (caption, markdown_text(note), links)))
        yield markdown(table)


def _figures(figures: Iterable[tuple[str, str, Figure]], folder: Path) -> Iterator[str]:
    for name, caption, figure in figures:
        plots.save(figure, folder / "figures", name)
        yield f"![{name}](figures/{name}.png)"
        yield f"{caption} ([PDF](figures/{name}.pdf))"
