"""Running a list of jobs as one sweep, and finding their runs afterwards."""

import shlex
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedreplay.jobs.configuration import Job, compose_job
from fedreplay.jobs.launching import composing, launch_each, with_paths_quoted
from fedreplay.jobs.sweeps import SweepError

if TYPE_CHECKING:
    from fedreplay.analysis.results import Results

Line = tuple[str, ...]  # one job's own overrides


class JobList:
    """Jobs that all get the `shared` overrides."""

    def __init__(self, shared: Sequence[str]) -> None:
        self.shared = with_paths_quoted(shared)
        self.base = self.job(())
        self.failures: list[SweepError] = []
        self._start = time.time() - 1

    def job(self, line: Line) -> Job:
        with composing():
            return compose_job([*line, *self.shared], sweeping=True)

    def run(self, lines: Sequence[Line], *also: str) -> None:
        try:
            if lines:
                launch_each(lines, [*also, *self.shared])
        except SweepError as failure:
            self.failures.append(failure)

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
        recent = runs[
            ((runs["status"] == "FINISHED") | failed)
            & (runs["asked_at"].astype(float) >= self._start)
        ]
        by_text = dict(zip(recent.get("asked_as", ()), recent["run"], strict=True))
        return {line: by_text[shlex.join(line)] for line in lines if shlex.join(line) in by_text}
