"""Writes rows into a table. An index may occur many times."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, INT64, Array, DType, Shape, is_float
from workbench.primitives.elementwise import cast, equal, floored_remainder, where
from workbench.primitives.indexing import Gather, ScatterAdd
from workbench.primitives.movement import concatenate, full
from workbench.primitives.tensor import Gradients, Primitive, Tensor, common_dtype


@dataclass(frozen=True)
class LastWriter(Primitive):
    """For each of `size` rows, `size + i` if index `i` is the last to name it, else its number."""

    size: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (self.size,), INT64

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (indices,) = inputs
        sources = np.arange(self.size)
        np.maximum.at(sources, indices, self.size + np.arange(indices.size))
        return sources


@dataclass(frozen=True)
class ScatterFold(Primitive):
    """The table, with each row folded by `function` into the one that its index names."""

    function: np.ufunc

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        table, _, rows = inputs
        return table.shape, common_dtype(table, rows)

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        table, indices, rows = inputs
        result = table.copy()
        self.function.at(result, indices, rows)
        return result


def _count(in_table: Tensor, indices: Tensor, in_rows: Tensor, dtype: DType) -> Tensor:
    """How many of the operands of each result element are marked."""
    return cast(in_table, dtype) + ScatterAdd(0, in_table.shape)(cast(in_rows, dtype), indices)


class ScatterExtremum(ScatterFold):
    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        table, indices, rows = inputs
        table_wins, row_wins = equal(table, output), equal(rows, Gather(0)(output, indices))
        share = grad / _count(table_wins, indices, row_wins, grad.dtype)
        return where(table_wins, share, 0), None, where(row_wins, Gather(0)(share, indices), 0)


class ScatterProduct(ScatterFold):
    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        table, indices, rows = inputs

        def nonzero(x: Tensor) -> Tensor:
            return where(equal(x, 0), 1, x)

        def without(factor: Tensor, product: Tensor, zeros: Tensor) -> Tensor:
            no_other_zero = equal(zeros, cast(equal(factor, 0), zeros.dtype))
            return where(no_other_zero, product / nonzero(factor), 0)

        # Zeros are counted apart, since a zero factor cannot be divided out again.
        zeros = _count(equal(table, 0), indices, equal(rows, 0), grad.dtype)
        product = grad * self(nonzero(table), indices, nonzero(rows))
        by_rows = without(rows, Gather(0)(product, indices), Gather(0)(zeros, indices))
        return without(table, product, zeros), None, by_rows


def _scatter_mean(table: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    """The table's own value counts once. Integers round down."""
    dtype = common_dtype(table, rows)
    if dtype.kind not in "iu" and not is_float(dtype):
        raise NotImplementedError(f"the mean of {dtype}")
    wide = dtype if dtype.itemsize == 8 else FLOAT32 if is_float(dtype) else INT64
    table, rows, ones = cast(table, wide), cast(rows, wide), (1,) * (table.ndim - 1)
    counts = 1 + ScatterAdd(0, table.shape[:1] + ones)(full(indices.shape + ones, 1, wide), indices)
    # Dividing first keeps the sum from overflowing.
    row_counts = Gather(0)(counts, indices)
    table_share, row_shares = table / counts, rows / row_counts
    mean = scatter_rows(table_share, indices, row_shares, "add")
    if not is_float(dtype):
        table_rest, row_rests = table - table_share * counts, rows - row_shares * row_counts
        rest = scatter_rows(table_rest, indices, row_rests, "add")
        mean = mean + (rest - floored_remainder(rest, counts)) / counts
    return cast(mean, dtype)


def scatter_rows(table: Tensor, indices: Tensor, rows: Tensor, reduction: str) -> Tensor:
    """`indices` is a checked vector with an entry per row. With no reduction, the last row wins."""
    match reduction:
        case "none":
            return Gather(0)(concatenate([table, rows], 0), LastWriter(table.shape[0])(indices))
        case "add":
            return table + ScatterAdd(0, table.shape)(rows, indices)
        case "mean":
            return _scatter_mean(table, indices, rows)
        case "mul":
            return ScatterProduct(np.multiply)(table, indices, rows)
        case "max":
            return ScatterExtremum(np.maximum)(table, indices, rows)
        case "min":
            return ScatterExtremum(np.minimum)(table, indices, rows)
    raise NotImplementedError(f"reduction={reduction!r}")
