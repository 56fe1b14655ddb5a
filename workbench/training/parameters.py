"""A session's parameters: which of them train, and the live view of each."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from workbench.arrays import Array, frozen_copy
from workbench.errors import ArgumentError, ModelError, quoted
from workbench.graph.graph import Graph
from workbench.model.parameters import Parameter, checked_values
from workbench.training.trainer import Trainer


def choose_trainable(graph: Graph, patterns: str | Iterable[str] | None) -> set[str]:
    """The weights that match a name or glob pattern; all of them for None."""
    weights = [name for name in graph.parameters if name not in graph.running_statistics]
    if not weights:
        raise ModelError("The model has no float weights, so there is nothing to train.")
    chosen = set(weights) if patterns is None else set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns or ():
        matches = [name for name in weights if name == pattern or fnmatchcase(name, str(pattern))]
        if not matches:
            raise ArgumentError(f"{pattern!r} matches no weight. The model has {quoted(weights)}.")
        chosen.update(matches)
    if not chosen:
        raise ArgumentError("trainable is empty. Name a weight, or pass None to train them all.")
    return chosen


class LiveParameter(Parameter):
    """One tensor of a session. It always shows the current state."""

    def __init__(self, trainer: Trainer, name: str) -> None:
        super().__init__(name, trainer.state.parameters[name], trainable=True)
        self._trainer = trainer

    @property
    def trainable(self) -> bool:
        return self.name in self._trainer.state.gradients

    @property
    def value(self) -> Array:
        """A read-only copy. Assign an array to change the parameter."""
        with self._trainer.turns.door, self._trainer.turns.room:
            return frozen_copy(self._value)

    @value.setter
    def value(self, value: Any) -> None:
        parameters = self._trainer.state.parameters
        with self._trainer.turns.door, self._trainer.turns.room:
            parameters.write(checked_values({self.name: value}, parameters))

    @property
    def grad(self) -> Array | None:
        """A read-only copy of the gradient, or None if the parameter is frozen."""
        with self._trainer.turns.door, self._trainer.turns.room:
            grad = self._trainer.state.gradients.get(self.name)
            return None if grad is None else frozen_copy(grad)
