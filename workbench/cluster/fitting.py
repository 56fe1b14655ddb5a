"""One run, shared among several participants."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.analysis.runs.sweeps import Board, Goal, RunDigest, Status
from workbench.cluster import shards as sharding
from workbench.cluster.connection import ClientChoice, connected, local_workers
from workbench.cluster.display import showing
from workbench.cluster.rounds import Rounds
from workbench.cluster.shards import Shard, Shards
from workbench.errors import ArgumentError, NonFiniteError, whole_number
from workbench.files import PathLike
from workbench.training.curves.series import in_words
from workbench.training.history import History, Record
from workbench.training.io.loading import load_into, schema_in
from workbench.training.loop import fitting
from workbench.training.loop.batches import Data
from workbench.training.loop.callbacks import Callback, OnEpoch
from workbench.training.loop.epochs import Epochs
from workbench.training.loop.evaluation import Metrics
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import trainer_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SharedHistory(History):
    """`participants` has a `History` for each shard. Its loss is NaN for a step that it sat out."""

    def __init__(self, whole: History, losses: Mapping[str, Sequence[float]]) -> None:
        vars(self).update(vars(whole))
        self.participants = {name: History(Record(own, (), (), ())) for name, own in losses.items()}
        for own in self.participants.values():
            own.learning_rate, own.steps_before = self.learning_rate, self.steps_before

    def plot(self) -> Figure:
        """As `workbench.plots.run_curves` draws it, with the losses smoothed."""
        from workbench.plots.runs import run_curves

        return run_curves(self, smoothing=0.85)


def fit(
    session: TrainingSession,
    data: Data | None = None,
    *,
    shards: int | Shards | None = None,
    epochs: int = 1,
    batch_size: int | None = None,
    local_steps: int | None = 16,
    validation: Data | None = None,
    metrics: Metrics | None = None,
    callbacks: Iterable[Callback | OnEpoch] = (),
    shuffle: bool = True,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    client: ClientChoice = None,
    workers: int | None = None,
    progress: bool = True,
) -> SharedHistory:
    """Trains one session on several workers, and returns a `History` with `.participants`.

    It is like `session.fit`, in rounds: each participant takes `local_steps` steps on its shard,
    with batches of `batch_size`, and the results are averaged by sample count. None means an epoch.

    `data` is dealt into `shards` parts, by default one for each worker thread. Or leave it out, and
    give a list or dict of datasets as `shards`: that is federated averaging.

    Running statistics and the optimizer's moments are averaged too. After Ctrl-C or an error, the
    session holds all finished rounds. `client` and `workers` are as in `sweep`.

    >>> wb.cluster.fit(session, data, client=client)  # a Dask client
    """
    trainer = trainer_of(session)
    epochs = whole_number("epochs", epochs, minimum=1)
    if local_steps is not None:
        local_steps = whole_number("local_steps", local_steps, minimum=1)
    watchers = fitting.prepared_callbacks(
        trainer, callbacks, validation is not None, checkpoint, None, resume
    )
    if data is not None and isinstance(shards, Iterable):
        raise ArgumentError("Pass data, to have it dealt out, or your own shards; not both.")
    own = sharding.named(shards) if data is None else {}  # type: ignore[arg-type]
    count = len(own) or (None if shards is None else whole_number("shards", shards, minimum=1))
    workers = local_workers(client, workers, count)

    first = next(iter(own.values())) if data is None else data
    saved = fitting.saved_run(checkpoint, resume)
    loop = Epochs(
        trainer,
        first,
        batch_size,
        validation,
        metrics=metrics,
        shuffle=shuffle,
        resuming=schema_in(saved),
    )
    columns = sharding.require_columns(loop.batches)
    schema = loop.schema or trainer.expecting(schema_in(saved) or trainer.state.schema)
    parts = sharding.supplied(own, trainer.objective, schema, columns.batch_size)

    with connected(client, workers) as cluster:
        if count is None:
            cluster.wait_for_workers(1)
            count = min(sum(cluster.nthreads().values()) or 1, columns.samples)
        parts = parts or sharding.dealt(columns, count)
        if saved is not None:
            load_into(trainer, saved, f"'{checkpoint}'", strict=True)
        rounds = Rounds(cluster, session, loop, parts, local_steps)
        remaining = epochs - (trainer.state.position.epoch if resume else 0)
        board = _board(parts, remaining, validation is not None)
        with showing(board, progress) as show:
            reporter = _Reporter(board, rounds, show)
            try:
                history = fitting.fit(
                    session, rounds, epochs, [reporter, *watchers], resumed=resume, shown=False
                )
            except Exception as error:
                reporter.end("diverged" if isinstance(error, NonFiniteError) else "failed")
                raise
            finally:
                rounds.release()
    return SharedHistory(history, {p.name: x for p, x in zip(parts, rounds.losses, strict=True)})


def _board(shards: list[Shard], epochs: int, validated: bool) -> Board:
    traces = [RunDigest(shard.name, f"{len(shard.rows):,} samples", "running") for shard in shards]
    whole = RunDigest("all", "the average", "running", leads=True)
    return Board("Training", [whole, *traces], Goal("val_loss" if validated else "loss"), epochs)


class _Reporter(Callback):
    def __init__(self, board: Board, rounds: Rounds, show: Callable[[], None]) -> None:
        self._board, self._rounds, self._show = board, rounds, show
        self._total, self._played, self._steps = rounds.batches_in(board.epochs), 0, 0

    def on_step(self, session: TrainingSession, loss: float) -> None:
        state, self._played = trainer_of(session).state, self._played + 1
        news = [record[self._steps :] for record in self._rounds.losses]
        self._steps += len(news[0])
        before = len(state.losses) - len(news[0])
        with self._board as board:
            for trace, losses in zip(board.traces, [state.losses[before:], *news], strict=True):
                trace.extend(before, np.asarray(losses))
            board.traces[0].metrics = state.metrics
            board.done = min(self._played / max(self._total, 1), 1)
            latest = {**(state.metrics[-1] if state.metrics else {}), "loss": loss}
            board.summary = f"round {self._played:,} of {self._total:,}, {in_words(latest)}"
        self._show()

    def on_end(self, session: TrainingSession) -> None:
        self.end("finished")

    def on_interrupt(self, session: TrainingSession) -> None:
        self.end("interrupted")

    def end(self, status: Status) -> None:
        with self._board as board:
            for trace in board.traces:
                trace.status = status
