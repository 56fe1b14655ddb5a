"""Which function implements an operator, at which opset.

An operator is a plain function. Inputs are positional, and an absent one is None. Attributes are
keywords, spelled as in the specification; a subgraph comes as a `Subgraph`. Several outputs are
returned as a tuple. A sequence is a list, a map is a dict, and an empty optional is None.

Calling `.numpy()` on a small input makes an executable for each of its values. That suits shapes
and axes; a function that reads real data calls `require_eager()` first.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar

from workbench.errors import ArgumentError, whole_number

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


class Subgraph(Protocol):
    """Calling it applies its operators, which may also read the enclosing graph's values."""

    def __call__(self, *inputs: Any) -> tuple[Any, ...]: ...

    def empty_outputs(self, *examples: Any) -> list[Any]:
        """For each output, a stack of none of it: as for inputs like these, or else as declared."""


OwnGraph = Callable[[Mapping[str, Any], str], Any]
"""Computes a named value of the node's graph anew, with some values replaced."""


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    is_users: bool = False
    """Then another process does not have it."""

    @cached_property
    def extras(self) -> set[str]:
        """Keywords that are no attributes, but tell the function about its node."""
        known = {"output_count", "own_graph", "doc_string", "declared_shape", "node", "halves"}
        return known & inspect.signature(self.function).parameters.keys()


OPERATORS: dict[tuple[str, str], dict[int, Operator]] = {}
"""By domain and name, then by the opset from which each holds."""


def operator(
    name: str, *, since: int, domain: str = "", is_users: bool = False
) -> Callable[[Implementation], Implementation]:
    """Registers a function for `name`, from opset `since` up to the next one registered."""

    def register(function: Implementation) -> Implementation:
        OPERATORS.setdefault((domain, name), {})[since] = Operator(function, is_users)
        return function

    return register


def register_operator(
    name: str, *, domain: str = "", since: int = 1
) -> Callable[[Implementation], Implementation]:
    """A decorator that supplies an operator of your own, also to models already loaded.

    The function takes the node's inputs as `Tensor`s and its attributes as keywords, and returns
    a tensor or a tuple of them. Written with `workbench.ops`, it compiles and trains.

    >>> @wb.register_operator("Swish", domain="example")
    ... def swish(x): return x * wb.ops.sigmoid(x)
    """
    if not isinstance(name, str):
        raise ArgumentError('Give the operator\'s name, as in @register_operator("MyOperator").')
    since = whole_number("since", since, minimum=1)
    return operator(name, since=since, domain=domain, is_users=True)


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    versions = OPERATORS.get((domain, name), {})
    return versions.get(max((since for since in versions if since <= opset), default=-1))
