"""fedreplay-leaderboard: all selectors on two datasets under four conditions, tuned alike."""

import argparse
import shlex

from fedreplay.commands.tune import compare_tuned
from fedreplay.jobs.console import command, count
from fedreplay.jobs.lists import JobList, add_config_dir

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
DATA = ("fashion_mnist", "covid_xray")
# A pre-trained network is only fine-tuned.
RATES, XRAY_RATES = (0.03, 0.1, 0.3), (0.001, 0.003, 0.01)


def main() -> None:
    parser = argparse.ArgumentParser("fedreplay-leaderboard", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for fedreplay, for every run")
    parser.add_argument(
        "--selector", action="append", default=[], help="one's own: 'my_file.Mine +selector.x=1'"
    )
    parser.add_argument("--data", action="append", help=f"default: {' and '.join(DATA)}")
    parser.add_argument("--condition", action="append", choices=CONDITIONS, help="default: all")
    parser.add_argument("--seeds", type=count, default=5)
    add_config_dir(parser)
    options = parser.parse_intermixed_args()
    with command():
        jobs = JobList(["experiment=leaderboard", *options.overrides], options.config_dir)
        methods = [
            *(shlex.split(f"selector={own}") for own in options.selector),
            *map(str.split, METHODS),
        ]
        tried = {
            (f"data={data}", f"condition={condition}", *method): [
                (f"lr={lr}",) for lr in (XRAY_RATES if data == "covid_xray" else RATES)
            ]
            for data in options.data or DATA
            for method in methods
            for condition in options.condition or CONDITIONS
        }
        print(
            f"{len(tried) * (len(RATES) + options.seeds)} runs; finished ones are skipped.",
            flush=True,
        )
        compare_tuned(jobs, tried, 1, options.seeds, "leaderboard")
