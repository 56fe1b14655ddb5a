"""Operators that fold axes away."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf

from workbench.operators.operands import optional_integers
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import reshape, slice_along
from workbench.primitives.reductions import (
    ArgMax,
    ArgMin,
    Max,
    Min,
    Product,
    Reduction,
    Sum,
    SumSquares,
    mean,
)
from workbench.primitives.tensor import Tensor, normalize_axis
from workbench.sizes.arithmetic import span


def _register(name: str, fold: Callable[..., Tensor], *, axes_as_input_since: int = 18) -> None:
    @operator(name, since=1)
    def by_attribute(x: Tensor, *, axes: Sequence[int] | None = None, keepdims: int = 1) -> Tensor:
        return fold(x, axes or None, keepdims=bool(keepdims))

    @operator(name, since=axes_as_input_since)
    def by_input(
        x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = optional_integers(axes) or ([] if noop_with_empty_axes else None)
        return fold(x, chosen, keepdims=bool(keepdims))


def _in_floats(fold: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a fold whose inner sum would overflow 16 bits, or needs fractions."""

    def compute(x: Tensor, axes: Sequence[int] | None, *, keepdims: bool) -> Tensor:
        return ew.cast(fold(ew.widen_to_float(x), axes, keepdims=keepdims), x.dtype)

    return compute


def _l2(x: Tensor, axes: Sequence[int] | None, *, keepdims: bool) -> Tensor:
    squares = SumSquares.of(x, axes, keepdims=keepdims)
    # The root's slope is infinite at zero; as in PyTorch, a zero vector gets a zero gradient.
    is_zero = ew.equal(squares, 0)
    return ew.where(is_zero, 0, ew.sqrt(ew.where(is_zero, 1, squares)))


def _log_sum(x: Tensor, axes: Sequence[int] | None, *, keepdims: bool) -> Tensor:
    return ew.log(Sum.of(x, axes, keepdims=keepdims))


def _log_sum_exp(x: Tensor, axes: Sequence[int] | None, *, keepdims: bool) -> Tensor:
    peak = ew.stop_gradient(Max.of(x, axes, keepdims=True))
    shift = ew.where(ew.absolute(peak) < inf, peak, 0)  # inf - inf would be NaN
    result = _log_sum(ew.exp(x - shift), axes, keepdims=keepdims)
    return result + reshape(shift, result.shape)


_register("ReduceSum", Sum.of, axes_as_input_since=13)
_register("ReduceProd", Product.of)
_register("ReduceMean", mean)
_register("ReduceMax", Max.of)
_register("ReduceMin", Min.of)
_register("ReduceSumSquare", SumSquares.of)
_register("ReduceL1", lambda x, axes, keepdims: Sum.of(ew.absolute(x), axes, keepdims=keepdims))
_register("ReduceL2", _in_floats(_l2))
_register("ReduceLogSum", _in_floats(_log_sum))
_register("ReduceLogSumExp", _in_floats(_log_sum_exp))


def _extreme_index(
    find: type[Reduction],
    x: Tensor,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Tensor:
    if not select_last_index:
        return find.of(x, [axis], keepdims=bool(keepdims))
    axis = normalize_axis(axis, x.ndim)
    backwards = slice_along(x, axis, span(x.shape[axis] - 1, -1, -1))
    return x.shape[axis] - 1 - find.of(backwards, [axis], keepdims=bool(keepdims))


operator("ArgMax", since=1)(partial(_extreme_index, ArgMax))
operator("ArgMin", since=1)(partial(_extreme_index, ArgMin))
