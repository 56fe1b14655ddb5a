"""The curves of several runs as they grow: those of a sweep, or the participants of one fit."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from workbench.arrays import Array
from workbench.training.curves.envelopes import Envelope
from workbench.training.curves.series import LOSS

Status: TypeAlias = Literal[
    "running", "finished", "waiting", "interrupted", "stopped", "diverged", "failed"
]

_POINTS = 128


class Goal(NamedTuple):
    """The metric by which runs are ranked."""

    metric: str = LOSS
    mode: Literal["min", "max"] = "min"

    def rank(self, metrics: Sequence[Mapping[str, float]]) -> float:
        """Of the last epoch. Lower is better, and what is not known comes last."""
        value = metrics[-1].get(self.metric, math.nan) if metrics else math.nan
        return math.inf if math.isnan(value) else value if self.mode == "min" else -value


def standing(
    status: Status, metrics: Sequence[Mapping[str, float]], goal: Goal
) -> tuple[int, int, float]:
    """For sorting runs. Scores compare only after the same number of epochs."""
    return get_args(Status).index(status), -len(metrics), goal.rank(metrics)


@dataclass(eq=False)
class RunDigest:
    """What is known of one run, in a size that its steps do not change."""

    name: str
    details: str = ""
    status: Status = "waiting"
    message: str = ""
    leads: bool = False
    """Whether it is the average of the others."""
    steps: int = 0
    metrics: Sequence[Mapping[str, float]] = ()
    _losses: Envelope = field(default_factory=lambda: Envelope(_POINTS))

    def extend(self, steps_before: int, losses: Array) -> None:
        """Steps that are known already are passed over: a repeated run gives the same values."""
        known = max(self.steps - steps_before, 0)
        self._losses.extend(steps_before + 1 + np.arange(known, len(losses)), losses[known:])
        self.steps = max(self.steps, steps_before + len(losses))

    def losses(self) -> Array:
        """As from `Envelope`."""
        return self._losses.points()

    def by_epoch(self, metric: str) -> Array:
        epochs, envelope = [x for x in self.metrics if metric in x], Envelope(_POINTS)
        envelope.extend([x["step"] for x in epochs], [x[metric] for x in epochs])
        return envelope.points()


class Board:
    """One thread changes the traces, inside `with board:`, and another draws them."""

    def __init__(self, title: str, traces: Sequence[RunDigest], goal: Goal, epochs: int) -> None:
        """`epochs` is how many the whole job has."""
        self.title, self.traces, self.goal, self.epochs = title, traces, goal, epochs
        self.done, self.summary, self.results_version = 0.0, "", 0
        self.lock = threading.Lock()

    def __enter__(self) -> Board:
        self.lock.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self.results_version += 1
        self.lock.release()
