"""Where a session's training stands, and how it is set up."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from workbench.display.tables import Table
from workbench.training.curves.series import in_words
from workbench.training.session import TrainingSession


class Status(NamedTuple):
    step: int
    epoch: float
    batch_loss: float | None
    last_epoch: dict[str, float]


def status_of(session: TrainingSession) -> Status:
    """It waits for no step."""
    state = session._trainer.state
    epoch, done, samples, _ = state.position
    return Status(
        len(state.losses),
        epoch + (done / samples if samples else 0),
        float(state.progress["batch_loss"]) if state.progress["batches"] else None,
        state.metrics[-1] if state.metrics else {},
    )


def gradient_norm(session: TrainingSession) -> float:
    """Of all gradients together. It is only right while no step is under way."""
    flat = (gradient.ravel() for gradient in session._trainer.state.gradients.values())
    return math.sqrt(sum(np.einsum("i,i", x, x, dtype=np.float64) for x in flat))


def trainable_groups(session: TrainingSession) -> dict[str, list[str]]:
    """The parameters that can train, by what precedes the last dot of their names.

    One without a dot stands alone, so that it can be frozen apart from others of its node.
    """
    graph, groups = session._graph, defaultdict(list)
    for name in session.parameters:
        if name not in graph.running_statistics:
            known_as = graph.alias_of.get(name, name)
            groups[known_as.rpartition(".")[0] or known_as].append(name)
    return dict(groups)


class Overview(Table[tuple[str, str]]):
    """What a session shows as a cell's result."""

    headings, numeric_columns = ("TrainingSession", ""), 0

    def __init__(self, session: TrainingSession) -> None:
        self._status, recipe = status_of(session), session._trainer.state.recipe
        trainable, size = (session.parameters_size(trainable_only=only) for only in (True, False))
        schedule = getattr(recipe.schedule, "__name__", recipe.schedule)
        rows = {
            "Parameters": f"{size:,}, of which {trainable:,} train",
            "Feeds": ", ".join(session.training_input_names),
            "Optimizer": recipe.optimizer,
            "Schedule": schedule and f"{schedule}, now at {session.learning_rate:.3g}",
            "Gradient norm": recipe.clip_norm and f"clipped to {recipe.clip_norm:g}",
            "Batches per update": recipe.accumulate > 1 and recipe.accumulate,
            "Last epoch": in_words(self._status.last_epoch),
        }
        super().__init__([(name, str(value)) for name, value in rows.items() if value])

    def _cells(self, row: tuple[str, str]) -> tuple[str, ...]:
        return row

    def _footer(self) -> str:
        step, epoch, *_ = self._status
        return f"At step {step:,}, epoch {epoch:,.2f}." if step else "No step has been taken yet."
