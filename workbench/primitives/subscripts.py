"""`tensor[key]`, by NumPy's rules."""

from math import prod
from operator import index
from typing import Any

from workbench.primitives.indexing import flat_positions, from_front, gather
from workbench.primitives.movement import clamped_span, expand_dims, reshape, slice_along, transpose
from workbench.primitives.tensor import ShapeError, Tensor, constant
from workbench.sizes.arithmetic import is_symbolic, span


def subscript(x: Tensor, key: Any) -> Tensor:
    parts = list(key) if isinstance(key, tuple) else [key]
    dots = [place for place, part in enumerate(parts) if part is ...]
    spare = x.ndim - sum(part is not None and part is not ... for part in parts)
    if spare < 0 or len(dots) > 1:
        raise ShapeError(f"there are too many indices for a tensor of shape {x.shape}")
    # Whether indices stand together depends on the key as written, even if `...` is no axis.
    places = [i for i, part in enumerate(parts) if not _is_basic(part)]
    are_together = not places or places[-1] - places[0] == len(places) - 1
    place = dots[0] if dots else len(parts)
    parts[place : place + 1] = [slice(None)] * spare

    x = expand_dims(x, [axis for axis, part in enumerate(parts) if part is None])
    indices = {}
    for axis, part in enumerate(parts):
        if isinstance(part, slice):
            x = slice_along(x, axis, _range(part, x.shape[axis]))
        elif part is not None:
            indices[axis] = _indices(part)
    if all(not chosen.ndim for chosen in indices.values()) or len(indices) == 1:
        for axis in reversed(indices):
            x = gather(x, indices[axis], axis)
        return x
    return _gathered_jointly(x, indices, min(indices) if are_together else 0)


def _is_basic(part: Any) -> bool:
    return part is None or part is ... or isinstance(part, slice)


def _range(part: slice, size: int) -> range:
    start, stop, step = (
        n if n is None or is_symbolic(n) else index(n) for n in (part.start, part.stop, part.step)
    )
    if step == 0:
        raise ShapeError("a slice's step cannot be zero")
    step = step or 1
    if start is None and stop is None and step == 1:
        return span(size)
    if step < 0 and start is not None and start < -size:
        return range(0)  # where ONNX would begin at the first element
    first, end = (0, size) if step > 0 else (-1, -size - 1)
    return clamped_span(
        first if start is None else start, end if stop is None else stop, step, size
    )


def _indices(part: Any) -> Tensor:
    chosen = part if isinstance(part, Tensor) else constant(part)
    if chosen.dtype.kind == "b":
        raise ShapeError("a mask as an index has no fixed shape; use where(mask, x, 0)")
    return chosen


def _gathered_jointly(x: Tensor, indices: dict[int, Tensor], place: int) -> Tensor:
    """As in `x[rows, columns]`. The indices' common shape lands at `place` among the other axes."""
    others = [axis for axis in range(x.ndim) if axis not in indices]
    sizes = tuple(x.shape[axis] for axis in indices)
    flat = flat_positions([from_front(i, x.shape[axis]) for axis, i in indices.items()], sizes)
    moved = transpose(x, [*others[:place], *indices, *others[place:]])
    merged = reshape(moved, (*moved.shape[:place], prod(sizes), *moved.shape[place + len(sizes) :]))
    return gather(merged, flat, place)
