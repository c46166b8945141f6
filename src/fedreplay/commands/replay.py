"""fedreplay-replay: one experiment's runs, its figures, and its table beside the paper's."""

import argparse
import itertools
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import joblib

from fedreplay.errors import FedreplayError
from fedreplay.jobs.arms import changes_for_data
from fedreplay.jobs.choices import key
from fedreplay.jobs.configuration import Replay
from fedreplay.jobs.console import command, count, show
from fedreplay.jobs.launching import composing
from fedreplay.jobs.lists import JobList, Line, add_config_dir


def main() -> None:
    parser = argparse.ArgumentParser("fedreplay-replay", description=__doc__)
    parser.add_argument("experiment", choices=[f"exp{number}" for number in range(1, 10)])
    parser.add_argument("overrides", nargs="*", help="as for fedreplay: profile=quick data=mnist5k")
    parser.add_argument("--seeds", type=count, default=1, help="how many, from seed 0")
    parser.add_argument("--controls", action="store_true", help="our own arms too")
    parser.add_argument("--control-seeds", type=count, help="default: as many as --seeds")
    add_config_dir(parser)
    options = parser.parse_intermixed_args()
    with command():
        jobs = JobList([f"experiment={options.experiment}", *options.overrides], options.config_dir)
        replay, given = jobs.base.replay, set(map(key, options.overrides))
        if "seed" in given and options.seeds > 1:
            raise FedreplayError("give a count of seeds or seed=, not both")
        control_seeds = (options.control_seeds or options.seeds) * options.controls
        seeds = dict.fromkeys(replay.arms, options.seeds) | dict.fromkeys(
            replay.controls, control_seeds
        )
        lines = dict(_lines(replay, seeds, given))
        jobs.refuse_idle(list(lines))
        seconds = replay.seconds * options.seeds + replay.control_seconds * control_seeds
        print(
            f"{options.experiment}, profile {jobs.base.settings.profile}: {len(lines)} "
            f"run{'s' * (len(lines) > 1)}, about {_duration(seconds)} on two cores at its own "
            "settings. Finished runs are skipped.",
            flush=True,
        )
        with composing():
            if changes := changes_for_data(jobs.base):
                print(f"On this data it takes {changes}.", flush=True)
        timed = [line for line, arm in lines.items() if "timed=true" in replay.overrides(arm)]
        jobs.run([line for line in lines if line not in timed])
        jobs.run(timed, *["timed=true"] * ("timed" not in given))
        _present(options.experiment, jobs, lines)
        for failure in jobs.failures:
            raise failure


def _lines(replay: Replay, seeds: dict[str, int], given: set[str]) -> Iterator[tuple[Line, str]]:
    """Each run, with its arm. Early seeds finish first, and cores work on different seeds, since
    the runs of one seed wait for the one that pre-trains their model."""
    cores = int(joblib.cpu_count())
    for first in range(0, max(seeds.values()), cores):
        for arm, number in seeds.items():
            axes = replay.axes(arm).items()
            grid = [[f"{axis}={v}" for v in values] for axis, values in axes if axis not in given]
            some = [f"seed={seed}" for seed in range(first, min(first + cores, number))]
            for line in itertools.product([f"arm={arm}"], *grid, some):
                yield line, arm


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def _present(name: str, jobs: JobList, lines: dict[Line, str]) -> None:
    from fedreplay.analysis import plots
    from fedreplay.analysis.experiment import experiment, possible
    from fedreplay.analysis.study import Study
    from fedreplay.csv_files import read_csv

    results, runner = jobs.results(), experiment(name)
    arms = {run: lines[line] for line, run in jobs.runs_of(results, list(lines)).items()}
    runs = results.runs[results.runs["run"].isin(arms)]
    if runs.empty or jobs.base.settings.tuning:
        return
    asked = runs["run"].map(arms)
    study = Study(
        results, name, runs.assign(arm=asked), modified=bool((runs["arm"] != asked).any())
    )
    with resources.as_file(resources.files("fedreplay.reference") / "claims.csv") as path:
        reference = read_csv(
            path, ("paper", "experiment", "claim", "reported", "profile", "verdict", "note")
        )
    scale = ", scaled down" * (study.first("scaled_down") == "true") + ", modified" * study.modified
    print(f"\n{name}: {runner.title} ({study.first('dataset')}{scale})\n")
    show(runner.headlines(study, reference))
    print(*filter(None, (study.note, runner.remark(study))), sep="\n")
    if set(lines.values()) & set(jobs.base.replay.controls):
        for _, caption, table in possible(runner.controls, study):
            print(f"\n{caption}")
            show(table)
    folder = Path(jobs.base.settings.results_dir, "figures", study.first("dataset"))
    paths = [
        plots.save(figure, folder, figure_name) for figure_name, _, figure in runner.draw(study)
    ]
    print("\nFigures:", *paths, sep="\n  ")
