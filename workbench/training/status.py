"""Where a session's training stands, and how it is set up."""

import math
from collections import defaultdict

import numpy as np

from workbench.display.tables import Table
from workbench.training.curves.series import in_words
from workbench.training.step.trainer import Trainer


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
        state = trainer.state
        recipe, self._position, self._step = state.recipe, state.position, len(state.losses)
        trainable, size = state.gradients.size, state.parameters.size
        schedule = getattr(recipe.schedule, "__name__", recipe.schedule)
        pruned = sum(x.size - np.count_nonzero(x) for x in state.masks.values())
        rows = {
            "Parameters": f"{size:,}, of which {trainable:,} train",
            "Feeds": ", ".join(trainer.objective.signature.required),
            "Optimizer": recipe.optimizer,
            "Parameter groups": "; ".join(map(str, recipe.groups)),
            "Pruned": pruned and f"{pruned:,} parameters are held at zero",
            "Schedule": schedule and f"{schedule}, now at {recipe.rate_at(self._step):.3g}",
            "Gradient norm": recipe.clip_norm and f"clipped to {recipe.clip_norm:g}",
            "Batches per update": recipe.accumulate > 1 and recipe.accumulate,
            "Last epoch": state.metrics and in_words(state.metrics[-1]),
        }
        super().__init__([(name, str(value)) for name, value in rows.items() if value])

    def _cells(self, row: tuple[str, str]) -> tuple[str, ...]:
        return row

    def footer(self) -> str:
        step, epoch = self._step, self._position.epoch + self._position.part_of_epoch
        return f"At step {step:,}, epoch {epoch:,.2f}." if step else "No step has been taken yet."
