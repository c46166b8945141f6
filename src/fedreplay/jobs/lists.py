"""Running a list of jobs as one sweep, and finding their runs afterwards."""

import shlex
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedreplay.description import short_hash
from fedreplay.errors import FedreplayError
from fedreplay.jobs.configuration import compose_job, refuse_idle
from fedreplay.jobs.launching import composing, launch_each, quoted, with_paths_quoted
from fedreplay.jobs.sweeps import SweepError

if TYPE_CHECKING:
    from fedreplay.analysis.results import Results

Line = tuple[str, ...]  # one job's own overrides


def add_config_dir(parser: ArgumentParser) -> None:
    parser.add_argument("--config-dir", "-cd", type=Path, help="a config folder of your own")


class JobList:
    """Jobs that all get the `shared` overrides."""

    def __init__(self, shared: Sequence[str], config_dir: Path | None = None) -> None:
        self.shared = with_paths_quoted(shared)
        if config_dir:
            if not config_dir.is_dir():
                raise FedreplayError(f"--config-dir {config_dir} is not a folder")
            self.shared.append(f"hydra.searchpath=[{quoted(f'file://{config_dir.resolve()}')}]")
        with composing():
            self.base = compose_job(self.shared)
        self.failures: list[SweepError] = []
        self._run_ids: dict[Line, str] = {}

    def refuse_idle(self, lines: Sequence[Line]) -> None:
        with composing():
            refuse_idle(lines, self.shared)

    def run(self, lines: Sequence[Line], *also: str) -> None:
        if not lines:
            return
        sweeps = Path(self.base.settings.results_dir).expanduser().absolute() / "sweeps"
        sweeps.mkdir(parents=True, exist_ok=True)  # which a cluster's nodes share
        with tempfile.TemporaryDirectory(dir=sweeps) as ledger:
            try:
                launch_each(lines, [*also, *self.shared, f"replay.ledger={quoted(ledger)}"])
            except SweepError as failure:
                self.failures.append(failure)
            entries = {line: Path(ledger, short_hash(shlex.join(line))) for line in lines}
            self._run_ids |= {
                k: entry.read_text() for k, entry in entries.items() if entry.exists()
            }

    def excuse(self, first: int, rule: str) -> None:
        """The failures from this place on are named, and no longer fail the command."""
        for failure in self.failures[first:]:
            which = str(failure).removeprefix("error: ")
            print(f"{rule}, and {which}", file=sys.stderr, flush=True)
        del self.failures[first:]

    def results(self) -> "Results":
        from fedreplay.tracking.export import export
        from fedreplay.tracking.store import Store

        settings = self.base.settings
        return export(Store(settings.results_dir), settings.experiment)

    def runs_of(
        self, results: "Results", lines: Sequence[Line], failed: bool = False
    ) -> dict[Line, str]:
        """The run that finished for each line, or with `failed`, that ended in any way."""
        runs = results.runs
        ended = set(runs.loc[(runs["status"] == "FINISHED") | failed, "run"])
        named = {line: self._run_ids.get(line, "")[:12] for line in lines}
        return {line: run for line, run in named.items() if run in ended}
