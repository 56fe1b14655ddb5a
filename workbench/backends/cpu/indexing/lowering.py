"""Gathers and their gradients."""

from workbench.backends.cpu.indexing.kernels import add_slices, gather_slices
from workbench.backends.cpu.rules import around, lowers
from workbench.compiler.plan import Plan
from workbench.compiler.views import Order, View
from workbench.primitives.indexing import Gather, ScatterAdd
from workbench.primitives.tensor import Tensor


def _layout(values: View, indices: View) -> Order:
    """A vector of indices leaves the axes as they are, so their layout can stay too."""
    return values.order if indices.ndim == 1 else tuple(range(values.ndim))


@lowers(Gather, dtypes=None)
def gather(plan: Plan, primitive: Gather, result: Tensor, data: View, indices: View) -> None:
    order = _layout(data, indices)
    axis = order.index(primitive.axis)
    table = around(plan, data.transposed(order), axis, axis + 1)
    output = plan.allocate(result, order if indices.ndim == 1 else None)
    plan.emit(gather_slices(table, plan.dense(indices), output))


@lowers(ScatterAdd)
def scatter_add(
    plan: Plan, primitive: ScatterAdd, result: Tensor, slices: View, indices: View
) -> None:
    order = _layout(slices, indices)
    table_order = order if indices.ndim == 1 else tuple(range(result.ndim))
    axis = table_order.index(primitive.axis)
    table = around(plan, plan.allocate(result, table_order).transposed(table_order), axis, axis + 1)
    plan.zero(table)
    plan.emit(add_slices(plan.dense(slices.transposed(order)), plan.dense(indices), table))
