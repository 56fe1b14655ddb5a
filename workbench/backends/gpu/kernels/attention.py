"""Attention with a running softmax, and its gradients. No shader holds more than a tile of scores.

A workgroup owns 32 rows of a result, and goes through the other sequence 32 at a time. Its 64
threads each keep 4 × 4 entries of a tile, which lie 8 apart.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import mul

import numpy as np

from workbench.arrays import FLOAT32
from workbench.backends.gpu.codegen.access import Accessor, Axis, Index, access, joined
from workbench.backends.gpu.codegen.formulas import Formula, Total
from workbench.backends.gpu.codegen.shader import Dispatch, Place, Shader, Walk, ceil_div
from workbench.backends.gpu.kernels.reductions import reduce
from workbench.backends.gpu.kernels.softmax import softmax
from workbench.backends.gpu.rules import lowers
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives import elementwise as ew
from workbench.primitives.attention.attend import Attend, AttendBack
from workbench.primitives.softmax import Softmax
from workbench.primitives.tensor import Tensor, operands_of

_HEADS_JOINED = (0, 2, 1, 3)
_TILE, _THREADS = 32, 64

# A matrix's columns are the tile's, and each is a vector of rows.
_TILES = """
var<workgroup> left: array<vec4f, 32 * 9>;
var<workgroup> right: array<vec4f, 32 * 9>;

fn tile_product(thread: i32) -> mat4x4f {
    var sums = mat4x4f();
    workgroupBarrier();
    for (var k = 0; k < 32; k++) {
        let a = left[k * 9 + thread / 8];
        let b = right[k * 9 + thread % 8];
        sums += mat4x4f(a * b.x, a * b.y, a * b.z, a * b.w);
    }
    workgroupBarrier();
    return sums;
}

fn share(thread: i32, tile: mat4x4f) {
    let first = thread % 8 * 9 + thread / 8;
    left[first] = tile[0];
    left[first + 72] = tile[1];
    left[first + 144] = tile[2];
    left[first + 216] = tile[3];
}

fn scaled(tile: mat4x4f, by: vec4f) -> mat4x4f {
    return mat4x4f(tile[0] * by, tile[1] * by, tile[2] * by, tile[3] * by);
}

