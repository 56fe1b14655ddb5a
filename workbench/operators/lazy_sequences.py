"""Sequences that a trace can work on without a tensor for each item.

They pass for lists. Code that reads their items gets them, at the price of a trace for each length.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from workbench.primitives.movement import concatenate, expand_dims, unstack
from workbench.primitives.tensor import Tensor, ValueNeeded


class _Lazy(list[Tensor]):
    items: Sequence[Tensor]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]


class RowsOf(_Lazy):
    """The entries along the first axis of one tensor, of which there is at least one."""

    def __init__(self, stack: Tensor) -> None:
        self.stack = stack

    @cached_property
    def items(self) -> Sequence[Tensor]:  # type: ignore[override]
        return unstack(self.stack, 0)


class Growing(_Lazy):
    """In a loop's body: what earlier rounds have left, which is unknown, and perhaps one more."""

    def __init__(self, before: Growing | None = None, last: Tensor | None = None) -> None:
        self.before, self.last = before, last

    @property
    def items(self) -> Sequence[Tensor]:  # type: ignore[override]
        raise ValueNeeded

    def added_by(self, successor: object) -> Tensor | None:
        """The item that makes `successor` of this, if that is all the difference."""
        return successor.last if type(successor) is Growing and successor.before is self else None


def extended(sequence: list[Tensor], rows: Tensor) -> list[Tensor]:
    parts = (
        [sequence.stack] if type(sequence) is RowsOf else [expand_dims(x, [0]) for x in sequence]
    )
    if all((x.shape[1:], x.dtype) == (rows.shape[1:], rows.dtype) for x in parts):
        return RowsOf(concatenate([*parts, rows], 0))
    return [*sequence, *RowsOf(rows)]
