"""Gather, and its reverse, which sorts the indices so that it can add in a fixed order."""

from workbench.arrays import INT32
from workbench.backends.gpu.codegen.access import Axis, Index, access, axes_of, position
from workbench.backends.gpu.codegen.lanes import Fold, Lanes, groups_for, power_of_two
from workbench.backends.gpu.codegen.shader import THREADS, Dispatch, Shader, Walk, ceil_div
from workbench.backends.gpu.rules import lowers
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.indexing import Gather, ScatterAdd
from workbench.primitives.tensor import Tensor
from workbench.sizes.arithmetic import late

_WAYS = 32  # sorted runs that one pass merges
_SEARCH_STEPS = 32


def _from_front(shader: Shader, index: str, size: int) -> str:
    """Of an int64 that has been checked, and so fits its low word."""
    low = shader.let(f"bitcast<i32>({index}.x)")
    return shader.let(f"{low} + select(0, {shader.arg(size)}, {low} < 0)")


@lowers(Gather, kinds=None)
def gather(plan: Plan, primitive: Gather, result: Tensor, data: View, indices: View) -> None:
    shader, axes, axis = Shader("gather"), axes_of(result.shape), primitive.axis
    after = axis + indices.ndim
    source = access(data, *axes[:axis], Index(), *axes[after:])
    index, target = access(indices, *axes[axis:after]), access(plan.allocate(result), *axes)
    walk = Walk(shader, axes, [source, index, target])
    element = shader.let(f"group * {THREADS} + thread")
    with shader.block(f"if ({element} < {walk.count})"):
        place = walk.at(element)
        row = _from_front(shader, shader.load(index, place), data.shape[axis])
        shift = f"{row} * {shader.arg(data.strides[axis])}"
        shader.store(target, shader.load(source, place, shift=shift), place)
    plan.emit(shader.dispatch(ceil_div(walk.size, THREADS)))


class _Pairs:
    """A table of (row, position) in a shader, which is sorted in runs."""

    def __init__(self, shader: Shader, table: View) -> None:
        self._shader, self._entry = shader, Axis(table.shape[0])
        self._columns = [access(table, self._entry, Index(start=column)) for column in (0, 1)]

    def read(self, entry: str) -> list[str]:
        place = self._shader.place({self._entry: entry}, self._columns)
        return [self._shader.load(column, place) for column in self._columns]

    def write(self, entry: str, *values: str) -> None:
        place = self._shader.place({self._entry: entry}, self._columns)
        for column, value in zip(self._columns, values, strict=True):
            self._shader.store(column, value, place)

    def first_from(self, row: str, start: str, stop: str) -> str:
        """The first entry of a run whose row is at least this one."""
        shader = self._shader
        low, high = shader.var(start), shader.var(stop)
        with shader.block(f"while ({low} < {high})"):
            middle = shader.let(f"{low} + ({high} - {low}) / 2")
            found, _ = self.read(middle)
            shader.add(
                f"if ({found} < {row}) {{ {low} = {middle} + 1; }} else {{ {high} = {middle}; }}"
            )
        return low


def _numbered(indices: View, size: int, table: View) -> Dispatch:
    shader, axes = Shader("sort"), axes_of(indices.shape)
    walk = Walk(shader, axes, [index := access(indices, *axes)])
    entry = shader.let(f"group * {THREADS} + thread")
    with shader.block(f"if ({entry} < {walk.count})"):
        row = _from_front(shader, shader.load(index, walk.at(entry)), size)
        _Pairs(shader, table).write(entry, row, entry)
    return shader.dispatch(ceil_div(walk.size, THREADS))


def _merged(source: View, target: View, run_length: int) -> Dispatch:
    """Each entry counts those that belong before it in the runs around it. It is stable."""
    shader = Shader("sort")
    pairs, count, run = _Pairs(shader, source), shader.arg(source.shape[0]), shader.arg(run_length)
    entry = shader.let(f"group * {THREADS} + thread")
    with shader.block(f"if ({entry} < {count})"):
        row, origin = pairs.read(entry)
        own = shader.let(f"{entry} / {run}")
        first = shader.let(f"{own} / {_WAYS} * {_WAYS}")
        rank = shader.var(f"{first} * {run} + {entry} % {run}")
        with shader.loop(first, f"min({first} + {_WAYS}, ({count} - 1) / {run} + 1)") as other:
            start = shader.let(f"{other} * {run}")
            stop = f"select({start} + min({run}, {count} - {start}), {start}, {other} == {own})"
            found = pairs.first_from(f"{row} + i32({other} < {own})", start, stop)
            shader.add(f"{rank} += {found} - {start};")
        _Pairs(shader, target).write(rank, row, origin)
    return shader.dispatch(ceil_div(source.shape[0], THREADS), _WAYS * _SEARCH_STEPS)


def _sorted(plan: Plan, indices: View, size: int) -> View:
    table, run_length = View.fresh((indices.size, 2), INT32), 1
    plan.emit(_numbered(indices, size, table))
    while run_length < indices.size:
        source, table = table, View.fresh(table.shape, INT32)
        plan.emit(_merged(source, table, run_length))
        run_length *= _WAYS
    return table


@late
def _lanes(indices: int) -> int:
    """All indices may name one row, as padding does."""
    return min(power_of_two(ceil_div(indices, 1 << 13)), THREADS)


@lowers(ScatterAdd)
def scatter_add(
    plan: Plan, primitive: ScatterAdd, result: Tensor, slices: View, indices: View
) -> None:
    axis, count, size = primitive.axis, indices.size, result.shape[primitive.axis]
    table = plan.once((_sorted, indices, size), lambda: _sorted(plan, indices, size))
    slices = plan.reshaped(slices, (*result.shape[:axis], count, *result.shape[axis + 1 :]))
    shader, axes, origins = Shader("scatter_add"), axes_of(result.shape), Axis(count)
    source = access(slices, *axes[:axis], origins, *axes[axis + 1 :])
    target, row = access(plan.allocate(result), *axes), position((size,), axes[axis])
    walk, lane_count = Walk(shader, axes, [source, target, row]), _lanes(count)
    lanes, pairs = Lanes(shader, lane_count, contiguous=False), _Pairs(shader, table)
    place, is_real = walk.at(lanes.row), shader.let(f"{lanes.row} < {walk.count}")
    wanted, end = shader.load(row, place), shader.let(f"select(0, {shader.arg(count)}, {is_real})")
    first, total = pairs.first_from(wanted, "0", end), shader.var("0.0")
    with shader.loop(f"{first} + {lanes.lane}", end, lanes.count) as entry:
        found, origin = pairs.read(entry)
        shader.add(f"if ({found} != {wanted}) {{ break; }}")
        term = shader.load(source, place, shader.place({origins: origin}, [source]))
        shader.add(f"{total} += {term};")
    lanes.fold([Fold("add")], [total])
    with shader.block(f"if ({is_real} && {lanes.lane} == 0)"):
        shader.store(target, total, place)
    plan.emit(shader.dispatch(groups_for(walk.size, lane_count), ceil_div(count, lane_count)))
