"""What a sweep returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from workbench.analysis.runs.sweeps import Goal, Status, standing
from workbench.checkpoints.snapshot import Snapshot
from workbench.cluster.settings import Settings, as_cell
from workbench.cluster.trials import reopened
from workbench.errors import ArgumentError, whole_number
from workbench.model.model import Model
from workbench.training.history import History, Record, scores_of
from workbench.training.session import TrainingSession


@dataclass(eq=False)
class Run:
    number: int
    settings: Settings
    label: str
    snapshot: Snapshot | None = None
    status: Status = "waiting"
    message: str = ""
    seconds: float = 0.0

    @property
    def metrics(self) -> Sequence[Any]:
        return self.snapshot.metrics if self.snapshot else ()

    def history(self) -> History:
        kept: Any = self.snapshot
        return History(
            Record(kept.losses, kept.rates, kept.metrics, ()) if kept else Record((), (), (), ())
        )


class _Work(NamedTuple):
    model: Model
    runs: Sequence[Run]


class Runs(pd.DataFrame):
    """A row for each run, the best first. The methods also work after sorting and filtering."""

    _metadata = ["_work"]  # noqa: RUF012 - pandas hands these on to a derived frame
    _work: _Work | None = None

    @property
    def _constructor(self) -> type[Runs]:
        return Runs

    def session(self, run: int | None = None) -> TrainingSession:
        """A new session, where that run ended. The default is the run in the first row."""
        work = self._own_work()
        if run is None and not len(self):
            raise ArgumentError("This table has no rows. Name a run, as in session(0).")
        number = whole_number("run", self._numbers()[0] if run is None else run, minimum=0)
        if number >= len(work.runs):
            raise ArgumentError(f"There is no run {run}. They go from 0 to {len(work.runs) - 1}.")
        chosen = work.runs[number]
        return reopened(work.model, chosen.settings, chosen.snapshot)

    @property
    def histories(self) -> dict[str, History]:
        """Of the rows, in their order, by each run's number and settings."""
        runs = (self._own_work().runs[number] for number in self._numbers())
        return {f"{run.number}: {run.label}".rstrip(": "): run.history() for run in runs}

    def _own_work(self) -> _Work:
        if self._work is None:
            raise ArgumentError("This table no longer holds its runs. Use the one from sweep.")
        return self._work

    def _numbers(self) -> list[int]:
        if "run" in self.columns:
            return list(self["run"])
        if "run" not in self.index.names:
            raise ArgumentError("This table has lost the runs' numbers. Keep its index, 'run'.")
        return list(self.index.get_level_values("run"))


def table_of(runs: Sequence[Run], goal: Goal, model: Model) -> Runs:
    ranked = sorted(runs, key=lambda run: standing(run.status, run.metrics, goal))
    # The metric "loss" needs that column's name.
    settings = [
        {"loss_function" if n == "loss" else n: as_cell(x) for n, x in run.settings.items()}
        for run in ranked
    ]
    progress = [
        {"status": run.status, "epochs": len(run.metrics), "steps": len(run.history().loss)}
        for run in ranked
    ]
    scores = [scores_of(run.metrics[-1]) if run.metrics else {} for run in ranked]
    notes = [{"seconds": run.seconds, "message": run.message} for run in ranked]
    index = pd.Index([run.number for run in ranked], name="run")
    parts = [pd.DataFrame(rows, index) for rows in (settings, progress, scores, notes)]
    table = Runs(pd.concat(parts, axis=1))
    if goal.metric not in table:
        table.insert(table.shape[1] - 2, goal.metric, float("nan"))
    table._work = _Work(model, runs)  # noqa: SLF001 - a plain name would pass for a column
    return table
