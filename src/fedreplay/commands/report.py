"""fedreplay-report: a results folder's verdicts, tables and figures, and its sweeps compared."""

import argparse
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from fedreplay.errors import FedreplayError
from fedreplay.imports import uncollected
from fedreplay.jobs.console import command, show

if TYPE_CHECKING:
    from fedreplay.analysis.results import Results

EXAMPLE = "fedreplay-report --rows algorithm --columns data,partition.alpha --rename fedavg=FedAvg"


@dataclass(frozen=True)
class Request:
    """What the user asks of a report."""

    baseline: Mapping[str, str] = field(default_factory=dict)
    target: float | None = None
    metric: str | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)
    papers: Sequence[str] = ()


def main() -> None:
    options = _parser().parse_intermixed_args()
    with command():
        # The spelling of the other commands works too.
        folders = [
            Path(name.removeprefix("results_dir=")) for name in options.folders or ["results"]
        ]
        request = _request(options)
        with uncollected():
            from fedreplay.analysis.grouping import refuse_bad_names
            from fedreplay.analysis.results import is_export

        results = _load(folders, options.replace, request.papers)
        refuse_bad_names(request.names, results)
        home = Path("results") if is_export(folders[0]) else folders[0]
        # The clients' names stay out of the report's folder, which gets published.
        out = options.out or home / ("by_client" if options.by_client else "report")
        if options.by_client:
            present_by_client(results, out, request)
        elif options.rows:
            present_grid(results, out, request, options.rows, options.columns)
        else:
            present(results, out, request)


def _load(folders: Sequence[Path], replacing: Sequence[str], papers: Sequence[str]) -> "Results":
    with uncollected():
        from fedreplay.analysis.catalogue import known_papers
        from fedreplay.analysis.replacing import replaced
        from fedreplay.analysis.results import Results
        from fedreplay.tracking.loading import load_results

    if replacing and len(folders) < 2:
        raise FedreplayError("--replace needs two folders before it: the earlier, then the newer")
    first, *later = map(load_results, folders)
    if not replacing:
        return Results.merge([first, *later])
    results, changes = replaced(first, Results.merge(later), replacing, known_papers(papers))
    print(*changes, "", sep="\n")
    return results


def present(results: "Results", out: Path, request: Request) -> None:
    from fedreplay.analysis.catalogue import known_papers
    from fedreplay.analysis.comparison_section import own_comparisons
    from fedreplay.analysis.grouping import selected
    from fedreplay.analysis.replication import replications_in
    from fedreplay.analysis.report import write_report
    from fedreplay.baselines import ALONE

    papers = known_papers(request.papers)
    replications = replications_in(results, papers)
    comparisons = own_comparisons(
        selected(results, request.where),
        papers,
        request.baseline,
        request.target,
        request.metric,
        request.names,
    )
    if not comparisons and (request.metric or request.names or request.where):
        raise FedreplayError(
            "--metric, --rename and --where apply to sweeps of your own, and these runs hold none; "
            "for a table of a paper's runs, add --rows"
        )
    write_report(results, out, replications, comparisons)
    for replication in replications:
        print(replication.in_brief())
    for comparison in comparisons:
        print(f"\n{comparison.title}")
        show(comparison.table)
        print(comparison.caption, comparison.note)
    print(f"\nThe report is {out / 'report.md'}")
    if any(group.value("algorithm") == ALONE for each in comparisons for group in each.groups):
        print("For each client's gain over training alone, use fedreplay-report --by-client")


def present_by_client(results: "Results", out: Path, request: Request) -> None:
    from fedreplay.analysis.groups import data_note
    from fedreplay.analysis.joining import joinings
    from fedreplay.analysis.joining_page import write_joinings
    from fedreplay.analysis.joining_text import answer_lines, caption, table
    from fedreplay.analysis.lineups import selected_with_baselines

    found, remarks = joinings(selected_with_baselines(results, request.where), request.names)
    page = write_joinings(results, out, found, remarks)
    for joining in found:
        print(f"\n{joining.lineup.title}")
        show(table(joining))
        print(caption(joining), data_note(joining.lineup.groups))
        print("\nIs joining worth it?", *answer_lines(joining), sep="\n  ")
    print("", *remarks, f"The page is {page}. Its folder names the clients.", sep="\n")


