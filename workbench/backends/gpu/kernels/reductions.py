"""Folds a formula over some axes. It also serves pooling, and products too thin for tiles."""

from collections.abc import Sequence

from workbench.arrays import FLOAT32, INT64, Shape
from workbench.backends.gpu.codegen.access import (
    Accessor,
    Axis,
    access,
    axes_of,
    count_of,
    position,
)
from workbench.backends.gpu.codegen.formulas import Formula, Total
from workbench.backends.gpu.codegen.lanes import Fold, Lanes, groups_for, lanes_for
from workbench.backends.gpu.codegen.shader import Dispatch, Shader, Walk, ceil_div
from workbench.backends.gpu.kernels.elementwise import map_elements
from workbench.backends.gpu.rules import lowers
from workbench.compiler.expressions import COPY, Expression, Operation, expression_of, summand
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.normalization import SumDeviations
from workbench.primitives.reductions import (
    ArgMax,
    ArgMin,
    Max,
    Min,
    Product,
    Reduction,
    Sum,
    SumSquares,
)
from workbench.primitives.tensor import Tensor, operands_of
from workbench.sizes.arithmetic import alike, late, typical, typically

BUSY_GROUPS = 512
"""So many workgroups keep a large GPU busy."""

_MAX_SUMS = 8  # in one shader, each with a kilobyte of workgroup memory


def reduce(
    plan: Plan,
    label: str,
    kept: Sequence[Axis],
    folded: Sequence[Axis],
    terms: Formula,
    ending: Formula,
    operation: str = "add",
    *,
    contiguous: bool | None = None,
) -> None:
    """Folds the results that `terms` does not store, and hands the totals to `ending`.

    Unless told, it goes by its first input whether the folded axes are `contiguous`.
    """
    if contiguous is None:
        contiguous = terms.accesses[len(terms.outputs)].runs_along(folded)
    rows, length = count_of(kept), count_of(folded)
    lanes, whole = lanes_for(rows, length, contiguous), Axis(1)
    folds = [Fold(operation, dtype) for dtype in terms.other_types]
    if not typically(_is_worth_splitting, rows, length, lanes):
        plan.emit(_pass(label, whole, kept, folded, terms, folds, ending, lanes, contiguous))
        return
    part = Axis(_parts(rows, length, lanes))
    partials = [partial_totals(part, kept, fold) for fold in folds]
    first = Formula.storing(*partials)
    plan.emit(_pass(label, part, kept, folded, terms, folds, first, lanes, contiguous))
    plan.emit(join_parts(part, kept, partials, folds, ending))


def partial_totals(part: Axis, kept: Sequence[Axis], fold: Fold) -> Accessor:
    return access(View.fresh((part.size, *(x.size for x in kept)), fold.dtype), part, *kept)


def join_parts(
    part: Axis,
    kept: Sequence[Axis],
    partials: Sequence[Accessor],
    folds: Sequence[Fold],
    ending: Formula,
) -> Dispatch:
    """The second pass. It takes the place of atomic additions, whose order would vary."""
    terms = Formula(Expression((), tuple(range(len(partials)))), partials)
    lanes = lanes_for(count_of(kept), part.size, False)
    return _pass("join", Axis(1), kept, [part], terms, folds, ending, lanes, False)


