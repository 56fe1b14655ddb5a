"""Operators that fold axes away."""

from collections.abc import Callable, Sequence

from workbench.operators.operands import optional_integers
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import Slice, ranges_along
from workbench.primitives.reductions import ArgMax, Max, Min, Sum, SumSquares, mean
from workbench.primitives.tensor import Tensor, normalize_axis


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


def _l2(x: Tensor, axes: Sequence[int] | None, *, keepdims: bool) -> Tensor:
    squares = SumSquares.of(x, axes, keepdims=keepdims)
    # The root's slope is infinite at zero; as in PyTorch, a zero vector gets a zero gradient.
    is_zero = ew.equal(squares, 0)
    return ew.where(is_zero, 0, ew.sqrt(ew.where(is_zero, 1, squares)))


_register("ReduceSum", Sum.of, axes_as_input_since=13)
_register("ReduceMean", mean)
_register("ReduceMax", Max.of)
_register("ReduceMin", Min.of)
_register("ReduceSumSquare", SumSquares.of)
_register("ReduceL1", lambda x, axes, keepdims: Sum.of(ew.absolute(x), axes, keepdims=keepdims))
_register("ReduceL2", _l2)


@operator("ArgMax", since=1)
def arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    if not select_last_index:
        return ArgMax.of(x, [axis], keepdims=bool(keepdims))
    axis = normalize_axis(axis, x.ndim)
    backwards = Slice(ranges_along(x.shape, axis, range(x.shape[axis])[::-1]))(x)
    return x.shape[axis] - 1 - ArgMax.of(backwards, [axis], keepdims=bool(keepdims))