fn exponentials(x: vec4f) -> vec4f {
    return vec4f(exponential(x.x), exponential(x.y), exponential(x.z), exponential(x.w));
}
"""


class _Operands:
    """The loops of one attention, and its operands in them. Outside its ends, each reads zero."""

    def __init__(self, primitive: Attend, q: View, k: View, v: View, *masks: View) -> None:
        self.scale, self.safe = float(primitive.scale), primitive.safe
        sample, group, member = Axis(q.shape[0]), Axis(k.shape[1]), Axis(q.shape[1] // k.shape[1])
        self.heads, self._head = [sample, group, member], (sample, joined(group, member))
        self.query, self.key = Axis(q.shape[2]), Axis(k.shape[2])
        self.feature, self.value = Axis(q.shape[3]), Axis(v.shape[3])
        self.q = self.by_head(q, self.query, self.feature)
        self.k = access(k, sample, group, *map(_bounded, (self.key, self.feature)))
        self.v = access(v, sample, group, *map(_bounded, (self.key, self.value)))
        scores = (*q.shape[:3], k.shape[2])
        self.masks = [self.by_head(x.broadcast(scores), self.query, self.key) for x in masks]

    def by_head(self, view: View, *axes: Axis) -> Accessor:
        return access(view, *self._head, *map(_bounded, axes))


def _bounded(axis: Axis) -> Index:
    return Index({axis: 1}, limit=axis.size)


class _Kernel:
    """What the forward pass and the three gradients share."""

    def __init__(self, label: str, x: _Operands, rows: Axis, width: Axis, *more: Accessor) -> None:
        self.shader = shader = Shader(label, _THREADS)
        self.x, self.rows, self.width = x, rows, width
        self.others = x.key if rows is x.query else x.query
        shader.declare(_TILES)
        self._heads = Walk(shader, x.heads, [x.q, x.k, x.v, *x.masks, *more])
        blocks = shader.arg(ceil_div(rows.size, _TILE))
        self.head, self.top = (
            self._heads.at(f"group / {blocks}"),
            shader.let(f"group % {blocks} * 32"),
        )
        self.scale = shader.let(shader.constant(np.array(x.scale, FLOAT32)))
        self.sums = [shader.var("mat4x4f()") for _ in range(0, width.size, _TILE)]

    def dispatch(self) -> Dispatch:
        groups = self._heads.size * ceil_div(self.rows.size, _TILE)
        products = ceil_div(self.x.feature.size, _TILE) + ceil_div(self.x.value.size, _TILE)
        per_tile = 48 * (products + len(self.sums) + 2)
        return self.shader.dispatch(groups, ceil_div(self.others.size, _TILE) * per_tile)

    def load(self, source: Accessor, counters: dict[Axis, str]) -> str:
        return self.shader.load(source, self.head, self.shader.place(counters, [source]))

    def _fetch(
        self, array: str, source: Accessor, depth: tuple[Axis, str], lines: tuple[Axis, str]
    ) -> None:
        """Neighbouring threads read along a head, whether that is the depth or not."""
        shader = self.shader
        with shader.loop("thread", 8 * _TILE, _THREADS) as n:
            is_deep = depth[0] in (self.x.feature, self.x.value)
            k, slot = (f"{n} % 32", f"{n} / 32") if is_deep else (f"{n} / 8", f"{n} % 8")
            values = (
                self.load(
                    source, {depth[0]: f"{depth[1]} + {k}", lines[0]: f"{lines[1]} + {slot} + {i}"}
                )
                for i in range(0, _TILE, 8)
            )
            shader.add(f"{array}[{k} * 9 + {slot}] = vec4f({', '.join(values)});")

    def products(self, of_query: Accessor, of_key: Accessor, depth: Axis, first: str) -> str:
        """The tile of products of our rows with the 32 others from `first` on."""
        shader, tile = self.shader, self.shader.var("mat4x4f()")
        own, other = (of_query, of_key) if self.rows is self.x.query else (of_key, of_query)
        with shader.loop(0, shader.arg(depth.size), _TILE) as start:
            self._fetch("left", own, (depth, start), (self.rows, self.top))
            self._fetch("right", other, (depth, start), (self.others, first))
            shader.add(f"{tile} += tile_product(thread);")
        return tile

    @contextmanager
    def entries(self, columns: Axis, first: str) -> Iterator[tuple[str, str, dict[Axis, str]]]:
        """Over this thread's part of a tile: the column and row in it, and in the whole."""
        shader = self.shader
        with shader.loop(0, 16) as n:
            column, row = shader.let(f"{n} / 4"), shader.let(f"{n} % 4")
            counters = {
                self.rows: shader.let(f"{self.top} + thread / 8 + 8 * {row}"),
                columns: shader.let(f"{first} + thread % 8 + 8 * {column}"),
            }
            yield column, row, counters

    def logit(self, score: str, counters: dict[Axis, str]) -> tuple[str, str, str]:
        """Also whether the score counts in it, and whether it lies within the other sequence."""
        shader = self.shader
        bias, keep, *_ = *(self.load(mask, counters) for mask in self.x.masks), "", ""
        kept = f"({keep} != 0.0)" if keep else "true"
        logit = shader.let(f"select(0.0, {score} * {self.scale}, {kept}) + {bias or '0.0'}")
        return logit, kept, shader.let(f"{counters[self.others]} < {shader.arg(self.others.size)}")

    def accumulate(self, source: Accessor, first: str) -> None:
        """Adds the shared tile times 32 rows of `source`."""
        for index, sums in enumerate(self.sums):
            self._fetch("right", source, (self.others, first), (self.width, str(index * _TILE)))
            self.shader.add(f"{sums} += tile_product(thread);")

    def store(self, target: Accessor, finish: str = "{value}") -> None:
        shader = self.shader
        done = shader.var(f"array({', '.join(self.sums)})")
        with (
            shader.loop(0, len(self.sums)) as index,
            self.entries(self.width, f"{index} * 32") as (column, row, counters),
        ):
            value = finish.format(value=f"{done}[{index}][{column}][{row}]", row=row)
            shader.store(target, value, self.head, shader.place(counters, [target]))


def _forward(plan: Plan, x: _Operands, output: View) -> list[View]:
    """Returns each row's peak and total, from which the gradients get the weights again."""
    statistics = [View.fresh(output.shape[:3], FLOAT32) for _ in range(2)]
    target, kept = x.by_head(output, x.query, x.value), [x.by_head(s, x.query) for s in statistics]
    kernel = _Kernel("attend", x, x.query, x.value, target, *kept)
    shader = kernel.shader
    # A finite start keeps a tile that is all masked from making NaN.
    peak, total = shader.var("vec4f(-0x1.fffffep127f)"), shader.var("vec4f()")
    with shader.loop(0, shader.arg(x.key.size), _TILE) as first:
        tile = kernel.products(x.q, x.k, x.feature, first)
        with kernel.entries(x.key, first) as (column, row, counters):
            logit, _, is_real = kernel.logit(f"{tile}[{column}][{row}]", counters)
            shader.add(f"{tile}[{column}][{row}] = select(-infinity(), {logit}, {is_real});")
        shader.add(f"let before = {peak};\nshare(thread, {tile});\nworkgroupBarrier();")
        shader.add(
            f"for (var k = 0; k < 32; k++) {{ {peak} = max({peak}, left[k * 9 + thread / 8]); }}"
        )
        shader.add(
            f"for (var k = 0; k < 4; k++) {{ {tile}[k] = exponentials({tile}[k] - {peak}); }}"
        )
        shader.add(f"workgroupBarrier();\nshare(thread, {tile});\nworkgroupBarrier();")
        shader.add(f"let decay = exponentials(before - {peak});\n{total} *= decay;")
        shader.add(f"for (var k = 0; k < 32; k++) {{ {total} += left[k * 9 + thread / 8]; }}")
        for sums in kernel.sums:
            shader.add(f"{sums} = scaled({sums}, decay);")
        kernel.accumulate(x.v, first)
    is_void = f"is_nan({total}[{{row}}]) || {total}[{{row}}] == 0.0"
    kernel.store(target, f"select({{value}} / {total}[{{row}}], {_void(x)}, {is_void})")
    with shader.block("if (thread % 8 == 0)"), shader.loop(0, 4) as row:
        place: Place = shader.place({x.query: f"{kernel.top} + thread / 8 + 8 * {row}"}, kept)
        for statistic, value in zip(kept, (peak, total), strict=True):
            shader.store(statistic, f"{value}[{row}]", kernel.head, place)
    plan.emit(kernel.dispatch())
    return statistics


