"""One run's record in MLflow, and its checkpoint."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from fedreplay.description import short_hash
from fedreplay.errors import DivergedError, FedreplayError
from fedreplay.federation.server import Federation
from fedreplay.learning.weights import byte_count
from fedreplay.reading import Files
from fedreplay.rounds.finishing import Metrics
from fedreplay.tracking import own_files
from fedreplay.tracking.headline import summary
from fedreplay.tracking.notes import NOTE, reason_for, with_result, without_reason
from fedreplay.tracking.states import save_state
from fedreplay.tracking.store import FILES, Store
from fedreplay.tracking.totals import in_words, totals

log = logging.getLogger(__name__)

WORK_PER_SAVE = 100  # seconds of work for each of saving: under 2%, even with the last round's
BYTES_PER_SECOND = 1e8  # a guess, until the first checkpoint has been timed
MAX_TEXT = 5000
DIVERGED = "diverged"  # a tag


@dataclass(frozen=True)
class Checkpoint:
    run_id: str
    state: dict[str, Any]
    in_place: bool = True  # or else it goes on as a new run


class Recorder:
    """Metrics reach MLflow only after the checkpoint that holds them, with the same timestamps each
    time. So a resumed run neither lacks nor doubles any."""

    def __init__(self, store: Store, federation: Federation, files: Callable[[], Files]) -> None:
        self._store, self._federation, self._client = store, federation, store.client
        self._files = files
        # Round, timestamp and metrics.
        self.history: list[tuple[int, int, Metrics]] = [
            (episode, _now(), {f"practice_{name}": value for name, value in metrics.items()})
            for episode, metrics in enumerate(federation.practice, 1)
        ]
        size = byte_count(federation.first_weights) * len(federation.edges)
        self._sent = 0
        self._next_save = time.perf_counter() + WORK_PER_SAVE * size / BYTES_PER_SECOND

    def begin(
        self,
        name: str,
        params: Mapping[str, str],
        tags: Mapping[str, str],
        saved: Checkpoint | None,
    ) -> Self:
        self._identity = tags["identity"]
        if saved:
            self._federation.load_state_dict(saved.state["federation"])
            self.history, self._sent = json.loads(saved.state["history"]), saved.state["sent"]
            log.info("%s: resuming after round %d", name, self._federation.rounds_done)
        if saved and saved.in_place:
            self.run_id = saved.run_id
            self._client.update_run(self.run_id, "RUNNING")
            before = self._client.get_run(self.run_id).data.tags
            # The user may have added to the description.
            self._tag({**tags, NOTE: without_reason(before.get(NOTE, "")) or tags[NOTE]})
            if "error" in before:
                self._client.delete_tag(self.run_id, "error")
            return self
        experiment = self._store.experiment_id(self._federation.settings.experiment)
        self.run_id = self._client.create_run(experiment, None, dict(tags), name).info.run_id
        self._client.log_batch(self.run_id, params=[Param(*item) for item in params.items()])
        self._name_dataset()
        self._list_files()  # now too, since a run that is killed has no end
        if saved:
            self._save()
            self._store.checkpoint(saved.run_id).unlink()
        return self

    def __enter__(self) -> Self:
        return self

    def record(self, round: int, metrics: Metrics) -> None:
        if metrics:
            self.history.append((round, _now(), metrics))
        settings, start = self._federation.settings, time.perf_counter()
        checkpoint = self._store.checkpoint(self.run_id)
        # `finish` sends all metrics, so it must not leave an older checkpoint to resume from.
        outdated = self._federation.is_over and checkpoint.exists()
        # Agents take long over a round, and their server must restart from the last one.
        if start >= self._next_save or outdated or settings.runtime == "agents":
            self._save()
            self._send()
            self._next_save = start + WORK_PER_SAVE * (time.perf_counter() - start)

    def finish(self, tags: Mapping[str, str], artifacts: str) -> None:
        self._send()
        self._list_files()
        self._client.log_artifacts(self.run_id, artifacts)
        (round, timestamp, last), sums = self.history[-1], totals(self.history)
        note = self._client.get_run(self.run_id).data.tags.get(NOTE, "")
        tags = {**tags, NOTE: with_result(note, summary(last), in_words(sums))}
        metrics = [Metric(*each, timestamp, round) for each in sums.items()]
        self._client.log_batch(self.run_id, metrics, tags=[RunTag(*each) for each in tags.items()])
        self._client.set_terminated(self.run_id, "FINISHED")
        self._drop_checkpoint()

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if error is None:
            return
        with suppress(Exception):  # a full disk may be the very cause, which must not be hidden
            if isinstance(error, DivergedError):
                self._drop_checkpoint()
                self._send()
                self._tag({DIVERGED: "true"})
            status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
            self._client.set_terminated(self.run_id, status)
            self._tag({"error": (str(error) or type(error).__name__)[:MAX_TEXT]})
            self._store.explain(self.run_id, reason_for(error))
            self._list_files()

    def _save(self) -> None:
        checkpoint = self._store.checkpoint(self.run_id)
        try:
            federation = self._federation.state_dict()
        except FedreplayError:
            if all(edge.can_resume for edge in self._federation.edges):
                raise
            checkpoint.unlink(missing_ok=True)
            return
        state = {
            "history": json.dumps(self.history),
            "sent": self._sent,
            "files": self._files(),
            "memories": [str(f.relative_to(self._store.folder)) for f in self._memory_files()],
            "federation": federation,
        }
        save_state(checkpoint, state)
        for edge in self._federation.edges:
            edge.memories.mark_checkpointed()

    def _memory_files(self) -> list[Path]:
        return [file for edge in self._federation.edges for file in edge.memories.files().values()]

    def _drop_checkpoint(self) -> None:
        self._store.checkpoint(self.run_id).unlink(missing_ok=True)
        shutil.rmtree(self._store.memories(self._identity), ignore_errors=True)

    def _tag(self, tags: Mapping[str, str]) -> None:
        self._client.log_batch(self.run_id, tags=[RunTag(*item) for item in tags.items()])

    def _list_files(self) -> None:
        if files := self._files():
            self._client.log_text(self.run_id, json.dumps(files, indent=1), FILES)
            # What a data function reads is the data, which must not reach a team's store.
            only_code = "data" in self._federation.settings.part_nodes
            copies = own_files.copies_of(files, only_code=only_code)
            own_files.keep(self._store, self.run_id, copies)

    def _name_dataset(self) -> None:
        data = self._federation.dataset
        named = Dataset(data.name, short_hash(data.fingerprint), source_type="code", source="{}")
        try:
            self._client.log_inputs(self.run_id, [DatasetInput(named)])
        except MlflowException:  # another job entered the dataset after MLflow had looked for it
            self._client.log_inputs(self.run_id, [DatasetInput(named)])

    def _send(self) -> None:
        unsent = [
            Metric(name, value, timestamp, round)
            for round, timestamp, metrics in self.history[self._sent :]
            for name, value in metrics.items()
        ]
        self._store.keep(self.run_id)
        if unsent:
            self._client.log_batch(self.run_id, unsent)
        self._sent = len(self.history)


def _now() -> int:
    return time.time_ns() // 1_000_000
