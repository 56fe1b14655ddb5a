"""Running sums and products."""

from functools import partial

from workbench.operators.operands import integers
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import concatenate, full, split
from workbench.primitives.scans import CumulativeLogSumExp, CumulativeProduct, CumulativeSum, Scan
from workbench.primitives.tensor import Tensor, normalize_axis


def _delayed(x: Tensor, axis: int, neutral: int, reverse: bool) -> Tensor:
    """`x` moved on by one place in the direction of the scan."""
    rest = x.shape[axis] - 1
    first = full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), neutral, x.dtype)
    if reverse:
        return concatenate([split(x, [1, rest], axis)[1], first], axis)
    return concatenate([first, split(x, [rest, 1], axis)[0]], axis)


def _running(
    scan: type[Scan], x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    (along,) = (normalize_axis(value, x.ndim) for value in integers(axis))
    if exclusive and x.size:
        x = _delayed(x, along, scan.combine.identity, bool(reverse))
    return scan(along, bool(reverse))(x)


operator("CumSum", since=11)(partial(_running, CumulativeSum))
operator("CumProd", since=26)(partial(_running, CumulativeProduct))


@operator("LogCumSumExp", since=29)
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return ew.cast(CumulativeLogSumExp(normalize_axis(axis, x.ndim))(ew.widen(x)), x.dtype)
