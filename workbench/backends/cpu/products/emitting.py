"""Emits one product: packs its right-hand operand if need be, and splits a very deep one."""

from dataclasses import replace
from math import prod
from typing import cast

from workbench.arrays import FLOAT32, Array, is_mapped, round_up
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.products.blocking import CACHED_B_ELEMENTS, PASSING_ON, depth_parts
from workbench.backends.cpu.products.encoding import coded_panels
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.matmul import multiply
from workbench.backends.cpu.products.panels import (
    PackConstant,
    Panels,
    bundle_for,
    packed_shape,
    packing_copies,
)
from workbench.backends.cpu.products.vecmat import multiply_row
from workbench.backends.cpu.products.zero_rows import LiveAxis, ZeroRows
from workbench.backends.cpu.reductions.kernels import SUM
from workbench.backends.cpu.reductions.lowering import fold
from workbench.compiler.plan import Plan
from workbench.compiler.views import PackedWeights, View
from workbench.sizes.arithmetic import is_large, is_symbolic, late

TRANSPOSING = 1.5
"""Roughly, the cycles per element of a copy into another layout."""

_WORTH_BUNDLING = 1024  # rows; interleaving is a slow copy
_WORTH_TURNING = 1 << 16  # elements
_WORTH_A_COPY = 1 << 20  # elements; a larger copy leaves the caches before its next use


def emit_product(
    plan: Plan,
    a: Grid,
    b: Grid,
    epilogue: Epilogue,
    *,
    lanewise: bool = False,
    recurs: bool = False,
    zeros: ZeroRows | None = None,
) -> None:
    """a @ b, where b has one axis of columns, and `recurs` if product after product uses it."""
    if not lanewise and (coded := coded_panels(plan, b)):
        emit_on_panels(plan, a, b, coded, epilogue, zeros)
        return
    parts = depth_parts(a, b.shape[2])
    parts = parts if parts > 1 else 1
    # Given several matrices or partial sums, the threads divide those.
    read_by_all = parts == 1 and _rather_divides_rows(a, b, recurs)
    panels = _panels(plan, a, b, lanewise, recurs)._replace(read_by_all=read_by_all)
    if parts == 1:
        _emit(plan, a, panels, epilogue, lanewise, zeros)
        return
    result = epilogue.outputs[0]
    partial = View.fresh((parts, *result.shape), FLOAT32)
    _emit(plan, a, panels, Epilogue((partial,)), lanewise, zeros)
    total = result if epilogue.is_plain and result.is_dense() else View.fresh(result.shape, FLOAT32)
    fold(plan, SUM, SUM, plan.reshaped(partial, (1, parts, total.size)), total)
    if total is not result:
        plan.emit(epilogue.fed_from(total))


def _emit(
    plan: Plan, a: Grid, b: Panels, epilogue: Epilogue, lanewise: bool, zeros: ZeroRows | None
) -> None:
    down, along = LiveAxis(), LiveAxis()
    if zeros and not zeros.along_depth:
        down = LiveAxis(zeros.gradient)
    elif zeros and b.bundle == 1 and not b.decoder:  # which take neighbouring steps together
        along, b = LiveAxis(zeros.gradient), b._replace(gathered=1)
    product = multiply(a, b, epilogue, lanewise, down, along)
    for axis in down, along:
        if axis.gradient:
            plan.emit(axis.sorting())
    plan.emit(product)


def emit_on_panels(
    plan: Plan, a: Grid, b: Grid, panels: Panels, epilogue: Epilogue, zeros: ZeroRows | None = None
) -> None:
    """For a `b` that is in these panels already."""
    batch, rows, depth = a.shape
    if not panels.coding or panels.is_turned or batch * rows != 1:
        read_by_all = _rather_divides_rows(a, b, False)
        _emit(plan, a, panels._replace(read_by_all=read_by_all), epilogue, False, zeros)
        return
    row = plan.reshaped(plan.dense(a.view), (depth,))
    if depth % panels.coding.steps:
        padded = View.fresh((round_up(depth, panels.coding.steps),), row.dtype)
        plan.zero(padded)
        plan.copy(row, padded.sliced([range(depth)]))
        row = padded
    plan.emit(multiply_row(row, panels, epilogue, a.row_axes))


def packs_once(b: View) -> bool:
    """A packed copy of mapped weights would take the memory that mapping them saves."""
    if not b.is_constant or b.repeats:
        return False
    return isinstance(b.buffer, PackedWeights) or not is_mapped(cast(Array, b.buffer.constant))


def _rather_divides_rows(a: Grid, b: Grid, recurs: bool) -> int:
    """Threads that divide the rows each read all of B. Otherwise they pass A and the result on."""
    channels = a.view.shape[-1]  # not the depth, since a convolution's windows overlap
    passed_on = a.shape[1] * (channels + b.shape[2])
    return _fits_once(
        a.shape[0], b.view.size, CACHED_B_ELEMENTS if recurs else PASSING_ON * passed_on
    )


@late
def _fits_once(batch: int, size: int, most: int) -> int:
    return int(batch == 1 and size <= most)


def turns_in_passing(b: Grid) -> bool:
    """A small one is better copied, since all blocks of rows then find that in the caches."""
    return b.row_axes == 1 and b.view.is_unit(-2) and is_large(prod(b.shape[1:]), _WORTH_TURNING)


def _is_worth_a_copy(b: Grid) -> bool:
    """For recurring weights that could be read in place. Constants are packed once, or never."""
    changes = not b.view.buffer.is_known
    return changes and not b.view.repeats and prod(packed_shape(b)) <= _WORTH_A_COPY


def _panels(plan: Plan, a: Grid, b: Grid, lanewise: bool, recurs: bool) -> Panels:
    rows, once = a.shape[1], packs_once(b.view)
    bundle = 1 if lanewise else bundle_for(a.anywhere, b.anywhere)
    bundle = int(bundle) if is_large(bundle, 2) and (once or is_large(rows, _WORTH_BUNDLING)) else 1
    if once:
        return Panels.packed(plan.derive(b.view, PackConstant(packed_shape(b, bundle))))
    if bundle == 1 and b.view.is_unit(-1) and not (recurs and _is_worth_a_copy(b)):
        return Panels.in_place(b)
    if bundle == 1 and not recurs and turns_in_passing(b):
        return Panels.turned(b)

    # Panels of late columns would need guards on how many there are, and on the last one.
    in_panels = bundle > 1 or not is_symbolic(b.shape[2])

    def pack() -> View:
        if not in_panels:
            return plan.dense(b.view)
        packed = View.fresh(packed_shape(b, bundle), FLOAT32)
        for source, destination in packing_copies(b.view, packed):
            plan.copy(source, destination)
        return packed

    copy = plan.once((b, bundle), lambda: plan.hoisted(b.view, pack))
    return Panels.packed(copy) if in_panels else Panels.in_place(replace(b, view=copy))
