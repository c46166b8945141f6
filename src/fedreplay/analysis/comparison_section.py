"""The report's section on a user's own sweeps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from fedreplay.analysis import figure_files
from fedreplay.analysis.comparison import Comparison, compare
from fedreplay.analysis.figure_files import Save
from fedreplay.analysis.groups import Names, default_metric, logged_by
from fedreplay.analysis.metrics import measure_of
from fedreplay.analysis.pages import figure_paragraphs
from fedreplay.analysis.paper import Paper
from fedreplay.analysis.replication import is_arm
from fedreplay.analysis.results import Results
from fedreplay.analysis.sweep_plots import against, sweeps
from fedreplay.analysis.tables import file_name, markdown, markdown_text, write_table

INTERVALS = "Bands and bars are 95% intervals over seeds."


def own_comparisons(
    results: Results,
    papers: Sequence[Paper],
    baseline: Mapping[str, str] | None = None,
    target: float | None = None,
    metric: str | None = None,
    names: Names | None = None,
) -> list[Comparison]:
    """Of each experiment that has runs which are no paper's arms, those runs and the arms on the
    same problems."""
    runs = results.runs
    own = runs[runs["experiment"].isin(runs.loc[~is_arm(runs, papers), "experiment"])]
    labels = set(own.loc[~is_arm(own, papers), "setting"])
    found = compare(replace(results, runs=own), baseline, target, metric, names)
    return [each for each in found if each.settings & labels]


def comparison_section(
    comparisons: Sequence[Comparison], folder: Path, save: Save = figure_files.save
) -> Iterator[str]:
    """Paragraphs of Markdown. The tables and figures that they name are written to `folder`."""
    if comparisons:
        yield "## Comparisons"
    for each in comparisons:
        name = file_name(f"compare {each.title.replace(',', '')}")
        write_table(each.table, folder / "tables", name, each.note, each.numbers)
        links = f"([CSV](tables/{name}.csv), [LaTeX](tables/{name}.tex))"
        yield f"### {markdown_text(each.title)}"
        yield f"{markdown_text(f'{each.caption} {each.note}')} {links}"
        yield markdown(each.table)
        if each.curves:
            yield from figure_paragraphs([(name, INTERVALS, each.figure())], folder, save)
    for title, name, figure in sweep_figures(comparisons):
        yield f"### {markdown_text(title)}"
        yield from figure_paragraphs([(name, INTERVALS, figure)], folder, save)


def sweep_figures(comparisons: Sequence[Comparison]) -> Iterator[tuple[str, str, Figure]]:
    """The title, file name and figure of each swept number, across an experiment's tables."""

    def family(comparison: Comparison) -> tuple[str, str, str]:
        first, measure = comparison.groups[0], measure_of(logged_by(comparison.groups))
        return first.value("experiment"), first.value("train"), measure

    drawn = sorted((each for each in comparisons if each.curves), key=family)
    for (experiment, *_), same in groupby(drawn, family):
        related = list(same)
        groups, names = [group for each in related for group in each.groups], related[0].names
        metrics = {each.metric for each in related}
        metric = metrics.pop() if len(metrics) == 1 else default_metric(groups).renamed(names)
        for key, layout in sweeps(groups, metric):
            title = f"{experiment} {metric.name} against {key}".strip()
            yield title, file_name(title), against(layout, key, metric, names)
