"""Operators that rearrange, select and join."""

from collections.abc import Sequence
from math import prod

from workbench.operators.operands import integers, optional_integers
from workbench.operators.registry import operator
from workbench.primitives import indexing, movement
from workbench.primitives.elementwise import broadcast_shapes
from workbench.primitives.tensor import ShapeError, Tensor, normalize_axis

operator("Concat", since=4)(lambda *parts, axis: movement.concatenate(parts, axis))
operator("Gather", since=1)(lambda data, indices, *, axis=0: indexing.gather(data, indices, axis))
operator("Unsqueeze", since=1)(lambda x, *, axes: movement.expand_dims(x, axes))
operator("Unsqueeze", since=13)(lambda x, axes: movement.expand_dims(x, integers(axes)))


@operator("Reshape", since=5)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = integers(shape)
    if not allowzero:
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    return movement.reshape(x, sizes)


@operator("Flatten", since=1)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return movement.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@operator("Squeeze", since=1)
def squeeze_1(x: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    if not axes:
        return movement.reshape(x, [size for size in x.shape if size != 1])
    dropped = movement.distinct_axes(axes, x.ndim)
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"axes {list(axes)} of {x.shape} do not all have size 1")
    return movement.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Squeeze", since=13)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    return squeeze_1(x, axes=optional_integers(axes))


@operator("Transpose", since=1)
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return movement.transpose(x, reversed(range(x.ndim)) if perm is None else perm)


@operator("Expand", since=8)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return movement.broadcast_to(x, broadcast_shapes(x.shape, tuple(integers(shape))))


def _slice(
    x: Tensor,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None,
    steps: Sequence[int] | None,
) -> Tensor:
    ranges = [range(size) for size in x.shape]
    bounds = zip(starts, ends, steps or [1] * len(starts), strict=True)
    for axis, (start, end, step) in zip(axes or range(len(starts)), bounds, strict=True):
        whole = range(x.shape[normalize_axis(axis, x.ndim)])
        # Going backwards, ONNX clamps a start before the axis to its first element.
        ranges[axis] = whole[max(start, -len(whole)) : end : step]
    return movement.Slice(tuple(ranges))(x)


@operator("Slice", since=1)
def slice_1(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Tensor:
    return _slice(x, starts, ends, axes, None)


@operator("Slice", since=10)
def slice_(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    return _slice(
        x, integers(starts), integers(ends), optional_integers(axes), optional_integers(steps)
    )


@operator("Split", since=2)
def split_2(
    x: Tensor, *, output_count: int, axis: int = 0, split: Sequence[int] | None = None
) -> tuple[Tensor, ...]:
    if not split:
        size = x.shape[normalize_axis(axis, x.ndim)]
        part = -(-size // output_count)
        split = [max(0, min(part, size - index * part)) for index in range(output_count)]
    return tuple(movement.split(x, split, axis))


@operator("Split", since=13)
def split_(
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    output_count: int,
    axis: int = 0,
    num_outputs: int = 0,
) -> tuple[Tensor, ...]:
    return split_2(
        x, output_count=num_outputs or output_count, axis=axis, split=optional_integers(sizes)
    )
