"""Sequences, which are lists of tensors, and optionals, which are their element or None."""

from typing import Any

from workbench.arrays import BOOL, INT64
from workbench.operators.lazy_sequences import Growing, RowsOf
from workbench.operators.operands import integers, present
from workbench.operators.registry import Subgraph, operator
from workbench.primitives.indexing import gather
from workbench.primitives.movement import concatenate, expand_dims, move_axis, reshape, split, stack
from workbench.primitives.tensor import (
    ShapeError,
    Tensor,
    constant,
    normalize_axis,
    require_tensors,
)

operator("SequenceEmpty", since=11)(lambda *, dtype=1: [])
operator("SequenceConstruct", since=11)(lambda *tensors: list(tensors))
operator("Optional", since=15)(lambda element=None, *, type=None: element)
operator("OptionalHasElement", since=15)(lambda element=None: constant(element is not None, BOOL))


def _position(position: Tensor, length: int, *, may_append: bool = False) -> int:
    (index,) = integers(position)
    if not -length <= index < length + may_append:
        raise ShapeError(f"there is no position {index} in a sequence of length {length}")
    return index + length if index < 0 else index


@operator("SequenceLength", since=11)
def sequence_length(sequence: list[Tensor]) -> Tensor:
    return constant(sequence.stack.shape[0] if type(sequence) is RowsOf else len(sequence), INT64)


@operator("SequenceAt", since=11)
def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    if type(sequence) is RowsOf:
        return gather(sequence.stack, reshape(position, ()), 0)
    return sequence[_position(position, len(sequence))]


@operator("SequenceInsert", since=11)
def insert(sequence: list[Tensor], tensor: Tensor, position: Tensor | None = None) -> list[Tensor]:
    if type(sequence) is Growing and position is None:
        return Growing(sequence, tensor)
    at = len(sequence) if position is None else _position(position, len(sequence), may_append=True)
    return [*sequence[:at], tensor, *sequence[at:]]


@operator("SequenceErase", since=11)
def erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    at = _position(constant(-1) if position is None else position, len(sequence))
    return [*sequence[:at], *sequence[at + 1 :]]


@operator("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    if type(sequence) is not RowsOf:
        return (stack if new_axis else concatenate)(sequence, axis)
    count, *shape = sequence.stack.shape
    if new_axis:
        return move_axis(sequence.stack, 0, axis)
    axis = normalize_axis(axis, len(shape))
    shape[axis] *= count
    return reshape(move_axis(sequence.stack, 0, axis), shape)


@operator("SplitToSequence", since=11)
def split_to_sequence(
    x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    sizes, axis = present(sizes), normalize_axis(axis, x.ndim)
    if sizes is not None and sizes.ndim:
        return split(x, integers(sizes), axis)
    length, (part,) = x.shape[axis], [1] if sizes is None else integers(sizes)
    if part == 1 and length:
        rows = move_axis(x, axis, 0)
        return RowsOf(rows if sizes is None and not keepdims else expand_dims(rows, [axis + 1]))
    require_tensors(length // part)
    return split(x, [min(part, length - start) for start in range(0, length, part)], axis)


@operator("SequenceMap", since=17)
def sequence_map(first: list[Tensor], *others: Any, body: Subgraph) -> tuple[list[Tensor], ...]:
    columns = [other if isinstance(other, list) else [other] * len(first) for other in others]
    rows = [body(*elements) for elements in zip(first, *columns, strict=True)]
    return tuple([row[index] for row in rows] for index in range(len(body.empty_outputs())))


@operator("OptionalGetElement", since=15)
def optional_get_element(element: Any) -> Any:
    if element is None:
        raise ShapeError("the optional is empty")
    return element
