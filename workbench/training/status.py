"""Where a session's training stands, and how it is set up."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from workbench.display.tables import Table
from workbench.training.curves.series import in_words
from workbench.training.step.trainer import Trainer


class Status(NamedTuple):
    step: int
    epoch: float
    batch_loss: float | None
    last_epoch: dict[str, float]


def status_of(trainer: Trainer) -> Status:
    """It waits for no step."""
    state = trainer.state
    epoch, done, samples, _ = state.position
    return Status(
        len(state.losses),
        epoch + (done / samples if samples else 0),
        state.batch_loss if state.batches else None,
        state.metrics[-1] if state.metrics else {},
    )


def gradient_norm(trainer: Trainer) -> float:
    """Of all gradients together. It is only right while no step is under way."""
    flat = (gradient.ravel() for gradient in trainer.state.gradients.borrow().values())
    return math.sqrt(sum(np.einsum("i,i", x, x, dtype=np.float64) for x in flat))


def trainable_groups(trainer: Trainer) -> dict[str, list[str]]:
    """The parameters that can train, by what precedes the last dot of their names.

    One without a dot stands alone, so that it can be frozen apart from others of its node.
    """
    graph, groups = trainer.graph, defaultdict(list)
    for name in trainer.state.parameters:
        if name not in graph.running_statistics:
            known_as = graph.alias_of.get(name, name)
            groups[known_as.rpartition(".")[0] or known_as].append(name)
    return dict(groups)


class Overview(Table[tuple[str, str]]):
    """What a session shows as a cell's result."""

    headings, numeric_columns = ("TrainingSession", ""), 0

    def __init__(self, trainer: Trainer) -> None:
        self._status, recipe = status_of(trainer), trainer.state.recipe
        trainable, size = trainer.state.gradients.size, trainer.state.parameters.size
        schedule = getattr(recipe.schedule, "__name__", recipe.schedule)
        rows = {
            "Parameters": f"{size:,}, of which {trainable:,} train",
            "Feeds": ", ".join(trainer.objective.signature.required),
            "Optimizer": recipe.optimizer,
            "Schedule": schedule and f"{schedule}, now at {recipe.rate_at(self._status.step):.3g}",
            "Gradient norm": recipe.clip_norm and f"clipped to {recipe.clip_norm:g}",
            "Batches per update": recipe.accumulate > 1 and recipe.accumulate,
            "Last epoch": in_words(self._status.last_epoch),
        }
        super().__init__([(name, str(value)) for name, value in rows.items() if value])

    def _cells(self, row: tuple[str, str]) -> tuple[str, ...]:
        return row

    def footer(self) -> str:
        step, epoch, *_ = self._status
        return f"At step {step:,}, epoch {epoch:,.2f}." if step else "No step has been taken yet."
