"""Checks read their operand in place, and pass its view on."""

import numpy as np

from workbench.arrays import FLOAT32, INT64
from workbench.backends.cpu.checks.kernels import stop_outside, stop_unless_between
from workbench.backends.cpu.rules import lowers
from workbench.compiler.plan import NumpyCall, Plan
from workbench.compiler.views import View
from workbench.primitives.checks import Check, CheckFinite, CheckProbability, CheckRange
from workbench.primitives.tensor import Tensor


@lowers(CheckRange, dtypes=[INT64])
def check_range(plan: Plan, check: CheckRange, result: Tensor, x: View) -> None:
    x = plan.views[result] = plan.dense(x, x.order)
    plan.emit(stop_outside(x, check.allowed), explanation=NumpyCall(check, (x,)))


_LARGEST = float(np.finfo(FLOAT32).max)


@lowers(CheckFinite, CheckProbability)
def check_bounds(plan: Plan, check: Check, result: Tensor, x: View) -> None:
    x = plan.views[result] = plan.dense(x, x.order)
    low, high = (-_LARGEST, _LARGEST) if isinstance(check, CheckFinite) else (0, 1)
    plan.emit(stop_unless_between(x, low, high), explanation=NumpyCall(check, (x,)))
