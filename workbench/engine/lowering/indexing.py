"""Gathers and their gradients."""

from workbench.engine.lowering.rules import around, lowers
from workbench.engine.plan import Plan
from workbench.kernels.indexing import add_slices, gather_slices
from workbench.kernels.views import View
from workbench.primitives.indexing import Gather, ScatterAdd
from workbench.primitives.tensor import Tensor


@lowers(Gather, dtype=None)
def gather(plan: Plan, primitive: Gather, result: Tensor, data: View, indices: View) -> None:
    table = around(plan, data, primitive.axis, primitive.axis + 1)
    plan.emit(gather_slices(table, plan.dense(indices), plan.allocate(result)))


@lowers(ScatterAdd)
def scatter_add(
    plan: Plan, primitive: ScatterAdd, result: Tensor, slices: View, indices: View
) -> None:
    table = around(plan, plan.allocate(result), primitive.axis, primitive.axis + 1)
    plan.zero(table)
    plan.emit(add_slices(plan.dense(slices), plan.dense(indices), table))
