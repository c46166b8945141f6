"""One run: skipped if it is finished, resumed if it broke, and else played and recorded."""

import logging
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tqdm import tqdm

from fedreplay.agents.account import account_of, bare_jid
from fedreplay.agents.local import LocalAgents, address
from fedreplay.data.dataset import Dataset
from fedreplay.data.partitions import partition
from fedreplay.data.sources import load_dataset
from fedreplay.jobs.configuration import PARTS, Job, deciding, matching_arm
from fedreplay.learning.weights import sha256
from fedreplay.learning.workers import Workers
from fedreplay.rounds.finishing import Metrics
from fedreplay.settings import Settings
from fedreplay.simulation import assemble, simulate
from fedreplay.simulation.federation import Federation, OnRound
from fedreplay.tracking.artifacts import run_tables, write_artifacts
from fedreplay.tracking.cache import cached
from fedreplay.tracking.environment import environment
from fedreplay.tracking.identity import short_hash, source_hash
from fedreplay.tracking.recorder import Recorder
from fedreplay.tracking.store import Store
from fedreplay.validation import validate

log = logging.getLogger(__name__)


def execute(job: Job, local: LocalAgents | None, bar_line: int = 0) -> str:
    """Return one line on how the run ended."""
    s = job.settings
    source = source_hash({kind: getattr(s, kind) for kind in PARTS}, s.runtime == "agents")
    dataset = load_dataset(s.data, s.data_dir, s.seed)
    job = replace(job, settings=replace(_counted(s, dataset), arm=matching_arm(job)))
    s = job.settings
    if local:
        local.prepare(s, Workers(s.workers).count)
    params = job.params | {"clients_per_round": str(s.cohort(s.smallest_edge))}
    setting = short_hash(deciding(params), dataset.fingerprint)
    identity = short_hash(setting, s.seed, source)
    tags = {"identity": identity, "setting": setting, "source": source}
    tags |= {"dataset": dataset.name, "dataset_note": dataset.note}
    asked = {"asked_at": f"{time.time():.3f}", "asked_as": job.asked_as}
    tags |= asked

    store = Store(s.results_dir)
    with store.claim(identity, job.name):
        earlier = [] if s.force else store.runs(f"tags.identity = '{identity}'")
        if finished := [run for run in earlier if run.info.status == "FINISHED"]:
            # Going back to an earlier version of one's code makes its runs the newest again.
            for name, value in asked.items():
                store.client.set_tag(finished[0].info.run_id, name, value)
            summary = _summary(finished[0].data.metrics)
            return f"{job.name}: {summary} (finished before; force=true repeats it)"
        if dataset.name.startswith("covid_xray") and dataset.note:
            _say_once(dataset.note)
        federation = assemble(s, dataset, cache=partial(cached, store, s))
        tags |= environment(federation.workers.device.type == "cuda")
        with Recorder(
            store, federation, job.name, params, tags, next(iter(earlier), None)
        ) as recorder:
            _play_with_bar(federation, recorder, local, job.name, bar_line)
            _finish(federation, recorder)
    return f"{job.name}: {_summary(recorder.history[-1][2])}"


@cache
def _say_once(note: str) -> None:
    log.info(note)


def _counted(s: Settings, dataset: Dataset) -> Settings:
    given = s.clients or len(s.agents.allowed)
    counted = replace(s, clients=given or len(partition(dataset, None, s.partition, s.seed)))
    validate(counted)
    return counted


def _play_with_bar(
    federation: Federation, recorder: Recorder, local: LocalAgents | None, name: str, line: int
) -> None:
    total, done = federation.settings.rounds, federation.rounds_done
    layout = "{desc} {bar} round {n}/{total} [{elapsed}<{remaining}{postfix}]"
    with tqdm(
        desc=name[:48],
        total=total,
        initial=done,
        bar_format=layout,
        leave=False,
        position=line if sys.stderr.isatty() else 0,
        mininterval=0.5,
    ) as bar:

        def on_round(round: int, metrics: Metrics) -> None:
            recorder.record(round, metrics)
            if "val_accuracy" in metrics:
                bar.set_postfix_str(f"validation {metrics['val_accuracy']:.1%}", refresh=False)
            bar.update()

        _play(federation, on_round, local)


def _play(federation: Federation, on_round: OnRound, local: LocalAgents | None) -> None:
    s = federation.settings
    if s.runtime == "simulation":
        simulate(federation, on_round)
        return
    from fedreplay.agents.server import serve

    if local:
        serve(
            local.account(),
            [address(i) for i in range(s.clients or 0)],
            federation,
            on_round,
            local,
        )
    else:
        allowed = [bare_jid("agents.allowed", jid) for jid in s.agents.allowed]
        serve(account_of(s.agents), allowed, federation, on_round)


def _finish(federation: Federation, recorder: Recorder) -> None:
    tables = run_tables(federation, recorder.history)
    tags = {
        "weights_sha256": sha256(federation.final_weights()),
        "training_path": "+".join(sorted(federation.paths)) or "none",
        "best_round": str(federation.monitor.best_round),
        "threads": str(federation.workers.count),
    }
    with tempfile.TemporaryDirectory() as folder:
        write_artifacts(Path(folder), federation, tables)
        if federation.settings.pictures and federation.settings.train:
            from fedreplay.analysis.run_pictures import draw_run

            draw_run(Path(folder), tables, federation.dataset, federation.edges[0].shards)
        recorder.finish(tags, folder)


def _summary(metrics: Metrics) -> str:
    for name, label in (("test_accuracy", "test"), ("val_accuracy", "validation")):
        if name in metrics:
            return f"{label} accuracy {metrics[name]:.2%}"
    return f"reward {metrics['reward']:.2f} at the end" if "reward" in metrics else "finished"
