"""fedreplay-replay: an experiment's runs, its figures, and its numbers beside the paper's."""

import argparse
import itertools
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import joblib

from fedreplay.analysis import plots
from fedreplay.analysis.catalogue import (
    config_folder,
    known_papers,
    load_paper,
    paper_with,
    refuse_taken_names,
)
from fedreplay.analysis.claims import Judgement, judge
from fedreplay.analysis.exhibits import possible
from fedreplay.analysis.headlines import headlines
from fedreplay.analysis.paper import Paper
from fedreplay.analysis.study import Study
from fedreplay.errors import FedreplayError
from fedreplay.jobs.arms import changes_for_data
from fedreplay.jobs.choices import key
from fedreplay.jobs.climbing import climb
from fedreplay.jobs.configuration import Replay
from fedreplay.jobs.console import command, count, show
from fedreplay.jobs.launching import composing
from fedreplay.jobs.lists import JobList, Line, add_config_dir
from fedreplay.jobs.tuning import ONE_SPLIT, TUNED


def main() -> None:
    parser = argparse.ArgumentParser("fedreplay-replay", description=__doc__)
    parser.add_argument(
        "name", help="an experiment, or a paper for all of its own: exp2, flamas, my_paper"
    )
    parser.add_argument("overrides", nargs="*", help="as for fedreplay: profile=quick data=mnist5k")
    parser.add_argument("--seeds", type=count, default=1, help="how many, from seed 0")
    parser.add_argument("--controls", action="store_true", help="our own arms too")
    parser.add_argument("--control-seeds", type=count, help="default: as many as --seeds")
    parser.add_argument("--paper", help="the import path of your paper that has this experiment")
    add_config_dir(parser)
    options = parser.parse_intermixed_args()
    with command():
        if "seed" in map(key, options.overrides) and options.seeds > 1:
            raise FedreplayError("give a count of seeds or seed=, not both")
        paper, experiments = _asked_for(options.name, options.paper)
        config_dir = options.config_dir or config_folder(paper)
        lists = {
            name: JobList([f"experiment={name}", *options.overrides], config_dir)
            for name in experiments
        }
        for name, jobs in lists.items():
            _check(paper, name, jobs.base.replay)
        for name, jobs in lists.items():
            _present(paper, name, jobs, _run(name, jobs, options))
        for jobs in lists.values():
            for failure in jobs.failures:
                raise failure


def _asked_for(name: str, import_path: str | None) -> tuple[Paper, list[str]]:
    """The paper, and which of its experiments."""
    ours = known_papers()
    if not import_path and (home := paper_with(name, ours)):
        return home, [name]
    names = [paper.name for paper in ours]
    if not import_path and name.isidentifier() and name not in names and not find_spec(name):
        names += [each.name for paper in ours for each in paper.experiments]
        raise FedreplayError(
            f"{name} is no experiment, paper or module; choose from {', '.join(names)}, "
            "or name your own paper with --paper"
        )
    paper = load_paper(import_path or name)
    refuse_taken_names(paper, ours)
    experiments = [paper.experiment(name)] if import_path else paper.experiments
    return paper, [each.name for each in experiments]


def _check(paper: Paper, name: str, replay: Replay) -> None:
    """That a study can tell the experiment's runs apart."""
    if not replay.arms:
        raise FedreplayError(f"experiment/{name}.yaml has no replay.arms, so nothing would run")
    for arm in replay.arms | replay.controls:
        if "data" in [*map(key, replay.overrides(arm)), *replay.axes(arm)]:
            raise FedreplayError(
                f"arm {arm} of {name} sets data; give each dataset an experiment of its own"
            )
        replay.ladders(arm)  # which refuses a faulty replay.tune
        if undeclared := set(replay.axes(arm)) - set(paper.axes):
            raise FedreplayError(
                f"{name} sweeps {min(undeclared)}; add it to the axes of paper {paper.name}"
            )


def _run(name: str, jobs: JobList, options: argparse.Namespace) -> dict[Line, str]:
    """Returns each run's line, with its arm."""
    replay, given = jobs.base.replay, set(map(key, options.overrides))
    control_seeds = (options.control_seeds or options.seeds) if options.controls else 0
    seeds = dict.fromkeys(replay.arms, options.seeds)
    seeds |= dict.fromkeys(replay.controls, control_seeds)
    cells = dict(_cells(replay, given))
    lines = dict(_lines(cells, seeds))
    jobs.refuse_idle(list(lines))
    size = "1 run" if len(lines) == 1 else f"{len(lines)} runs"
    if seconds := replay.seconds * options.seeds + replay.control_seconds * control_seeds:
        size += f", about {_duration(seconds)} on two cores at its own settings"
    profile = jobs.base.settings.profile
    print(f"{name}, profile {profile}: {size}. Finished runs are skipped.", flush=True)
    with composing():
        if changes := changes_for_data(jobs.base):
            print(f"On this data it takes {changes}.", flush=True)
    if replay.tune:
        lines = dict(_lines(_tuned(jobs, cells, given), seeds))
    timed = [line for line, arm in lines.items() if "timed=true" in replay.overrides(arm)]
    jobs.run([line for line in lines if line not in timed])
    jobs.run(timed, *([] if "timed" in given else ["timed=true"]))
    return lines


