"""Operators that read and write through tensors of indices."""

from math import prod

from workbench.arrays import INT64, Shape
from workbench.operators.operands import present, require_choice, require_shape
from workbench.operators.registry import operator
from workbench.primitives.elementwise import cast, where
from workbench.primitives.folding import positions
from workbench.primitives.indexing import (
    Gather,
    checked_indices,
    element_positions,
    flat_positions,
    from_front,
    gather_elements,
)
from workbench.primitives.movement import full, reshape, swap_axes, unstack
from workbench.primitives.scattering import scatter_rows
from workbench.primitives.tensor import ShapeError, Tensor, normalize_axis
from workbench.sizes.arithmetic import span

operator("GatherElements", since=11)(
    lambda data, indices, *, axis=0: gather_elements(data, indices, axis)
)


def _rows(x: Tensor, axes: int) -> Tensor:
    """`x` with its first `axes` axes merged into one."""
    return reshape(x, (prod(x.shape[:axes]), *x.shape[axes:]))


def _tuple_positions(shape: Shape, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, int]:
    """The row that each tuple on the last axis names, and how many axes of `shape` make a row."""
    axes = batch_dims + indices.shape[-1]
    same_batch = indices.shape[:batch_dims] == shape[:batch_dims]
    if not 0 <= batch_dims < indices.ndim or axes > len(shape) or not same_batch:
        raise ShapeError(f"indices of shape {indices.shape} do not fit data of shape {shape}")
    if axes == batch_dims:
        raise NotImplementedError("index tuples of length 0")
    batches = [positions(shape[i], i, indices.ndim - 1) for i in range(batch_dims)]
    chosen = map(from_front, unstack(indices, -1), shape[batch_dims:axes])
    return flat_positions([*batches, *chosen], shape[:axes]), axes


@operator("GatherND", since=11)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    places, axes = _tuple_positions(data.shape, indices, batch_dims)
    return Gather(0)(_rows(data, axes), places)


def _scatter(data: Tensor, axes: int, places: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """`places` number the slices that follow the first `axes` axes of `data`."""
    require_shape("updates", updates, places.shape + data.shape[axes:])
    indices, rows = reshape(places, [places.size]), _rows(updates, places.ndim)
    return reshape(scatter_rows(_rows(data, axes), indices, rows, reduction), data.shape)


@operator("Scatter", since=9)
@operator("ScatterElements", since=11)
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    places = element_positions(data.shape, indices, axis)
    return _scatter(data, data.ndim, places, updates, reduction)


@operator("ScatterND", since=11)
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    places, axes = _tuple_positions(data.shape, indices)
    return _scatter(data, axes, places, updates, reduction)


@operator("TensorScatter", since=24)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    require_choice("mode", mode, ("linear", "circular"))
    axis = normalize_axis(axis, cache.ndim)
    batch, capacity, length = cache.shape[0], cache.shape[axis], update.shape[axis]
    if axis == 0 or length > capacity:
        raise ShapeError(f"cannot write {update.shape} along axis {axis} of {cache.shape}")
    require_shape("update", update, (*cache.shape[:axis], length, *cache.shape[axis + 1 :]))
    if not update.size:
        return cache
    starts = present(write_indices)
    require_shape("write_indices", starts, (batch,))
    starts = full([batch], 0, INT64) if starts is None else cast(starts, INT64)
    if mode == "circular":
        starts = starts - starts / capacity * capacity
        starts = where(starts < 0, starts + capacity, starts)
    else:
        starts = checked_indices(starts, range(capacity - length + 1), "Write index")

    # Each place of the cache looks up which step of the update lands on it, if any.
    steps = positions(capacity, axis, axis + 1) - reshape(starts, [batch] + [1] * axis)
    steps = where(steps < 0, steps + capacity, steps)
    written = steps < length
    leading = [positions(cache.shape[i], i, axis + 1) for i in range(axis)]
    places = flat_positions([*leading, where(written, steps, 0)], update.shape[: axis + 1])
    written = reshape(written, written.shape + (1,) * (cache.ndim - written.ndim))
    return where(written, Gather(0)(_rows(update, axis + 1), places), cache)


@operator("ReverseSequence", since=10)
def reverse_sequence(
    x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    require_choice("(batch_axis, time_axis)", (batch_axis, time_axis), ((0, 1), (1, 0)))
    by_time = swap_axes(x, 0, time_axis)
    steps, batch = by_time.shape[:2]
    require_shape("sequence_lens", sequence_lens, (batch,))
    lengths = checked_indices(sequence_lens, span(steps + 1), "Sequence length")
    times = positions(steps, 0, 2)
    sources = where(times < lengths, lengths - 1 - times, times)
    places = flat_positions([sources, positions(batch)], (steps, batch))
    return swap_axes(Gather(0)(_rows(by_time, 2), places), 0, time_axis)
