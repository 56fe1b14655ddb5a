"""Loop and Scan in one form."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from workbench.operators.registry import Subgraph
from workbench.primitives.tensor import Tensor

Results: TypeAlias = tuple[Sequence[Any], Sequence[Tensor]]
"""The last states, and a stack of each output."""


class Iteration(NamedTuple):
    """It has at least one round."""

    body: Subgraph
    apply: Callable[[Callable[..., tuple[Any, ...]], Tensor, Sequence[Any]], Sequence[Any]]
    """Calls the body, given the round's number, and its states and elements. It gives whether to
    go on, the next states and the outputs."""
    limit: int | None
    initial: Sequence[Any]
    sequences: Sequence[Tensor] = ()