def _cells(replay: Replay, given: set[str]) -> Iterator[tuple[Line, str]]:
    """Each arm at each point of its grid, with the arm's name."""
    for arm in replay.arms | replay.controls:
        grid = [overrides for axis, overrides in replay.axes(arm).items() if axis not in given]
        for cell in itertools.product([f"arm={arm}"], *grid):
            if not replay.skips(cell):
                yield cell, arm


def _tuned(jobs: JobList, cells: dict[Line, str], given: set[str]) -> dict[Line, str]:
    """The cells, each with the values that tuning chooses. One that the user gives is not tuned."""
    replay = jobs.base.replay
    own = [cell for cell, arm in cells.items() if arm in replay.arms]
    ladders = replay.ladders(cells[own[0]])
    if not (free := [name for name in ladders if name not in given]):
        return cells
    if "seed" in given:
        raise FedreplayError("leave out seed=, since tuning has a seed of its own; give --seeds")
    if not jobs.base.settings.train:
        raise FedreplayError("tuning is by results on validation data, so it needs train=true")
    print(f"First, trials choose each arm's {', '.join(free)} on validation data.", flush=True)
    best = climb(jobs, own, [ladders[name] for name in free])
    for cell, point in best.items():
        print(" ", *cell, "->", *point, flush=True)
    marks = TUNED if given.isdisjoint(ladders) else (ONE_SPLIT,)
    return {(*c, *best[c], *marks) if c in best else c: arm for c, arm in cells.items()}


def _lines(cells: Mapping[Line, str], seeds: dict[str, int]) -> Iterator[tuple[Line, str]]:
    """Each run, with its arm. Early seeds finish first, and cores work on different seeds, since
    the runs of one seed wait for the one that pre-trains their model."""
    cores = int(joblib.cpu_count())
    for first in range(0, max(seeds.values()), cores):
        for cell, arm in cells.items():
            for seed in range(first, min(first + cores, seeds[arm])):
                yield (*cell, f"seed={seed}"), arm


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


@plots.report_style()
def _present(paper: Paper, name: str, jobs: JobList, lines: dict[Line, str]) -> None:
    results, experiment = jobs.results(), paper.experiment(name)
    arms = {run: lines[line] for line, run in jobs.runs_of(results, list(lines)).items()}
    runs = results.runs[results.runs["run"].isin(arms)]
    if runs.empty or jobs.base.settings.tuning:
        return
    asked = runs["run"].map(arms)
    modified = bool((runs["arm"] != asked).any())
    study = Study(results, paper, name, runs.assign(arm=asked), modified)
    facts = [study.first("dataset")]
    if study.is_scaled_down:
        facts.append("scaled down")
    if modified:
        facts.append("modified")
    judgements = judge(experiment.claims, study)
    _refuse_unknown_arms(name, jobs.base.replay, judgements)
    print(f"\n{name}: {experiment.title} ({', '.join(facts)})\n")
    notes = filter(None, (study.note, experiment.remark(study)))
    print(*headlines(study, judgements), *notes, sep="\n")
    if set(lines.values()) & set(jobs.base.replay.controls):
        for table in possible(experiment.controls.items(), study):
            print(f"\n{table.caption}")
            show(table.content)
    folder = Path(jobs.base.settings.results_dir, "figures", study.first("dataset"))
    figures = possible(experiment.figures.items(), study)
    if paths := [plots.save(each.content, folder, each.name) for each in figures]:
        print("\nFigures:", *paths, sep="\n  ")


def _refuse_unknown_arms(name: str, replay: Replay, judgements: Sequence[Judgement]) -> None:
    """A misspelt arm would otherwise count as missing runs for ever."""
    known = replay.arms | replay.controls
    for each in judgements:
        missing = each.missing
        if missing and missing.experiment == name and missing.arm and missing.arm not in known:
            raise FedreplayError(
                f"claim {each.claim.text!r} reads the arm {missing.arm}, "
                f"but {name} has only {', '.join(known)}"
            )
