"""fedreplay-leaderboard: all selectors, or all algorithms, on several problems, tuned alike."""

import argparse
import shlex
from collections.abc import Iterator, Sequence

from fedreplay.commands.tune import compare_tuned
from fedreplay.errors import FedreplayError
from fedreplay.jobs.choices import key
from fedreplay.jobs.climbing import around, climb
from fedreplay.jobs.configuration import options as config_options
from fedreplay.jobs.console import command, count
from fedreplay.jobs.lists import JobList, Line, add_config_dir

SELECTORS = (
    "random",
    "round_robin",
    "greedy",
    "dqn",
    "oort",
    "power_of_choice",
    "cheap_power_of_choice",
    "fedcs",
)
# With one edge there is no transfer, so the paper's DRFT is `dqn`, and its TDRFT is `tdrf`.
METHODS = (
    *(f"selector={name}" for name in SELECTORS),
    "method=tdrf",
    "method=rr",
    "method=rs",
    "aggregator=median",
)
CONDITIONS = ("clean", "skewed_labels", "slow_and_absent", "poisoning")
DATA = {
    "selectors": ("fashion_mnist", "covid_xray"),
    "algorithms": ("fashion_mnist", "heart_disease", "shakespeare"),
}
# A pre-trained network is only fine-tuned.
RATES, XRAY_RATES = (0.03, 0.1, 0.3), (0.001, 0.003, 0.01)

SKEWS = (
    ("partition=class_dirichlet", "partition.alpha=0.1"),
    ("partition=classes", "partition.classes=2"),
)
HAS_CLIENTS = ("heart_disease", "shakespeare")  # so nothing is dealt out
LADDER = tuple(f"lr={digit * 10.0**power:g}" for power in range(-7, 5) for digit in (1, 3))
FIRST_RATE, FIRST_RATES = "lr=0.1", {"heart_disease": "lr=0.03", "shakespeare": "lr=3"}
STEPS = 7  # along the ladder, either way from the first rate
LEFT_OUT = {("shakespeare", "fedbn"): "an LSTM has no batch norm, so it would be FedAvg"}
# In one place nobody is picked. Two steps a speaker are about the work of a federated round.
ADAPTED = {("shakespeare", "centralized"): ("share_per_round=1", "local_steps=2")}


def main() -> None:
    options = _parser().parse_intermixed_args()
    with command():
        board = _board(options)
        name = "leaderboard" if board == "selectors" else "algorithm_leaderboard"
        jobs = JobList([f"experiment={name}", *options.overrides], options.config_dir)
        datasets = options.data or DATA[board]
        if board == "selectors":
            tried = _selectors(datasets, options.condition or CONDITIONS, options.selector)
            runs = len(tried) * (len(RATES) + options.seeds)
            print(f"{runs} runs; finished ones are skipped.", flush=True)
        else:
            tried = _algorithms(jobs, datasets, options.algorithm, options.seeds)
        compare_tuned(jobs, tried, 1, options.seeds, name, divergence_is_a_result=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fedreplay-leaderboard", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for fedreplay, for every run")
    parser.add_argument(
        "--board", choices=list(DATA), help="default: selectors, unless --algorithm is given"
    )
    for kind in ("selector", "algorithm"):
        parser.add_argument(
            f"--{kind}", action="append", default=[], help=f"one's own: 'my_file.Mine +{kind}.x=1'"
        )
    parser.add_argument("--data", action="append", help="default: all of the board's")
    parser.add_argument(
        "--condition", action="append", choices=CONDITIONS, help="of selectors; default: all"
    )
    parser.add_argument("--seeds", type=count, default=5)
    add_config_dir(parser)
    return parser


def _board(options: argparse.Namespace) -> str:
    board: str = options.board or ("algorithms" if options.algorithm else "selectors")
    others = ("selector", "condition") if board == "algorithms" else ("algorithm",)
    for option in others:
        if getattr(options, option):
            raise FedreplayError(f"--{option} is not for the leaderboard of {board}; leave it out")
    if fixed := {"lr", "seed", "data", board.removesuffix("s")} & set(map(key, options.overrides)):
        raise FedreplayError(f"leave out {min(fixed)}=; the leaderboard sets it. See --help")
    return board


def _own(kind: str, texts: Sequence[str]) -> list[Line]:
    return [tuple(shlex.split(f"{kind}={text}")) for text in texts]


def _selectors(
    datasets: Sequence[str], conditions: Sequence[str], own: Sequence[str]
) -> dict[Line, list[Line]]:
    """The rates that each method tries on each problem."""
    return {
        (f"data={data}", f"condition={condition}", *method): [
            (f"lr={lr}",) for lr in (XRAY_RATES if data == "covid_xray" else RATES)
        ]
        for data in datasets
        for method in [*_own("selector", own), *map(str.split, METHODS)]
        for condition in conditions
    }


def _algorithms(
    jobs: JobList, datasets: Sequence[str], own: Sequence[str], seeds: int
) -> dict[Line, list[Line]]:
    """Each one's best rate on each problem, and its two neighbours, which it has beaten."""
    cells = {data: list(dict.fromkeys(_cells(data, own))) for data in datasets}
    every = [cell for of_data in cells.values() for cell in of_data]
    jobs.refuse_idle([(*cell, FIRST_RATE) for cell in every])
    print(f"{len(every) * (3 + seeds)} runs or more; finished ones are skipped.", flush=True)
    for (data, name), why in LEFT_OUT.items():
        if data in datasets:
            print(f"{name} is left out on {data}: {why}.", flush=True)
    tried: dict[Line, list[Line]] = {}
    for data, of_data in cells.items():
        first = LADDER.index(FIRST_RATES.get(data, FIRST_RATE))
        ladders = [LADDER[first - STEPS : first + STEPS + 1]]
        best = climb(jobs, of_data, ladders)
        tried |= {cell: around([best[cell]], ladders) for cell in of_data}
    return tried


def _cells(data: str, own: Sequence[str]) -> Iterator[Line]:
    built_in = [
        (f"algorithm={name}", *ADAPTED.get((data, name), ()))
        for name in sorted(config_options("algorithm"))
        if (data, name) not in LEFT_OUT
    ]
    for problem in [()] if data in HAS_CLIENTS else SKEWS:
        for method in [*_own("algorithm", own), *built_in]:
            yield (f"data={data}", *problem, *method)
