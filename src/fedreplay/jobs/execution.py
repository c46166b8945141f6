"""One run: skipped if it is finished, resumed if it broke, and else played and recorded."""

import json
import logging
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from tqdm import tqdm

from fedreplay.agents.account import account_of, bare_jid
from fedreplay.agents.local import LocalAgents, address
from fedreplay.data.dataset import Dataset
from fedreplay.data.partitions import PartitionSettings, partition, resolved
from fedreplay.data.sources import load_dataset
from fedreplay.description import short_hash
from fedreplay.errors import FedreplayError
from fedreplay.federation.server import Federation, OnRound
from fedreplay.formats import FORMAT
from fedreplay.imports import uncollected
from fedreplay.jobs.arms import changes_for_data, matching_arm
from fedreplay.jobs.compositions import once
from fedreplay.jobs.configuration import Job
from fedreplay.jobs.provenance import own_configs, typed_command
from fedreplay.learning.workers import Workers
from fedreplay.reading import READS, own_modules
from fedreplay.rounds.finishing import Metrics
from fedreplay.settings import Settings
from fedreplay.simulation import assemble, simulate
from fedreplay.tracking import own_files
from fedreplay.tracking.artifacts import run_tables, write_artifacts
from fedreplay.tracking.cache import cached
from fedreplay.tracking.command import exact_arguments
from fedreplay.tracking.earlier import Earlier, earlier_run, released_checkpoint
from fedreplay.tracking.environment import environment
from fedreplay.tracking.headline import progress, summary
from fedreplay.tracking.identity import named_files, own_sources, package_hash, source_hash
from fedreplay.tracking.notes import NOTE, first_note
from fedreplay.tracking.recorder import Recorder
from fedreplay.tracking.store import RECORD, Store
from fedreplay.validation import validate

log = logging.getLogger(__name__)


class DivergedBeforeError(FedreplayError):
    """The same run diverged, and would do so again."""


@dataclass(frozen=True)
class _Facts:
    """What a run's record needs of its data."""

    name: str
    note: str
    fingerprint: str
    partition: PartitionSettings
    clients: int


def execute(job: Job, local: LocalAgents | None, bar_line: int = 0) -> str:
    """Return one line on how the run ended."""
    s, configs = job.settings, own_configs(job)
    dataset = load_dataset(s.data, s.data_dir, s.seed)
    job, record = _identified(job, _facts(s, dataset))
    s = job.settings
    if local:
        local.prepare(s, Workers(s.workers).count)
    known_files = own_sources(s.part_nodes) | named_files(s.part_nodes)
    tags = {name: record[name] for name in ("identity", "setting", "source", "dataset")}
    tags |= {"dataset_note": dataset.note, "asked_at": f"{time.time():.3f}"}

    store = _store(s)
    with store.claim(record["identity"], job.name):
        earlier = earlier_run(store, record["identity"])
        if outcome := _repeated(job, store, earlier):
            return outcome
        _say_once(dataset.found)
        if dataset.name.startswith("covid_xray"):
            _say_once(dataset.note)
        saved = earlier.checkpoint or released_checkpoint(store, job.description, dataset)
        READS.add(saved.state["files"] if saved else {})
        memories = store.memories(record["identity"])
        if not saved:
            shutil.rmtree(memories, ignore_errors=True)
        federation = assemble(s, dataset, cache=partial(cached, store, s), memories=memories)
        tags |= environment(federation.workers.device.type == "cuda")
        tags[NOTE] = first_note(typed_command(job, federation.workers.count))
        params = {**job.description.params, RECORD: json.dumps(record)}
        recorder = Recorder(store, federation, lambda: READS.files() | known_files)
        with recorder.begin(job.name, params, tags, saved):
            _enter_in_ledger(job, recorder.run_id)
            own_files.keep(store, recorder.run_id, configs)
            if earlier.failed and not s.agents.role:  # this attempt takes its row
                store.client.delete_run(earlier.failed.info.run_id)
            _play_with_bar(federation, recorder, local, job.name, bar_line)
            _finish(federation, recorder)
    return f"{job.name}: {summary(recorder.history[-1][2])}"


def recall(job: Job) -> str | None:
    """What `execute` would say or raise, if it would find that the run has ended before."""
    s = job.settings
    facts = once(
        repr((s.data, s.data_dir, s.seed, s.partition, s.clients, s.agents.allowed)),
        lambda: _facts(s, load_dataset(s.data, s.data_dir, s.seed)),
    )
    job, record = _identified(job, facts)
    return _repeated(job, _store(s), earlier_run(_store(s), record["identity"]))


