"""Emits one product: packs its right-hand operand if need be, and splits a very deep one."""

from dataclasses import replace

from workbench.arrays import is_mapped
from workbench.engine.lowering.reductions import fold
from workbench.engine.plan import Plan
from workbench.kernels import packing
from workbench.kernels.grids import Grid
from workbench.kernels.kernel import NativeFunction
from workbench.kernels.matmul import MATMUL, Panels, depth_parts, multiply
from workbench.kernels.reductions import SUM
from workbench.kernels.tiles import TILE_ROWS
from workbench.kernels.views import View

# Rows this many elements apart fall into the same few cache sets.
_CONFLICTING_STRIDE = 256


def emit_product(plan: Plan, a: Grid, b: View, c: Grid, function: NativeFunction = MATMUL) -> None:
    """c = a @ b, where b is (..., depth, columns)."""
    panels = _panels(plan, b, rows=a.shape[1])
    parts = depth_parts(a, c.shape[2]) if c.view.is_dense() else 1
    if parts == 1:
        plan.emit(multiply(function, a, panels, c))
        return
    partial = View.fresh((parts, *c.view.shape), c.view.dtype)
    plan.emit(multiply(function, a, panels, replace(c, view=partial)))
    fold(plan, SUM, SUM, plan.reshaped(partial, (1, parts, c.view.size)), c.view)


def packs_once(b: View) -> bool:
    """A packed copy of mapped weights would take the memory that mapping them saves."""
    return b.buffer.constant is not None and not b.repeats and not is_mapped(b.buffer.constant)


def reads_in_place(b: View, rows: int) -> bool:
    reused = rows > 4 * TILE_ROWS
    return Panels.fits(b) and not (reused and b.strides[-2] % _CONFLICTING_STRIDE == 0)


def _panels(plan: Plan, b: View, rows: int) -> Panels:
    if packs_once(b):
        return packing.as_panels(plan.derive(b, packing.pack_constant))
    if reads_in_place(b, rows):
        return Panels.in_place(b)
    if not b.is_unit(-1) and not b.is_unit(-2):
        b = plan.dense(b)
    packed = View.fresh(packing.packed_shape(b.shape), b.dtype)
    plan.emit(packing.pack_panels(b, packed))
    return packing.as_panels(packed)
