"""The report: a page of summary, a page for each paper, and their tables and figures."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from fedreplay.analysis.claims import NOT_JUDGED, claims_table
from fedreplay.analysis.comparison import Comparison
from fedreplay.analysis.comparison_section import comparison_section
from fedreplay.analysis.exhibits import Block, Exhibit
from fedreplay.analysis.figure_files import Save, saving_on_other_cores
from fedreplay.analysis.pages import paragraphs, write_page
from fedreplay.analysis.paper_page import missing_runs, paper_page
from fedreplay.analysis.plots import report_style
from fedreplay.analysis.replication import Replication, is_arm
from fedreplay.analysis.results import Results
from fedreplay.analysis.sources import COLUMNS, Sources, sources_table
from fedreplay.analysis.summary import summary
from fedreplay.analysis.tables import markdown_text
from fedreplay.csv_files import write_csv

BACK = "[Back to the summary](report.md)"


@report_style()
def write_report(
    results: Results,
    folder: Path,
    replications: Sequence[Replication],
    comparisons: Sequence[Comparison],
) -> None:
    """Comparisons get a page of their own if the report has papers too."""
    _remove_last_report(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with saving_on_other_cores() as save:
        _write_pages(folder, replications, comparisons, save)
        results.write(folder)


def _write_pages(
    folder: Path, replications: Sequence[Replication], comparisons: Sequence[Comparison], save: Save
) -> None:
    claims = [each for replication in replications for each in replication.claims]
    write_csv(claims_table(claims), folder / "claims.csv")
    lines = ["# fedreplay report"]
    if any(each.studies_with_runs for each in replications):
        lines.append(
            "We reran the experiments of each paper, and held its claims against our runs. Points "
            "are percentage points. [claims.csv](claims.csv) has a row for each claim."
        )
    sources: dict[tuple[str, str], Sources] = {}
    for replication in replications:
        blocks = list(paper_page(replication)) if replication.studies_with_runs else []
        lines += _paper(replication, blocks, folder, save)
        sources |= _sources(replication, blocks)
    if sources:
        write_csv(sources_table(sources), folder / "sources.csv")
    if replications and comparisons:
        write_page(
            folder / "comparisons.md", [BACK, *comparison_section(comparisons, folder, save)]
        )
        lines += ["## Comparisons", "Runs of no paper are [compared here](comparisons.md)."]
    else:
        lines += comparison_section(comparisons, folder, save)
    if not (replications or comparisons):
        lines.append("There is nothing to report on: no run is a paper's, or fit to be compared.")
    write_page(folder / "report.md", lines)


def _sources(replication: Replication, blocks: Sequence[Block]) -> dict[tuple[str, str], Sources]:
    sources = {(block.name, ""): block.sources for block in blocks if isinstance(block, Exhibit)}
    for each in replication.judgements:
        is_claim = each.verdict != NOT_JUDGED
        table = each.study.declared.claims_name if is_claim else replication.paper.shown_name
        sources[table, each.claim.text] = each.sources
    return sources


def _paper(
    replication: Replication, blocks: Sequence[Block], folder: Path, save: Save
) -> Iterator[str]:
    """Its part of the summary. Its own page is written on the way."""
    paper, runs = replication.paper, replication.results.runs
    yield f"## {markdown_text(paper.title)}"
    if blocks:
        write_page(folder / f"{paper.name}.md", [BACK, *paragraphs(blocks, folder, save)])
        notes = dict.fromkeys(study.note for study in replication.studies_with_runs)
        yield markdown_text(" ".join([paper.about, *notes]))
        yield from summary(replication)
        if figure := _summary_figure(blocks, paper.figure):
            yield f"![{figure.name}](figures/{figure.name}.png)"
        yield f"[All claims, assumptions, tables and figures]({paper.name}.md)."
    else:
        yield "There are no finished runs of it."
    yield from missing_runs(replication)
    if len(failed := runs[is_arm(runs, [paper]) & (runs["status"] == "FAILED")]):
        yield markdown_text(f"Failed, and in no result: {'; '.join(failed['name'])}.")


def _summary_figure(blocks: Sequence[Block], wanted: str) -> Exhibit | None:
    """The one that the paper names, or else the first that shows runs."""
    figures = [b for b in blocks if isinstance(b, Exhibit) and isinstance(b.content, Figure)]
    named = [each for each in figures if each.name == wanted]
    return next(iter(named or [each for each in figures if each.shows_runs]), None)


def _remove_last_report(folder: Path) -> None:
    """Only the files that it links to: the folder may hold the user's own too."""
    first = _text_of(folder / "report.md")
    linked = {folder / name for name in re.findall(r"\]\(([\w-]+\.md)\)", first)}
    pages = [path for path in linked if _text_of(path).startswith(BACK)]
    text = "\n".join([first, *map(_text_of, pages)])
    for stem in re.findall(r"\[(?:PDF|CSV)\]\(((?:figures|tables)/[^/()]+)\.\w+\)", text):
        for kind in ("png", "pdf", "csv", "md", "tex"):
            (folder / f"{stem}.{kind}").unlink(missing_ok=True)
    for path in pages:
        path.unlink()
    if _text_of(folder / "sources.csv").startswith(",".join(COLUMNS)):
        (folder / "sources.csv").unlink()


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