@late
def _parts(rows: int, length: int, lanes: int) -> int:
    """Enough to keep the device busy, and each thread's run of additions short."""
    each = ceil_div(length, lanes)
    return max(min(ceil_div(BUSY_GROUPS, groups_for(rows, lanes)), each // 16), ceil_div(each, 512))


def _is_worth_splitting(rows: int, length: int, lanes: int) -> bool:
    return _parts(rows, length, lanes) >= 4


def _pass(
    label: str,
    part: Axis,
    kept: Sequence[Axis],
    folded: Sequence[Axis],
    terms: Formula,
    folds: Sequence[Fold],
    ending: Formula,
    lane_count: int,
    contiguous: bool,
) -> Dispatch:
    shader = Shader(label)
    rows = Walk(shader, kept, [*terms.accesses, *ending.accesses])
    along = Walk(shader, folded, terms.accesses)
    groups, share = groups_for(rows.size, lane_count), ceil_div(along.size, part.size)
    per_part, per_share = shader.arg(groups), shader.arg(share)
    which = shader.let(f"group / {per_part}")
    lanes = Lanes(shader, lane_count, contiguous, f"(group % {per_part})")
    row, is_real = rows.at(lanes.row), shader.let(f"{lanes.row} < {rows.count}")
    totals = [shader.var(shader.constant(fold.identity)) for fold in folds]
    end = shader.let(f"select(0, min(({which} + 1) * {per_share}, {along.count}), {is_real})")
    with shader.loop(f"{which} * {per_share} + {lanes.lane}", end, lanes.count) as step:
        values = terms.emit(shader, row, along.at(step))
        for fold, total, value in zip(folds, totals, values, strict=True):
            shader.add(f"{total} = {fold.of(total, value)};")
    lanes.fold(folds, totals)
    with shader.block(f"if ({is_real} && {lanes.lane} == 0)"):
        ending.emit(shader, row, shader.place({part: which}, ending.accesses), totals=totals)
    return shader.dispatch(groups * part.size, ceil_div(share, lane_count), batches=True)


def in_memory_order(axes: Sequence[Axis], model: Accessor) -> list[Axis]:
    """For axes whose order changes no result."""
    return sorted(axes, key=lambda axis: -abs(typical(model.offset.steps.get(axis, 0))))


def sweep(plan: Plan, shape: Shape, outputs: Sequence[Tensor], sums: Sequence[Tensor]) -> None:
    """One pass for each set of axes that is summed over. The first also writes the outputs."""
    if not outputs and not sums:
        return
    own = [x for x in sums if _folded(x) == _folded(sums[0])][:_MAX_SUMS]
    inputs, expression = expression_of([*outputs, *map(summand, own)], plan.has)
    # Follow the layout that is already there, so that neighbouring threads read neighbours.
    destinations = [plan.destinations[x] for x in outputs if x in plan.destinations]
    views = list(map(plan.view, inputs))
    whole = (x for x in (*destinations, *views) if alike(x.shape, shape) and not x.repeats)
    order = next((view.order for view in whole), tuple(range(len(shape))))
    axes = axes_of(shape)
    formula = Formula(
        expression,
        [access(view, *axes) for view in views],
        [access(plan.allocate(x, order, dense=False), *axes) for x in outputs],
    )
    names = expression.names + (["sum"] if own else [])
    label = ", ".join(dict.fromkeys(names)) or "copy"
    if not own:
        plan.emit(map_elements(label, [axes[axis] for axis in order], formula))
        return
    folded = _folded(own[0])
    reduce(
        plan,
        label,
        [axes[axis] for axis in order if axis not in folded],
        [axes[axis] for axis in order if axis in folded],
        formula,
        Formula.storing(*(access(plan.allocate(x, order), *axes) for x in own)),
        contiguous=next((axis in folded for axis in reversed(order) if shape[axis] > 1), True),
    )
    sweep(plan, shape, [], [x for x in sums if x not in own])


def _folded(total: Tensor) -> tuple[int, ...]:
    assert total.origin
    primitive = total.origin.primitive
    assert isinstance(primitive, Reduction)
    return primitive.axes


@lowers(Sum, kinds="fiul")
@lowers(SumSquares, SumDeviations)
def sum_alone(plan: Plan, primitive: Reduction, result: Tensor, *views: View) -> None:
    sweep(plan, operands_of(result)[0].shape, [], [result])


_OPERATIONS: dict[type[Reduction], str] = {Min: "minimum", Product: "multiply"}


@lowers(Max, Min, kinds="fbiul")
@lowers(Product, kinds="fiul")
@lowers(ArgMax, ArgMin)
def fold(plan: Plan, primitive: Reduction, result: Tensor, x: View) -> None:
    axes = axes_of(x.shape)
    kept = [axes[axis] for axis in x.order if axis not in primitive.axes]
    folded = [axes[axis] for axis in x.order if axis in primitive.axes]
    source, target = access(x, *axes), access(plan.allocate(result, x.order), *axes)
    terms, ending = Formula(COPY, [source]), Formula.storing(target)
    if isinstance(primitive, ArgMax | ArgMin):
        signed = Operation("copy" if isinstance(primitive, ArgMax) else "negative", (0,), FLOAT32)
        ranking = Expression((signed, Operation("rank", (2, 1), INT64)), (3,))
        terms = Formula(ranking, [source, position((folded[0].size,), *folded)])
        index = Expression((Operation("ranked_index", (0,), INT64),), (1,))
        ending = Formula(index, [Total(0, INT64)], [target])
    operation = _OPERATIONS.get(type(primitive), "maximum")
    reduce(plan, primitive.name, kept, folded, terms, ending, operation)
