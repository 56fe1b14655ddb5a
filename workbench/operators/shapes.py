"""Operators that rearrange, select and join."""

from collections.abc import Sequence
from math import prod

from workbench.operators.operands import integers, optional_integers, require_choice
from workbench.operators.registry import operator
from workbench.primitives import indexing, movement
from workbench.primitives.elementwise import broadcast_shapes
from workbench.primitives.tensor import (
    ShapeError,
    Tensor,
    constant,
    normalize_axis,
    require_tensors,
)
from workbench.sizes.arithmetic import span

operator("Concat", since=1)(lambda *parts, axis=1: movement.concatenate(parts, axis))
operator("Gather", since=1)(lambda data, indices, *, axis=0: indexing.gather(data, indices, axis))
operator("Unsqueeze", since=1)(lambda x, *, axes: movement.expand_dims(x, axes))
operator("Unsqueeze", since=13)(lambda x, axes: movement.expand_dims(x, integers(axes)))


@operator("Reshape", since=5)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = integers(shape)
    if not allowzero:
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    return movement.reshape(x, sizes)


@operator("Reshape", since=1)
def reshape_1(x: Tensor, *, shape: Sequence[int], consumed_inputs: Sequence[int] = ()) -> Tensor:
    return reshape(x, constant(shape))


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


def _tile(x: Tensor, repeats: Sequence[int]) -> Tensor:
    if len(repeats) != x.ndim or any(count < 0 for count in repeats):
        raise ShapeError(f"cannot repeat {x.shape} by {list(repeats)}")
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = movement.expand_dims(x, range(0, 2 * x.ndim, 2))
    repeated = movement.broadcast_to(spaced, [size for pair in pairs for size in pair])
    return movement.reshape(repeated, map(prod, pairs))


@operator("Tile", since=1)
def tile_1(x: Tensor, tiles: Tensor, axis: Tensor) -> Tensor:
    (count,), (along,) = integers(tiles), integers(axis)
    return _tile(x, [count if i == normalize_axis(along, x.ndim) else 1 for i in range(x.ndim)])


operator("Tile", since=6)(lambda x, repeats: _tile(x, integers(repeats)))


@operator("DepthToSpace", since=1)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require_choice("mode", mode, ("DCR", "CRD"))
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        sizes, order = (blocksize, blocksize, channels), (0, 3, 4, 1, 5, 2)
    else:
        sizes, order = (channels, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    blocks = movement.transpose(movement.reshape(x, (batch, *sizes, height, width)), order)
    return movement.reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth", since=1)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require_choice("mode", mode, ("DCR", "CRD"))
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = movement.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    deep = movement.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return movement.reshape(deep, (batch, channels * blocksize**2, rows, columns))


def _slice(
    x: Tensor,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None,
    steps: Sequence[int] | None,
) -> Tensor:
    ranges = [span(size) for size in x.shape]
    bounds = zip(starts, ends, steps or [1] * len(starts), strict=True)
    for axis, (start, end, step) in zip(axes or range(len(starts)), bounds, strict=True):
        size = x.shape[normalize_axis(axis, x.ndim)]
        if not step:
            raise ValueError("a slice's step cannot be zero")
        ranges[axis] = movement.clamped_span(start, end, step, size)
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


@operator("Split", since=1)
def split_1(
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    output_count: int,
    axis: int = 0,
    split: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    return split_2(x, output_count=output_count, axis=axis, split=optional_integers(sizes) or split)


@operator("Split", since=13)
def split_(
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    output_count: int,
    axis: int = 0,
    num_outputs: int = 0,
) -> tuple[Tensor, ...]:
    require_tensors(num_outputs)
    return split_2(
        x, output_count=num_outputs or output_count, axis=axis, split=optional_integers(sizes)
    )
