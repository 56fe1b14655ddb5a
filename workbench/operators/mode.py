"""How the operators that know about training behave in the current walk."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from workbench.primitives.randomness import scramble
from workbench.primitives.tensor import Tensor

BatchNorm = Literal["as_exported", "batch", "running"]

TRAINS_IN_TRAINING_MODE = "Trains in training mode."
"""The doc_string of such a node. It lets a plain inference model be trained properly."""


@dataclass
class Mode:
    batch_norm: BatchNorm = "as_exported"
    random_key: Tensor | None = None
    """Given only in a train step. Without it, dropout is off."""
    statistics: dict[Tensor, Tensor] = field(default_factory=dict)
    """The running statistics that this walk has moved, and their new values."""

    def wakes(self, doc_string: str | None) -> bool:
        """Whether this is a train step, and the node is in inference mode only outside them."""
        return self.random_key is not None and doc_string == TRAINS_IN_TRAINING_MODE

    def next_key(self) -> Tensor:
        assert self.random_key is not None
        self.random_key = scramble(self.random_key + 1)
        return self.random_key


current_mode: ContextVar[Mode | None] = ContextVar("current_mode", default=None)


def mode() -> Mode:
    return current_mode.get() or Mode()
