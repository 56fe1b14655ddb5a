"""Chooses how to compute a product, and gives it its epilogue."""

from collections.abc import Sequence
from operator import mul

from workbench.backends.gpu.codegen.access import Axis, Index, access, axes_of
from workbench.backends.gpu.codegen.formulas import Formula, Total
from workbench.backends.gpu.codegen.lanes import Fold
from workbench.backends.gpu.codegen.shader import ceil_div
from workbench.backends.gpu.kernels.reductions import (
    BUSY_GROUPS,
    in_memory_order,
    join_parts,
    partial_totals,
    reduce,
)
from workbench.backends.gpu.kernels.tiles import Contraction, GroupTile, multiply
from workbench.backends.gpu.rules import lowers
from workbench.compiler.plan import Fused, Plan
from workbench.compiler.views import Order, View
from workbench.primitives.linear import Matmul
from workbench.primitives.tensor import Tensor
from workbench.sizes.arithmetic import late, typically

_LARGE = GroupTile(128, 128, depth=8, vectors=2)
_TILES = (
    GroupTile(64, 64),
    GroupTile(128, 32),
    GroupTile(32, 128),
    GroupTile(128, 16),
    GroupTile(16, 128),
    GroupTile(32, 32),
)
_FEWEST_LINES = 4


def epilogue(
    plan: Plan, result: Tensor, indices: Sequence[Axis | Index], order: Order | None
) -> Formula:
    """Also gives memory to what it writes."""
    outputs, inputs, expression = plan.fused.get(result, Fused([result]))
    return Formula(
        expression,
        [Total(), *(access(view, *indices) for view in inputs)],
        [access(plan.allocate(x, order, dense=False), *indices) for x in outputs],
    )


def contract(plan: Plan, label: str, x: Contraction, ending: Formula) -> None:
    result, sizes = ending.outputs[0], x.sizes
    kept = in_memory_order([*x.batch, *x.rows, *x.columns], result)
    if typically(_is_thin, sizes):
        # As in a depthwise convolution, or a matrix times a vector: a tile would share nothing.
        larger = x.a if typically(_is_tall, sizes) else x.b
        terms = Formula.of(mul, [x.a, x.b])
        reduce(plan, label, kept, x.depth, terms, ending, contiguous=larger.runs_along(x.depth))
        return
    if result.runs_along(x.rows):
        x = x.T
    tile = next(tile for tile in (*_TILES, _LARGE) if typically(_is_best, tile, x.sizes))
    if not typically(_is_worth_splitting, tile, x.sizes):
        plan.emit(multiply(label, x, tile, Axis(1), ending))
        return
    part, fold = Axis(_parts(tile, x.sizes)), Fold("add")
    partial = partial_totals(part, kept := [*x.batch, *x.rows, *x.columns], fold)
    plan.emit(multiply(label, x, tile, part, Formula.storing(partial)))
    plan.emit(join_parts(part, kept, [partial], [fold], ending))


def _is_thin(sizes: Sequence[int]) -> bool:
    return min(sizes[1:3]) < _FEWEST_LINES


def _is_tall(sizes: Sequence[int]) -> bool:
    return sizes[1] >= sizes[2]


def _is_best(tile: GroupTile, sizes: Sequence[int]) -> bool:
    def cost(tile: GroupTile) -> float:
        """Its multiplications, and its fetches at the price of some more."""
        each = tile.rows * tile.columns + 16 * (tile.rows + tile.columns)
        return tile.needed(*sizes[:3]) * each

    has_work_for_large = _LARGE.needed(*sizes[:3]) >= BUSY_GROUPS // 4
    return tile == min([*_TILES, *[_LARGE] * has_work_for_large], key=cost)


@late
def _parts(tile: GroupTile, sizes: Sequence[int]) -> int:
    """A weight's gradient has few tiles and a great depth, which is then shared out."""
    room = BUSY_GROUPS // tile.needed(*sizes[:3])
    wanted = min(room, sizes[3] // 256) if room >= 4 else 1  # less would not repay a second pass
    return max(wanted, ceil_div(sizes[3], 1 << 14))


def _is_worth_splitting(tile: GroupTile, sizes: Sequence[int]) -> bool:
    return _parts(tile, sizes) > 1


@lowers(Matmul)
def matmul(plan: Plan, primitive: Matmul, result: Tensor, a: View, b: View) -> None:
    *lines, column = axes = axes_of(result.shape)
    batch, depth = lines[: b.ndim - 2], Axis(a.shape[-1])
    operands = access(a, *lines, depth), access(b, *batch, depth, column)
    wanted = plan.wanted(result)
    ending = epilogue(plan, result, axes, wanted.order if wanted else None)
    x = Contraction(*operands, batch, lines[len(batch) :], [column], [depth])
    contract(plan, "matmul", x, ending)
