"""A session's parameters: which of them train, and the live view of each."""

from collections.abc import Collection, Iterable
from typing import Any

from workbench.arrays import Array, frozen_copy
from workbench.errors import ArgumentError, ModelError, quoted
from workbench.graph.graph import Graph, pattern_list
from workbench.graph.nodes import values_read
from workbench.graph.parameters.initializers import choosable, with_chosen
from workbench.model.parameters import Parameter, checked_values
from workbench.training.step.trainer import Trainer

Patterns = str | Iterable[str]


def with_named_constants(graph: Graph, patterns: Patterns) -> Graph:
    """Float constants that are no weights become parameters, if a pattern is their name."""
    chosen = choosable(graph.ir.graph, pattern_list(patterns), graph.parameters)
    return Graph(with_chosen(graph.ir, chosen)) if chosen else graph


def choose_weights(graph: Graph, patterns: Patterns) -> set[str]:
    """The parameters that match, without running statistics, which no gradient moves."""
    matches = set(graph.match_parameters(patterns, fixed=False))
    if matches and matches <= graph.running_statistics:
        raise ArgumentError(
            f"{quoted(sorted(matches))} are running statistics, which do not train."
        )
    return matches - graph.running_statistics


def default_weights(graph: Graph, outputs: Iterable[str]) -> set[str]:
    """Those that the loss depends on. Weight decay would only wear the others down."""
    read = {value.name for node in graph.needed_for(outputs)[0] for value in values_read(node)}
    weights = graph.trained_by_default & read
    if not weights:
        raise ModelError(
            "The loss depends on no float weights, so there is nothing to train. model.summary() "
            "says why of each tensor, and `trainable` takes any by its exact name. Packed or "
            "QOperator weights stay frozen: add model.with_lora or model.replace_head."
        )
    return weights


def set_trainable(trainer: Trainer, names: Iterable[str], trainable: bool) -> None:
    current = set(trainer.state.gradients)
    wanted = current.union(names) if trainable else current.difference(names)
    trainer.objective.require_gradients(wanted)
    if wanted != current:
        trainer.update_if_pending()  # those batches were for the old choice
        trainer.adopt(trainer.state.changed(wanted, trainer.state.recipe))
        kind = "unfroze" if trainable else "froze"
        trainer.state.mark(kind, f"{kind} {in_brief(wanted ^ current)}")


def in_brief(names: Collection[str]) -> str:
    return next(iter(names)) if len(names) == 1 else f"{len(names):,} tensors"


class LiveParameter(Parameter):
    """One tensor of a session. It always shows the current state."""

    def __init__(self, trainer: Trainer, name: str) -> None:
        self._trainer, self._name = trainer, name
        self._shape = trainer.state.parameters.specs[name].shape

    @property
    def trainable(self) -> bool:
        return self.name in self._trainer.state.gradients

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if trainable and self.name in self._trainer.graph.running_statistics:
            raise ArgumentError(f"{self.name!r} is a running statistic, which does not train.")
        with self._trainer.lock:
            set_trainable(self._trainer, [self.name], trainable)

    @property
    def value(self) -> Array:
        """A read-only copy. Assign an array to change the parameter."""
        with self._trainer.lock:
            return frozen_copy(self._trainer.state.parameters.download(self.name))

    @value.setter
    def value(self, value: Any) -> None:
        parameters = self._trainer.state.parameters.specs
        with self._trainer.lock:
            self._trainer.write(checked_values({self.name: value}, parameters), f"set {self.name}")

    @property
    def grad(self) -> Array | None:
        """A read-only copy of the gradient, or None if the parameter is frozen."""
        with self._trainer.lock:
            gradients = self._trainer.state.gradients
            return frozen_copy(gradients.download(self.name)) if self.trainable else None
