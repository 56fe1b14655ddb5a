"""One pass over some axes, in which each thread takes a few elements."""

from collections.abc import Sequence

import numpy as np

from workbench.arrays import FLOAT32, INT64
from workbench.backends.gpu.codegen.access import Axis, access, axes_of, number
from workbench.backends.gpu.codegen.formulas import Formula
from workbench.backends.gpu.codegen.shader import THREADS, Dispatch, Shader, Walk, ceil_div
from workbench.backends.gpu.rules import lowers
from workbench.compiler.expressions import COPY
from workbench.compiler.plan import NumpyCall, Plan
from workbench.compiler.views import View
from workbench.primitives import elementwise as ew
from workbench.primitives.checks import Check, CheckFinite, CheckProbability, CheckRange
from workbench.primitives.tensor import Tensor

_PER_GROUP = 4 * THREADS
_LARGEST = float(np.finfo(FLOAT32).max)


def map_elements(label: str, axes: Sequence[Axis], formula: Formula) -> Dispatch:
    """The last axis is the fastest. A result that goes to no output must be true, or it refuses."""
    shader = Shader(label)
    walk = Walk(shader, axes, formula.accesses)
    end = shader.let(f"min((group + 1) * {_PER_GROUP}, {walk.count})")
    with shader.loop(f"group * {_PER_GROUP} + thread", end, THREADS) as element:
        for passes in formula.emit(shader, walk.at(element)):
            shader.refuse_if(f"!{passes}")
    return shader.dispatch(ceil_div(walk.size, _PER_GROUP), batches=True)


def copy(source: View, destination: View) -> Dispatch:
    axes = axes_of(destination.shape)
    formula = Formula(COPY, [access(source, *axes)], [access(destination, *axes)])
    return map_elements("copy", [axes[axis] for axis in destination.order], formula)


@lowers(CheckRange, kinds="l")
@lowers(CheckFinite, CheckProbability)
def check(plan: Plan, primitive: Check, result: Tensor, x: View) -> None:
    plan.views[result], axes = x, axes_of(x.shape)
    if isinstance(primitive, CheckRange):
        allowed = primitive.allowed
        formula = Formula.of(
            lambda x, *ends: _is_between(x, *(ew.cast(end, INT64) for end in ends)),
            [access(x, *axes), number(allowed.start), number(allowed.stop - 1)],
        )
    else:
        low, high = (-_LARGEST, _LARGEST) if isinstance(primitive, CheckFinite) else (0, 1)
        formula = Formula.of(lambda x: _is_between(x, low, high), [access(x, *axes)])
    dispatch = map_elements(primitive.name, [axes[axis] for axis in x.order], formula)
    plan.emit(dispatch, explanation=NumpyCall(primitive, (x,)))


def _is_between(x: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    return ew.logical_and(ew.less_equal(low, x), ew.less_equal(x, high))
