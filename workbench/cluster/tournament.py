"""The client's part of a sweep: which run goes on, and what is known of each."""

from __future__ import annotations

import math
import queue
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
from distributed import Client, Future, KilledWorker

from workbench.analysis.runs.sweeps import Board
from workbench.arrays import FLOAT32
from workbench.cluster.parcels import Parcel
from workbench.cluster.results import Run
from workbench.cluster.trials import Depot, Job, Outcome, Stretch, in_words, train
from workbench.errors import unknown_name
from workbench.interrupts import deferring_interrupts, raise_lost_interrupt

STRETCH_SECONDS = 30.0
"""A run comes home this often, so no more than that of its work can die with a worker."""
_GRACE_SECONDS = 10
_OVER = ("finished", "stopped", "diverged", "failed")
_KILLED = "Each worker that took this run died. It may need more memory than a worker has."


class Tournament:
    """Runs are compared only once all have reached a rung, so timing never decides."""

    def __init__(
        self, client: Client, runs: Sequence[Run], board: Board, show: Callable[[], None]
    ) -> None:
        self._client, self._runs, self._board, self._show = client, runs, board, show
        self._depot = f"workbench-sweep-{uuid4().hex}"
        # The scheduler keeps a topic's last events for ever, so the next sweep takes the same.
        self._topic = f"workbench-{client.id}-{threading.get_ident()}"
        self._flying: dict[Future[Outcome], Run] = {}
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._reached = [0.0] * len(runs)
        self._epoch = 0

    def play(self, parcel: Parcel[Job], rungs: Sequence[int], keep: float) -> None:
        """The last rung is the end."""
        try:
            self._client.subscribe_topic(self._topic, self._receive)
            with suppress(OSError):  # a worker has just died; its successor gets the plugin too
                self._client.register_plugin(Depot(parcel), name=self._depot)
            alive = list(self._runs)
            for self._epoch in rungs:
                self._train(alive)
                # Dask also blames a run that only waited on the workers which another one killed.
                for run in [run for run in alive if run.message == _KILLED]:
                    self._train([run])
                alive = [run for run in alive if run.status not in _OVER]
                alive = self._cut(alive, keep) if self._epoch < rungs[-1] else []
        except (KeyboardInterrupt, CancelledError) as error:
            cause = "Ctrl-C" if isinstance(error, KeyboardInterrupt) else "The loss of the cluster"
            warnings.warn(f"{cause} ended the sweep. The result holds what was done.", stacklevel=3)
        finally:
            self._wind_up()

    def _train(self, runs: list[Run]) -> None:
        for run in runs:
            self._submit(run)
        while self._flying:
            with suppress(queue.Empty):
                self._inbox.get(timeout=0.5)()  # on Windows, Ctrl-C does not end an endless wait
            raise_lost_interrupt()

    def _cut(self, alive: list[Run], keep: float) -> list[Run]:
        ranked = sorted(alive, key=lambda run: (self._board.goal.rank(run.metrics), run.number))
        kept = math.ceil(round(keep * len(ranked), 9))
        for run in ranked[kept:]:
            run.status = "stopped"
            run.message = f"Not among the best {kept} of {len(ranked)} after epoch {self._epoch}."
            self._publish(run)
        return ranked[:kept]

    def _submit(self, run: Run) -> None:
        stretch = Stretch(
            self._depot, self._topic, run.number, run.snapshot, self._epoch, STRETCH_SECONDS
        )
        with deferring_interrupts():
            key = f"{self._depot}-{uuid4().hex}"
            future = self._client.submit(train, stretch, key=key, priority=-run.number)
            self._flying[future] = run
            future.add_done_callback(lambda done: self._inbox.put(partial(self._land, done)))

    def _land(self, future: Future[Outcome]) -> None:
        run = self._take(future)
        if run.metrics and (metric := self._board.goal.metric) not in run.metrics[-1]:
            raise unknown_name("metric", metric, run.metrics[-1])
        if run.status == "running":
            self._submit(run)

    def _take(self, future: Future[Outcome]) -> Run:
        run = self._flying[future]
        try:
            outcome = future.result()
        except CancelledError:
            del self._flying[future]
            raise
        except Exception as error:
            message = _KILLED if isinstance(error, KilledWorker) else in_words(error)
            outcome = Outcome(run.snapshot, "failed", message)
        with deferring_interrupts():
            del self._flying[future]
            future.release()
            run.snapshot, run.status, run.message, seconds = outcome
            run.seconds += seconds
            if run.status == "running" and len(run.metrics) >= self._epoch:
                run.status = "finished" if self._epoch == self._board.epochs else "waiting"
                if not math.isfinite(run.metrics[-1].get("val_loss", 0)):
                    run.status, run.message = "diverged", "The validation loss is not finite."
            self._publish(run)
        return run

    def _wind_up(self) -> None:
        """Stops the tasks that still run, and keeps what they have. A second Ctrl-C skips that."""
        with suppress(Exception, KeyboardInterrupt):
            self._client.unregister_worker_plugin(self._depot)
            self._client.unsubscribe_topic(self._topic)
            deadline = time.monotonic() + _GRACE_SECONDS
            while self._flying and time.monotonic() < deadline:
                for future in [each for each in self._flying if each.done()]:
                    with suppress(CancelledError):
                        self._take(future)
                time.sleep(0.02)
                raise_lost_interrupt()
        for future in self._flying:
            future.release()
        for run in self._runs:
            if run.status not in _OVER:
                run.status = "interrupted"
                self._publish(run)

    # What the user sees meanwhile

    def _receive(self, event: tuple[float, dict[str, Any]]) -> None:
        if event[1].get("depot") == self._depot:
            self._inbox.put(partial(self._follow, event[1]))

    def _follow(self, news: dict[str, Any]) -> None:
        run, trace = self._runs[news["run"]], self._board.traces[news["run"]]
        steps_kept = len(run.snapshot.losses) if run.snapshot else 0
        if run not in self._flying.values() or news["steps_before"] < steps_kept:
            return  # its stretch has come home already
        with self._board:
            trace.status = "running"
            trace.extend(news["steps_before"], np.frombuffer(news["losses"], FLOAT32))
            metrics = [*trace.metrics[: news["epochs_before"]], *news["metrics"]]
            trace.metrics = max(trace.metrics, metrics, key=len)
        self._count(run, len(metrics) + news["part_of_epoch"])

    def _publish(self, run: Run) -> None:
        trace = self._board.traces[run.number]
        with self._board:
            trace.status, trace.message, trace.metrics = run.status, run.message, run.metrics
            trace.extend(0, run.history().loss)
        self._count(run, self._board.epochs if run.status in _OVER else len(run.metrics))

    def _count(self, run: Run, epochs: float) -> None:
        self._reached[run.number] = max(self._reached[run.number], epochs)
        with self._board as board:
            board.done = sum(self._reached) / len(self._runs) / board.epochs
            tally = Counter(trace.status for trace in board.traces)
            board.summary = ", ".join(
                f"{count} {status}" for status, count in sorted(tally.items())
            )
        self._show()
