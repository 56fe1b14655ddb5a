"""Which function implements an operator, at which opset."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    """Inputs are positional, and an absent one is None. Attributes are keywords.

    A function that has the keyword `output_count` is told how many outputs its node has.
    """

    function: Callable[..., Any]
    since: int

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


OPERATORS: dict[tuple[str, str], dict[int, Operator]] = {}
"""By domain and name, then by the opset from which each holds."""


def operator(
    name: str, *, since: int, domain: str = ""
) -> Callable[[Implementation], Implementation]:
    """Registers a function for `name`, from opset `since` up to the next one registered."""

    def register(function: Implementation) -> Implementation:
        OPERATORS.setdefault((domain, name), {})[since] = Operator(function, since)
        return function

    return register


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    versions = OPERATORS.get((domain, name), {})
    return versions.get(max((since for since in versions if since <= opset), default=-1))
