"""fedreplay-tune: tune each method of a sweep on validation data, with the same budget, then
compare the winners on fresh seeds."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedreplay.commands.report import Request, present
from fedreplay.errors import FedreplayError
from fedreplay.jobs.choices import key
from fedreplay.jobs.console import command, count
from fedreplay.jobs.launching import with_paths_quoted
from fedreplay.jobs.lists import JobList, Line, add_config_dir
from fedreplay.jobs.sweeps import DivergedJobsError
from fedreplay.jobs.tuning import choices, trials, tune_and_compare

EXAMPLE = "fedreplay-tune selector=random,oort clients_per_round=3 --try lr=0.01,0.1"


def main() -> None:
    parser = argparse.ArgumentParser("fedreplay-tune", description=__doc__, epilog=EXAMPLE)
    parser.add_argument(
        "overrides", nargs="*", help="as for fedreplay -m; each combination is a method"
    )
    parser.add_argument(
        "--try",
        dest="spaces",
        action="append",
        required=True,
        metavar="[NAME:]KEY=A,B",
        help="values to try for all methods, or for those that have NAME as a value",
    )
    parser.add_argument(
        "--budget", type=count, help="settings tried a method (default: the smallest space)"
    )
    parser.add_argument("--tuning-seeds", type=count, default=1)
    parser.add_argument("--seeds", type=count, default=5, help="of the winners")
    add_config_dir(parser)
    options = parser.parse_intermixed_args()
    with command():
        options.overrides = with_paths_quoted(options.overrides)
        swept = [override for override in options.overrides if len(choices([override])) > 1]
        tried = [text.partition("=")[0].rpartition(":")[2].lstrip("+") for text in options.spaces]
        if fixed := {"seed", *tried} & set(map(key, options.overrides)):
            raise FedreplayError(f"leave out {min(fixed)}=; tuning sets it")
        shared = [override for override in options.overrides if override not in swept]
        jobs = JobList(shared, options.config_dir)
        spaces = _spaces(choices(swept), options.spaces)
        compare_tuned(
            jobs, trials(spaces, options.budget), options.tuning_seeds, options.seeds, "tuned"
        )


def _spaces(methods: list[Line], texts: list[str]) -> dict[Line, list[Line]]:
    owned = [(text.partition("=")[0].rpartition(":")[0], text) for text in texts]
    names = {method: {override.partition("=")[2] for override in method} for method in methods}
    if unknown := {owner for owner, _ in owned if owner} - set().union(*names.values()):
        raise FedreplayError(f"--try names {min(unknown)}, which is none of the swept values")
    return {
        method: choices(
            [text.removeprefix(f"{o}:") for o, text in owned if not o or o in names[method]]
        )
        for method in methods
    }


def compare_tuned(
    jobs: JobList,
    tried: Mapping[Line, Sequence[Line]],
    tuning_seeds: int,
    seeds: int,
    name: str,
    *,
    divergence_is_a_result: bool = False,
) -> None:
    winners, final = tune_and_compare(jobs, tried, tuning_seeds, seeds)
    from fedreplay.analysis.metrics import metric_named
    from fedreplay.analysis.results import TEXT_COLUMNS, Results

    print(f"\nBest of {len(next(iter(tried.values())))} on validation data:")
    for method, winner in winners.items():
        value = metric_named(winner.metric).in_words(winner.value, 1)
        print(" ", *method, "->", *winner.point, f"({winner.metric} {value})")
    results = jobs.results()
    runs = results.runs[
        results.runs["run"].isin(jobs.runs_of(results, final, failed=True).values())
    ]
    if len(runs):
        folder = Path(jobs.base.settings.results_dir, name)
        tables = {table: [getattr(results, table)] for table in TEXT_COLUMNS}
        present(Results.of(runs.assign(arm=""), tables), folder, Request())
    only_diverged = all(isinstance(failure, DivergedJobsError) for failure in jobs.failures)
    if divergence_is_a_result and only_diverged and len(winners) == len(tried):
        jobs.excuse(0, "A seed that diverges is counted in its row")
    for failure in jobs.failures:
        raise failure
