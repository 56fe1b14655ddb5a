"""A trainer in a form that pickles: without its executables, its lock and its hooks."""

from copy import copy
from typing import NamedTuple, Self

from workbench.backends.interface import Backend, FlatBuffer
from workbench.checkpoints.snapshot import Snapshot
from workbench.graph.graph import Graph
from workbench.training.step.objective import Objective
from workbench.training.step.recipe import Recipe
from workbench.training.step.state import State
from workbench.training.step.trainer import Trainer


class PackedTrainer(NamedTuple):
    source: Graph | None
    graph: Graph
    objective: Objective
    backend: Backend
    snapshot: Snapshot
    recipe: Recipe
    """With the user's schedule function or optimizer graph, which a snapshot cannot hold."""
    awaits_parameters: bool

    @classmethod
    def of(cls, trainer: Trainer) -> Self:
        state = copy(trainer.state)
        awaits, state.awaits_parameters = state.awaits_parameters, False
        model = trainer.source, trainer.graph, copy(trainer.objective), trainer.backend
        return cls(*model, state.snapshot(), state.recipe, awaits)

    def unpacked(self) -> Trainer:
        parameters = FlatBuffer.of(self.backend, self.snapshot.parameters)
        blank = State(parameters, (), self.recipe, self.snapshot.seed)
        state = blank.restored(self.snapshot, "The pickled session")
        state.awaits_parameters = self.awaits_parameters
        return Trainer(self.source, self.graph, self.objective, state)