def _store(s: Settings) -> Store:
    return once(("store", s.results_dir), lambda: Store(s.results_dir))


def _repeated(job: Job, store: Store, earlier: Earlier) -> str | None:
    run = earlier.finished or earlier.diverged
    # What clients on other hosts hold is not known, so it is part of no identity.
    if not run or job.settings.force or job.settings.agents.role:
        return None
    # Going back to an earlier version of one's code makes its runs the newest again.
    store.client.set_tag(run.info.run_id, "asked_at", f"{time.time():.3f}")
    _enter_in_ledger(job, run.info.run_id)
    if earlier.diverged:
        raise DivergedBeforeError(f"{run.data.tags['error']} (as before; force=true repeats it)")
    return f"{job.name}: {summary(run.data.metrics)} (finished before; force=true repeats it)"


def _facts(s: Settings, dataset: Dataset) -> _Facts:
    deal = resolved(s.partition, dataset)
    clients = s.clients or len(s.agents.allowed) or len(partition(dataset, None, deal, s.seed))
    return _Facts(dataset.name, dataset.note, short_hash(dataset.fingerprint), deal, clients)


def _identified(job: Job, data: _Facts) -> tuple[Job, dict[str, str]]:
    """The job as it is on its data, and its run's record."""
    job = replace(job, settings=replace(job.settings, partition=data.partition))
    changes, arm = changes_for_data(job), matching_arm(job)
    job = replace(job, settings=replace(job.settings, clients=data.clients, arm=arm))
    validate(job.settings)
    return job, _record(job, data) | {"changes": changes}


def _record(job: Job, data: _Facts) -> dict[str, str]:
    s = job.settings
    setting = job.description.setting(data.fingerprint)
    source = source_hash(s.part_nodes, agents=s.runtime == "agents")
    return {
        "format": str(FORMAT),
        "identity": short_hash(setting, s.seed, source),
        "setting": setting,
        "source": source,
        "package": package_hash(),
        "own_parts": " ".join(sorted(own_modules(s.part_nodes))),
        "dataset": data.name,
        "dataset_note": data.note,
        "fingerprint": data.fingerprint,
        "folder": str(Path.cwd()),
        "arguments": exact_arguments(s.part_nodes),
    }


def _enter_in_ledger(job: Job, run_id: str) -> None:
    if job.replay.ledger:
        Path(job.replay.ledger, short_hash(job.replay.job)).write_text(run_id)


@cache
def _say_once(text: str) -> None:
    if text:
        log.info("%s", text)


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
        position=line,
        disable=None,  # unless it goes to a terminal
        mininterval=0.5,
    ) as bar:

        def on_round(round: int, metrics: Metrics) -> None:
            recorder.record(round, metrics)
            if text := progress(metrics):
                bar.set_postfix_str(text, refresh=False)
            bar.update()

        _play(federation, on_round, recorder.run_id, local)


def _play(
    federation: Federation, on_round: OnRound, run_id: str, local: LocalAgents | None
) -> None:
    s = federation.settings
    if s.runtime == "simulation":
        simulate(federation, on_round)
        return
    from fedreplay.agents.loop import serve

    if local:
        serve(
            local.account(),
            [address(i) for i in range(s.clients or 0)],
            federation,
            on_round,
            run_id,
            local,
        )
    else:
        allowed = [bare_jid("agents.allowed", jid) for jid in s.agents.allowed]
        serve(account_of(s.agents), allowed, federation, on_round, run_id)


def _finish(federation: Federation, recorder: Recorder) -> None:
    tables = run_tables(federation, recorder.history)
    tags = {
        "weights_sha256": federation.weights_sha256(),
        "training_path": "+".join(sorted(federation.paths)) or "none",
        "best_round": str(federation.monitor.best_round),
        "threads": str(federation.workers.count),
    }
    with tempfile.TemporaryDirectory() as folder:
        write_artifacts(Path(folder), federation, tables)
        if federation.settings.pictures and federation.settings.train:
            with uncollected():
                from fedreplay.analysis.run_pictures import draw_run

            draw_run(Path(folder), tables, federation.dataset, federation.edges[0].shards)
        recorder.finish(tags, folder)
