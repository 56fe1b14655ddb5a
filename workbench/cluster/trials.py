"""A worker's part of a sweep: it takes one run a stretch further."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from distributed import Worker, WorkerPlugin, get_worker

from workbench.analysis.runs.sweeps import Status
from workbench.checkpoints.snapshot import Snapshot
from workbench.cluster.cores import sharing_cores
from workbench.cluster.parcels import Parcel
from workbench.cluster.settings import Settings, session_arguments
from workbench.data.owners import graph_of
from workbench.errors import NonFiniteError, WorkbenchError
from workbench.model.model import Model
from workbench.training.loop.batches import Data
from workbench.training.loop.epochs import Epochs
from workbench.training.loop.evaluation import Metrics
from workbench.training.session import TrainingSession
from workbench.training.step.state import State
from workbench.training.step.trainer import trainer_of

_REPORT_SECONDS = 0.25
_opening = threading.Lock()


class Job(NamedTuple):
    model: Model
    runs: Sequence[Settings]
    data: Data
    validation: Data | None
    metrics: Metrics | None

    def epochs_of(self, session: TrainingSession, settings: Settings) -> Epochs:
        batch_size, shuffle = settings.get("batch_size"), settings.get("shuffle", True)
        return Epochs(
            trainer_of(session),
            self.data,
            batch_size,
            self.validation,
            metrics=self.metrics,
            shuffle=shuffle,
        )


def reopened(model: Model, settings: Settings, snapshot: Snapshot | None) -> TrainingSession:
    session = TrainingSession(model, **session_arguments(settings))
    if snapshot is not None:
        parameters = {**session.get_parameters(), **snapshot.parameters}
        session.restore(replace(snapshot, parameters=parameters))
    return session


def _without_frozen(session: TrainingSession) -> Snapshot:
    snapshot = session.snapshot()
    moving = {*snapshot.gradients, *graph_of(session).running_statistics}
    return replace(
        snapshot, parameters={n: x for n, x in snapshot.parameters.items() if n in moving}
    )


class Depot(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, and to any that replaces a dead one."""

    def __init__(self, parcel: Parcel[Job]) -> None:
        self._content: Parcel[Job] | Job = parcel
        self.withdrawn = False

    def job(self) -> Job:
        with _opening:
            if isinstance(self._content, Parcel):
                self._content = self._content.open()
            return self._content

    def teardown(self, worker: Worker) -> None:
        """Dask cannot cancel a running task, so the tasks look at this between steps."""
        self.withdrawn = True


@dataclass(frozen=True)
class Stretch:
    """From `start` to the end of `epoch`, or for as far as `seconds` reach."""

    depot: str
    topic: str
    run: int
    start: Snapshot | None
    epoch: int
    seconds: float


class Outcome(NamedTuple):
    snapshot: Snapshot | None = None
    status: Status = "running"
    message: str = ""
    seconds: float = 0.0


class _Reporter:
    def __init__(self, stretch: Stretch, state: State) -> None:
        self._stretch, self._state, self._due = stretch, state, 0.0
        self._steps, self._epochs = len(state.losses), len(state.metrics)

    def report_if_due(self) -> None:
        if time.monotonic() < self._due:
            return
        state, stretch = self._state, self._stretch
        news: dict[str, Any] = {
            "depot": stretch.depot,
            "run": stretch.run,
            "steps_before": self._steps,
            "losses": state.losses[self._steps :].tobytes(),
            "epochs_before": self._epochs,
            "metrics": state.metrics[self._epochs :],
            "part_of_epoch": state.position.part_of_epoch,
        }
        get_worker().log_event(stretch.topic, news)
        self._steps, self._epochs = len(state.losses), len(state.metrics)
        self._due = time.monotonic() + _REPORT_SECONDS


def train(stretch: Stretch) -> Outcome:
    """The same stretch always leads the same way, so Dask may repeat it on another worker."""
    depot = get_worker().plugins.get(stretch.depot)
    if not isinstance(depot, Depot):  # the sweep was interrupted while this task waited
        return Outcome(stretch.start)
    started, job = time.monotonic(), depot.job()
    settings = job.runs[stretch.run]
    status: Status = "running"
    with sharing_cores(), reopened(job.model, settings, stretch.start) as session:
        try:
            _advance(session, job.epochs_of(session, settings), stretch, depot)
            message = ""
        except NonFiniteError as error:
            status, message = "diverged", str(error)
        except Exception as error:  # perhaps in the user's own loss or metric
            status, message = "failed", in_words(error)
        return Outcome(_without_frozen(session), status, message, time.monotonic() - started)


def _advance(session: TrainingSession, loop: Epochs, stretch: Stretch, depot: Depot) -> None:
    state, deadline = trainer_of(session).state, math.inf
    reporter = _Reporter(stretch, state)
    while state.position.epoch < stretch.epoch and not depot.withdrawn:
        reporter.report_if_due()
        loop.step()
        deadline = min(deadline, time.monotonic() + stretch.seconds)  # compiling does not count
        # Data that comes as batches has no position to continue from.
        if time.monotonic() >= deadline and (loop.batch_size or not state.position.samples_done):
            return


def in_words(error: BaseException) -> str:
    return str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"
