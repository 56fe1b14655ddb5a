"""Checks read their operand in place, and pass its view on."""

from workbench.arrays import INT64
from workbench.engine.lowering.rules import lowers
from workbench.engine.plan import NumpyCall, Plan
from workbench.kernels.checks import stop_outside, stop_unless_finite
from workbench.kernels.views import View
from workbench.primitives.checks import CheckFinite, CheckRange
from workbench.primitives.tensor import Tensor


@lowers(CheckRange, dtype=INT64)
def check_range(plan: Plan, check: CheckRange, result: Tensor, x: View) -> None:
    x = plan.views[result] = plan.dense(x, x.order)
    plan.emit(stop_outside(x, check.allowed), explanation=NumpyCall(check, (x,)))


@lowers(CheckFinite)
def check_finite(plan: Plan, check: CheckFinite, result: Tensor, x: View) -> None:
    x = plan.views[result] = plan.dense(x, x.order)
    plan.emit(stop_unless_finite(x), explanation=NumpyCall(check, (x,)))
