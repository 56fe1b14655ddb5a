"""Pooling over windows, and over whole maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import INT64, Array, DType, Shape
from workbench.operators.normalization import p_norm
from workbench.operators.operands import optional_integers
from workbench.operators.registry import operator
from workbench.operators.sliding import Sliding
from workbench.primitives import elementwise as ew
from workbench.primitives.checks import CheckRange
from workbench.primitives.folding import computed
from workbench.primitives.indexing import ScatterAdd
from workbench.primitives.movement import full, reshape
from workbench.primitives.pooling import MaxPool, SumPool
from workbench.primitives.quantization.products import BYTES
from workbench.primitives.quantization.rounding import levels_of, store
from workbench.primitives.reductions import Max, Sum, mean
from workbench.primitives.tensor import Origin, Primitive, ShapeError, Tensor
from workbench.primitives.windows import Window, each_tap, input_sizes

operator("GlobalMaxPool", since=1)(lambda x: Max.of(x, range(2, x.ndim), keepdims=True))


@operator("GlobalAveragePool", since=1)
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, range(2, x.ndim), keepdims=True)


@operator("AveragePool", since=1)
def average_pool(x: Tensor, *, count_include_pad: int = 0, **attributes: Any) -> Tensor:
    sliding = Sliding(**attributes)
    window, bounds = sliding.window(x.shape[2:]), []
    total = SumPool(window)(ew.widen(x))
    for axis, slide in enumerate(window):
        before, after = sliding.padding(axis, slide.size) if count_include_pad else (0, 0)
        bounds.append((-before, slide.size + after))
    cells = computed(_cells, window, bounds, shape=total.shape[2:], dtype=INT64)
    return ew.cast(total / ew.cast(cells, total.dtype), x.dtype)


def _cells(window: Window, bounds: Sequence[tuple[int, int]]) -> Array:
    counts = [slide.count_between(*pair) for slide, pair in zip(window, bounds, strict=True)]
    return np.asarray(np.maximum(reduce(np.multiply.outer, counts), 1), INT64)


@operator("MaxPool", since=1)
def max_pool(
    x: Tensor, *, output_count: int, storage_order: int = 0, **attributes: Any
) -> tuple[Tensor, ...]:
    window = Sliding(**attributes).window(x.shape[2:])
    y = store(MaxPool(window)(levels_of(x)), x.dtype) if x.dtype in BYTES else MaxPool(window)(x)
    if output_count == 1:
        return (y,)
    search = MaxPositions(window, bool(storage_order))
    # The origin is kept even on constants, since a gradient node learns the input from it.
    return y, Tensor(y.shape, INT64, search(x, y).value, Origin(search, (x, y)))


@dataclass(frozen=True)
class MaxPositions(Primitive):
    """Given (x, maxima): where each window's first maximum lies, counted through all of x."""

    window: Window
    column_major: bool

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[1].shape, INT64

    def evaluate(self, *inputs: Array) -> Array:
        x, maxima = inputs
        area = prod(x.shape[2:])
        within_map = np.arange(area).reshape(x.shape[2:], order="F" if self.column_major else "C")
        positions = np.zeros(maxima.shape, INT64)
        for _, at_output, at_input in reversed(list(each_tap(self.window))):
            wins = (x[at_input] == maxima[at_output]) | (x[at_input] != x[at_input])
            np.copyto(positions[at_output], within_map[at_input], where=wins)
        maps = np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(self.window))
        return np.asarray(positions + area * maps)


@operator("MaxUnpool", since=9)
def max_unpool(
    x: Tensor, positions: Tensor, output_shape: Tensor | None = None, **attributes: Any
) -> Tensor:
    if positions.shape != x.shape:
        raise ShapeError(f"the indices {positions.shape} do not have the shape {x.shape}")
    shape = x.shape[:2] + input_sizes(Sliding(**attributes).transposed_window(x.shape[2:]))
    shape = tuple(optional_integers(output_shape) or shape)
    advice = "Use the indices that MaxPool gave."
    places = CheckRange(range(prod(shape)), "Index", advice)(
        reshape(ew.cast(positions, INT64), [x.size])
    )
    scatter = ScatterAdd(0, (prod(shape),))
    # Overlapping windows may name a place twice, and then with the same value.
    hits = scatter(full(places.shape, 1, x.dtype), places)
    return reshape(scatter(reshape(x, places.shape), places) / ew.maximum(hits, 1), shape)


@operator("LpPool", since=1)
def lp_pool(x: Tensor, *, p: float = 2, **attributes: Any) -> Tensor:
    return p_norm(SumPool(Sliding(**attributes).window(x.shape[2:])), x, p)


@operator("GlobalLpPool", since=1)
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    return p_norm(partial(Sum.of, axes=range(2, x.ndim), keepdims=True), x, p)
