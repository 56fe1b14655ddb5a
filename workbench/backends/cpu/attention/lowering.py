"""Attention reads its operands where they lie, and writes its results where they are wanted."""

import math

from workbench.arrays import FLOAT32
from workbench.backends.cpu.attention import kernels
from workbench.backends.cpu.attention.decoding import decode
from workbench.backends.cpu.attention.kernels import RowStatistics
from workbench.backends.cpu.attention.operands import AttentionOperands
from workbench.backends.cpu.rules import lowers
from workbench.compiler.plan import Plan
from workbench.compiler.views import Order, View
from workbench.primitives.attention.attend import Attend, AttendBack
from workbench.primitives.tensor import Origin, Tensor, operands_of

_HEADS_JOINED = (0, 2, 1, 3)


@lowers(Attend)
def attend(plan: Plan, primitive: Attend, result: Tensor, *views: View) -> None:
    x = _operands(plan, primitive, *views)
    # A single head may be many that were merged with the batch, and will be parted as `q` was.
    order = _order_of(x.q) if result.shape[1] == 1 else _HEADS_JOINED
    output = plan.allocate(result, order, dense=False)
    if result.shape[2] == 1:
        for instruction in decode(x, output):
            plan.emit(instruction)
    else:
        plan.once((Attend, result), lambda: _forward(plan, x, output))


@lowers(AttendBack)
def attend_back(
    plan: Plan, primitive: AttendBack, result: Tensor, grad: View, output: View, *views: View
) -> None:
    """The first of the three gradients to be lowered computes the others too."""
    inputs, forward = operands_of(result), primitive.forward

    def emit() -> list[View]:
        x = _operands(plan, forward, *views)
        statistics = plan.once(
            (Attend, inputs[1]), lambda: _forward(plan, x, View.fresh(output.shape, FLOAT32))
        )
        wanted, grads = plan.once(AttendBack, lambda: _destinations(plan)), []
        for index, operand in enumerate((x.q, x.k, x.v)):
            view = wanted.get(Origin(AttendBack(forward, index), inputs))
            shape = (*grad.shape[:2], *operand.shape[2:])
            grads.append(view or View.fresh(shape, FLOAT32, _order_of(operand)))
        plan.emit(kernels.backward(x, _rows(plan, output), statistics, _rows(plan, grad), grads))
        return grads

    plan.views[result] = plan.once((forward, inputs), emit)[primitive.operand]


def _forward(plan: Plan, x: AttentionOperands, output: View) -> RowStatistics:
    statistics = RowStatistics(*(View.fresh(output.shape[:3], FLOAT32) for _ in range(2)))
    plan.emit(kernels.forward(x, output, statistics))
    return statistics


def _operands(plan: Plan, primitive: Attend, *views: View) -> AttentionOperands:
    q, k, v = (_rows(plan, view) for view in views[:3])
    bias, keep, *_ = *(mask.broadcast((*q.shape[:3], k.shape[2])) for mask in views[3:]), None, None
    void = 0.0 if primitive.safe else math.nan
    return AttentionOperands(q, k, v, bias, keep, float(primitive.scale), void)


def _rows(plan: Plan, view: View) -> View:
    """With unit stride along a head. Both directions use the same copy, if it takes one."""
    if view.is_unit(3):
        return view
    return plan.once((_rows, view), lambda: plan.dense(view, _HEADS_JOINED))


def _order_of(view: View) -> Order:
    return *(axis for axis in view.order if axis != 3), 3


def _destinations(plan: Plan) -> dict[Origin, View]:
    """Of the gradients that the kernel can write in place."""
    return {
        x.origin: view
        for x, view in plan.destinations.items()
        if x.origin and isinstance(x.origin.primitive, AttendBack) and view.is_unit(3)
    }
