"""Many runs of one model, side by side."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from workbench.analysis.runs.sweeps import Board, Goal, RunDigest
from workbench.cluster.connection import ClientChoice, connected, local_workers
from workbench.cluster.display import showing
from workbench.cluster.parcels import Parcel
from workbench.cluster.results import Run, Runs, table_of
from workbench.cluster.settings import Settings, labels_of, runs_of, session_arguments
from workbench.cluster.tournament import Tournament
from workbench.cluster.trials import Job, reopened
from workbench.data.owners import graph_of
from workbench.errors import ArgumentError, whole_number
from workbench.model.model import Model
from workbench.training.loop.batches import Data
from workbench.training.loop.callbacks import EarlyStopping
from workbench.training.loop.evaluation import Metrics
from workbench.training.settings import number


def sweep(
    model: Model,
    data: Data,
    settings: Settings | Sequence[Settings],
    *,
    epochs: int = 1,
    validation: Data | None = None,
    metrics: Metrics | None = None,
    samples: int | None = None,
    seed: int = 0,
    monitor: str | None = None,
    mode: Literal["min", "max"] | None = None,
    rungs: Iterable[int] = (),
    keep: float = 0.5,
    client: ClientChoice = None,
    workers: int | None = None,
    progress: bool = True,
) -> Runs:
    """Trains once for each combination of settings, and returns a DataFrame of the runs, with
    `.session(run)` and `.histories`.

    The best run comes first, and `session(run)` opens any of them.

    `settings` maps "learning_rate", "batch_size", "shuffle", and any argument of `TrainingSession`
    or of its optimizer to a list of choices or to one value. With `samples`, that many runs are
    drawn, as `seed` decides, and a setting may be a `Uniform` or `LogUniform`. A list of dicts
    spells out the runs instead.

    Runs are ranked by `monitor`, as in `EarlyStopping`; the default is the validation loss, or
    else the loss. After each epoch in `rungs`, only the best share `keep` of them goes on.

    `client` is a Dask client, a cluster or an address. Without one, `workers` processes are started
    on this machine. Ctrl-C returns what is done.

    >>> settings = {"learning_rate": [0.01, 0.1]}
    >>> runs = wb.cluster.sweep(model, data, settings, client=client)  # a Dask client
    """
    if not isinstance(model, Model):
        way_out = "workbench.load" if isinstance(model, str | os.PathLike) else "to_model()"
        raise ArgumentError(f"Expected a Model, not a {type(model).__name__}. Use {way_out}.")
    if isinstance(data, Iterator) or isinstance(validation, Iterator):
        raise ArgumentError("A generator can serve only one run. Pass a list of feeds.")
    epochs = whole_number("epochs", epochs, minimum=1)
    rungs, goal = _checked_rungs(rungs, epochs), _goal(monitor, mode, validation is not None)
    keep = number("keep", keep, below=1, zero=False)
    job = Job(model, runs_of(settings, samples, seed), data, validation, metrics)
    workers = local_workers(client, workers, len(job.runs))
    _rehearse(job)
    parcel = Parcel(job, graph_of(model))

    labelled = enumerate(zip(job.runs, labels_of(job.runs), strict=True))
    runs = [Run(index, own, label) for index, (own, label) in labelled]
    board = Board("Sweep", [RunDigest(str(run.number), run.label) for run in runs], goal, epochs)
    played = False
    try:
        with showing(board, progress) as show, connected(client, workers) as cluster:
            Tournament(cluster, runs, board, show).play(parcel, [*rungs, epochs], keep)
            played = True
    except KeyboardInterrupt:
        if not played:  # one that comes while the cluster closes must not cost the result
            raise
    return table_of(runs, goal, model)


def _checked_rungs(rungs: Iterable[int], epochs: int) -> list[int]:
    listed = rungs if isinstance(rungs, Iterable) else [rungs]
    checked = sorted({whole_number("A rung", rung, minimum=1) for rung in listed})
    if checked and checked[-1] >= epochs:
        raise ArgumentError(
            f"A rung after epoch {checked[-1]} would stop nothing, since epochs is {epochs}. "
            "Train for more epochs, or choose earlier rungs."
        )
    return checked


def _goal(monitor: str | None, mode: Literal["min", "max"] | None, has_validation: bool) -> Goal:
    monitor = str(monitor or ("val_loss" if has_validation else "loss"))
    stopping = EarlyStopping(monitor=monitor, mode=mode)
    if monitor != "loss" and not (has_validation and monitor.startswith("val_")):
        raise ArgumentError(
            f"Runs cannot be ranked by {monitor!r}. Choose 'loss', or pass validation data and a "
            "name such as 'val_accuracy'."
        )
    return Goal(monitor, stopping.mode)


def _rehearse(job: Job) -> None:
    """Raises here, before anything starts, what the settings or the data would on a worker."""
    for settings in job.runs:
        session_arguments(settings)
    kinds = {repr([s.get(n) for n in ("loss", "trainable", "batch_norm")]): s for s in job.runs}
    for settings in kinds.values():
        session = reopened(job.model, settings, None)
        job.epochs_of(session, settings)
