"""A `State` in a form that pickles. Its banks would not: their arrays are views of one memory."""

from copy import copy
from typing import NamedTuple, Self

from workbench.checkpoints.snapshot import Snapshot
from workbench.compiler.program import Bank
from workbench.training.step.recipe import Recipe
from workbench.training.step.state import State


class PackedState(NamedTuple):
    snapshot: Snapshot
    recipe: Recipe
    """With the user's schedule function or optimizer graph, which a snapshot cannot hold."""
    awaits_parameters: bool

    @classmethod
    def of(cls, state: State) -> Self:
        readable = copy(state)
        readable.awaits_parameters = False
        return cls(readable.snapshot(), state.recipe, state.awaits_parameters)

    def unpacked(self) -> State:
        blank = State(Bank.of(self.snapshot.parameters), (), self.recipe, self.snapshot.seed)
        state = blank.restored(self.snapshot, "The pickled session")
        state.awaits_parameters = self.awaits_parameters
        return state
