"""Which function implements an operator, at which opset.

An operator is a plain function. Inputs are positional, and an absent one is None. Attributes are
keywords, spelled as in the specification; a subgraph comes as a `Subgraph`. Several outputs are
returned as a tuple. A sequence is a list, a map is a dict, and an empty optional is None.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


class Subgraph(Protocol):
    """Calling it applies its operators, which may also read the enclosing graph's values."""

    def __call__(self, *inputs: Any) -> tuple[Any, ...]: ...

    def empty_outputs(self) -> list[Any]:
        """For each output, a stack of none of it, by its declared type."""


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]

    @cached_property
    def counts_outputs(self) -> bool:
        """A function with the keyword `output_count` is told how many outputs its node has."""
        return "output_count" in inspect.signature(self.function).parameters


OPERATORS: dict[tuple[str, str], dict[int, Operator]] = {}
"""By domain and name, then by the opset from which each holds."""


def operator(
    name: str, *, since: int, domain: str = ""
) -> Callable[[Implementation], Implementation]:
    """Registers a function for `name`, from opset `since` up to the next one registered."""

    def register(function: Implementation) -> Implementation:
        OPERATORS.setdefault((domain, name), {})[since] = Operator(function)
        return function

    return register


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    versions = OPERATORS.get((domain, name), {})
    return versions.get(max((since for since in versions if since <= opset), default=-1))