def _void(x: _Operands) -> str:
    return "0.0" if x.safe else "nan()"


def _decode(plan: Plan, x: _Operands, output: View) -> None:
    """A single query would fill one row of each tile. Its scores are few enough to store."""

    def logit(score: Tensor, bias: Tensor | None = None, keep: Tensor | None = None) -> Tensor:
        score = score * x.scale if keep is None else ew.where(ew.equal(keep, 0), 0, score * x.scale)
        return score if bias is None else score + bias

    def term(v: Tensor, weight: Tensor) -> Tensor:
        return v * (ew.where(ew.equal(weight, weight), weight, 0) if x.safe else weight)

    logits, weights = (View.fresh((*output.shape[:3], x.key.size), FLOAT32) for _ in range(2))
    ending = Formula.of(logit, [Total(), *x.masks], [x.by_head(logits, x.query, x.key)])
    reduce(plan, "attend", [*x.heads, x.key], [x.feature], Formula.of(mul, [x.k, x.q]), ending)
    plan.emit(softmax(Softmax(3), logits, weights))
    terms = Formula.of(term, [x.v, x.by_head(weights, x.query, x.key)])
    ending = Formula.storing(x.by_head(output, x.query, x.value))
    reduce(plan, "attend", [*x.heads, x.value], [x.key], terms, ending, contiguous=False)


@lowers(Attend)
def attend(plan: Plan, primitive: Attend, result: Tensor, *views: View) -> None:
    x, output = _Operands(primitive, *views), plan.allocate(result, _HEADS_JOINED, dense=False)
    if result.shape[2] == 1:
        _decode(plan, x, output)
    else:
        plan.once((Attend, result), lambda: _forward(plan, x, output))


@lowers(AttendBack)
def attend_back(
    plan: Plan, primitive: AttendBack, result: Tensor, grad: View, output: View, *views: View
) -> None:
    """Each gradient has a dispatch of its own, in which no two workgroups add to one row."""
    x, inputs, operand = (
        _Operands(primitive.forward, *views),
        operands_of(result),
        primitive.operand,
    )
    of_grad = x.by_head(grad, x.query, x.value)

    def expected() -> View:
        """What softmax's gradient subtracts from each row."""
        sums = View.fresh(output.shape[:3], FLOAT32)
        terms = Formula.of(mul, [of_grad, x.by_head(output, x.query, x.value)])
        ending = Formula.storing(x.by_head(sums, x.query))
        reduce(plan, "attend_back", [*x.heads, x.query], [x.value], terms, ending)
        return sums

    statistics = plan.once(
        (Attend, inputs[1]), lambda: _forward(plan, x, View.fresh(output.shape, FLOAT32))
    )
    is_of_values = operand == 2
    by_row = [*statistics, *([] if is_of_values else [plan.once((AttendBack, inputs), expected)])]
    per_query = [x.by_head(view, x.query) for view in by_row]
    rows, width = (x.key if operand else x.query), (x.value if is_of_values else x.feature)
    target = x.by_head(plan.allocate(result, _HEADS_JOINED, dense=False), rows, width)
    kernel = _Kernel("attend_back", x, rows, width, target, of_grad, *per_query)
    shader = kernel.shader
    with shader.loop(0, shader.arg(kernel.others.size), _TILE) as first:
        tile = kernel.products(x.q, x.k, x.feature, first)
        slopes = "" if is_of_values else kernel.products(of_grad, x.v, x.value, first)
        with kernel.entries(kernel.others, first) as (column, row, counters):
            logit, kept, is_real = kernel.logit(f"{tile}[{column}][{row}]", counters)
            peak, total, *mean = (kernel.load(source, counters) for source in per_query)
            is_void = f"is_nan({total}) || {total} == 0.0"
            value = shader.let(
                f"select(exponential({logit} - {peak}) / {total}, {_void(x)}, {is_void})"
            )
            if slopes:
                slope = f"({slopes}[{column}][{row}] - {mean[0]}) * {kernel.scale}"
                value = f"select(0.0, {value} * {slope}, {kept})"
            shader.add(f"{tile}[{column}][{row}] = select(0.0, {value}, {is_real});")
        shader.add(f"share(thread, {tile});")
        kernel.accumulate((x.k, x.q, of_grad)[operand], first)
    kernel.store(target)
    plan.emit(kernel.dispatch())
