"""One run's record in MLflow, and its checkpoint."""

import json
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from mlflow.entities import Metric, Param, Run, RunTag

from fedreplay.errors import DivergedError
from fedreplay.formats import FORMAT
from fedreplay.rounds.finishing import Metrics
from fedreplay.simulation.federation import Federation
from fedreplay.tracking.states import load_state, save_state
from fedreplay.tracking.store import Store

log = logging.getLogger(__name__)

WORK_PER_SAVE = 100  # seconds of work for each of saving: under 2%, even with the last round's
BYTES_PER_SECOND = 1e8  # a guess, until the first checkpoint has been timed
MAX_TEXT = 5000


class Recorder:
    """Resumes `broken` if it left a checkpoint, and else starts a new run.

    Metrics reach MLflow only after the checkpoint that holds them, with the same timestamps each
    time. So a resumed run neither lacks nor doubles any.
    """

    def __init__(
        self,
        store: Store,
        federation: Federation,
        name: str,
        params: Mapping[str, str],
        tags: Mapping[str, str],
        broken: Run | None,
    ) -> None:
        self._store, self._federation, self._client = store, federation, store.client
        self.history: list[tuple[int, int, Metrics]] = []  # round, timestamp, metrics
        size = sum(tensor.nbytes for tensor in federation.final_weights().values())
        self._sent, self._next_save = (
            0,
            time.perf_counter() + WORK_PER_SAVE * size / BYTES_PER_SECOND,
        )
        self._can_resume = all(edge.can_resume for edge in federation.edges)
        saved = load_state(store.checkpoint(broken.info.run_id)) if broken else None
        if broken and saved:
            self.run_id = broken.info.run_id
            federation.load_state_dict(saved["federation"])
            self.history, self._sent = json.loads(saved["history"]), saved["sent"]
            self._client.update_run(self.run_id, "RUNNING")
            self._client.log_batch(self.run_id, tags=[RunTag(*item) for item in tags.items()])
            if "error" in broken.data.tags:
                self._client.delete_tag(self.run_id, "error")
            log.info("%s: resuming after round %d", name, federation.rounds_done)
            return
        experiment = store.experiment_id(federation.settings.experiment)
        run = self._client.create_run(experiment, None, {**tags, "format": str(FORMAT)}, name)
        self.run_id = run.info.run_id
        self._client.log_batch(self.run_id, params=[Param(*item) for item in params.items()])
        self.history = [
            (episode, _now(), {f"practice_{name}": value for name, value in metrics.items()})
            for episode, metrics in enumerate(federation.practice, 1)
        ]

    def __enter__(self) -> Self:
        return self

    def record(self, round: int, metrics: Metrics) -> None:
        if metrics:
            self.history.append((round, _now(), metrics))
        settings, start = self._federation.settings, time.perf_counter()
        checkpoint = self._store.checkpoint(self.run_id)
        # `finish` sends all metrics, so it must not leave an older checkpoint to resume from.
        outdated = round == settings.rounds and checkpoint.exists()
        # Agents take long over a round, and their server must restart from the last one.
        if start >= self._next_save or outdated or settings.runtime == "agents":
            if self._can_resume:
                state = {"history": json.dumps(self.history), "sent": self._sent}
                federation = {"federation": self._federation.state_dict()}
                save_state(checkpoint, state | federation)
            self._send()
            self._next_save = start + WORK_PER_SAVE * (time.perf_counter() - start)

    def finish(self, tags: Mapping[str, str], artifacts: str) -> None:
        self._send()
        self._client.log_artifacts(self.run_id, artifacts)
        self._client.log_batch(self.run_id, tags=[RunTag(*item) for item in tags.items()])
        self._client.set_terminated(self.run_id, "FINISHED")
        self._store.checkpoint(self.run_id).unlink(missing_ok=True)

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if error is None:
            return
        with suppress(Exception):  # a full disk may be the very cause, which must not be hidden
            if isinstance(error, DivergedError):
                self._store.checkpoint(self.run_id).unlink(missing_ok=True)
                self._send()
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            self._client.set_terminated(self.run_id, status)
            self._client.set_tag(
                self.run_id, "error", (str(error) or type(error).__name__)[:MAX_TEXT]
            )

    def _send(self) -> None:
        unsent = [
            Metric(name, value, timestamp, round)
            for round, timestamp, metrics in self.history[self._sent :]
            for name, value in metrics.items()
        ]
        self._client.log_batch(self.run_id, unsent)
        self._sent = len(self.history)


def _now() -> int:
    return time.time_ns() // 1_000_000