def present_grid(
    results: "Results", out: Path, request: Request, rows: Sequence[str], columns: Sequence[str]
) -> None:
    from fedreplay.analysis.grid import grid
    from fedreplay.analysis.grid_files import as_text, write_grid
    from fedreplay.analysis.grouping import selected

    runs = selected(results, request.where)
    table = grid(runs, rows, columns, request.metric, request.names, request.baseline)
    paths = write_grid(table, out)
    show(as_text(table))
    print(table.caption, table.note)
    if added := table.layout.added:
        print(f"The labels also show {', '.join(added)}, to tell runs apart; --where picks some.")
    print("\nFiles:", *paths, sep="\n  ")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fedreplay-report", description=__doc__, epilog=EXAMPLE)
    parser.add_argument(
        "folders", nargs="*", help="results folders, or folders of exported CSV (default: results)"
    )
    parser.add_argument("--out", type=Path, help="default: report, inside the results folder")
    parser.add_argument(
        "--replace",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="take only these experiments or papers from the later folders, in place of their "
        "earlier or scaled-down runs in the first",
    )
    parser.add_argument(
        "--by-client",
        action="store_true",
        help="in place of the report: is joining worth it for each client, by name?",
    )
    parser.add_argument(
        "--paper", action="append", default=[], help="a paper of your own, by its import path"
    )
    parser.add_argument(
        "--target",
        type=float,
        help="an accuracy in percent, or an rmse (default: near the baseline's)",
    )
    parser.add_argument(
        "--metric",
        metavar="NAME[:min|:max]",
        help="any logged one (default: test_accuracy or test_rmse; the clients' with own models)",
    )
    for name, shape, meaning in (
        ("--baseline", "KEY=VALUE", "default: FedAvg with random selection"),
        ("--where", "KEY=A,B", "compare only the runs that have one of these values"),
        ("--rename", "OLD=NEW", "what to call a part, a dataset, a key or a metric"),
    ):
        parser.add_argument(
            name, nargs="+", action="extend", default=[], metavar=shape, help=meaning
        )
    for name, meaning in (
        ("--rows", "write one table for a paper, with these keys down its side, and no report"),
        ("--columns", "and these across its top"),
    ):
        parser.add_argument(
            name, type=_keys, action="extend", default=[], metavar="KEY,KEY", help=meaning
        )
    return parser


def _request(options: argparse.Namespace) -> Request:
    target = options.target
    if target is not None and not 0 < target < math.inf:
        raise FedreplayError(f"--target {target} must be an accuracy in percent, or an rmse")
    if options.columns and not options.rows:
        raise FedreplayError("--columns needs --rows, as in --rows algorithm")
    if options.rows and (target or options.paper):
        raise FedreplayError("--target and --paper are for the report, which --rows does not write")
    others = (target, options.paper, options.metric, options.baseline, options.rows)
    if options.by_client and any(others):
        raise FedreplayError(
            "--by-client compares with training alone, by the task's own metric; "
            "of the other options it takes only --where, --rename and --out"
        )
    # A bare name is a selector's.
    baseline = [text if "=" in text else f"selector={text}" for text in options.baseline]
    return Request(
        baseline=_pairs("--baseline", baseline),
        target=100 * target if target and target <= 1 else target,
        metric=options.metric,
        names=_pairs("--rename", options.rename),
        where={key: _values(text) for key, text in _pairs("--where", options.where).items()},
        papers=options.paper,
    )


def _pairs(option: str, texts: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = (piece.strip() for piece in text.partition("="))
        if not (key and equals) or (option == "--rename" and not value):
            raise FedreplayError(
                f"{option} takes pairs such as a=b, not {text!r}; name folders before it"
            )
        if key in pairs:
            raise FedreplayError(f"{option} names {key} twice")
        pairs[key] = value
    return pairs


def _values(text: str) -> list[str]:
    """A list, such as [1,2], is one value."""
    return [value.strip() for value in re.split(r",(?![^\[]*\])", text)]


def _keys(text: str) -> list[str]:
    if not (keys := text.replace(",", " ").split()):
        raise argparse.ArgumentTypeError("name a key, such as algorithm")
    return keys
