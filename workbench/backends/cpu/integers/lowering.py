"""Lays out bytes as the words that the processor's dot instruction takes, and multiplies those.

Pairs of int16 hold A less its zero point. Four bytes cannot, so the epilogue makes up for it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from workbench.arrays import FLOAT32, INT32, Array
from workbench.backends.cpu.codegen.target import LANES, TARGET
from workbench.backends.cpu.convolution.lowering import by_group, filters_of, image_epilogue
from workbench.backends.cpu.convolution.windows import Padded, last
from workbench.backends.cpu.elementwise.fused import map_elements
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.kernel import ceil_div
from workbench.backends.cpu.products.dots import PAIRS, Dot, dot_of_bytes
from workbench.backends.cpu.products.emitting import emit_on_panels
from workbench.backends.cpu.products.encoding import byte_panels
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.panels import Panels
from workbench.backends.cpu.rules import lowers
from workbench.compiler.expressions import Expression, Operation
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.convolution import Convolve
from workbench.primitives.quantization.products import IntegerProduct, middle_of
from workbench.primitives.tensor import Tensor
from workbench.sizes.arithmetic import span

# (sums, zero point, sums of B's columns)
_LESS_THE_ZERO = Expression(
    (
        Operation("cast", (1,), INT32),
        Operation("multiply", (3, 2), INT32),
        Operation("subtract", (0, 4), INT32),
    ),
    (5,),
)


def fastest_dot() -> Dot:
    return dot_of_bytes(TARGET.byte_dot, LANES)


@lowers(IntegerProduct, dtype=INT32)
def integer_product(
    plan: Plan, primitive: IntegerProduct, result: Tensor, a: View, zero: View, b: View
) -> None:
    if not a.size:
        plan.emit(Epilogue.of(plan, result).fed_from(View.of(np.zeros((), INT32))))
        return
    operand = _Operand(plan, fastest_dot() if b.is_constant else PAIRS, a, zero)
    if not isinstance(primitive.product, Convolve):
        words = Grid(plan.once((a, zero, operand.dot), operand.rows), a.ndim - b.ndim + 1)
        operand.multiply(words, Grid(b), Epilogue.of(plan, result))
        return
    groups, rank = primitive.product.groups, a.ndim - 2
    windows = by_group(operand.image(primitive.product).windows(primitive.product.window), groups)
    weights = filters_of(b, groups).transposed([0, *range(3, 3 + rank), 2, 1])
    epilogue = image_epilogue(plan, result).arranged(partial(by_group, groups=groups))
    operand.multiply(Grid(windows, 1 + rank, rank + 1), Grid(weights, rank + 1), epilogue)


class _Operand:
    """A, on its way into words. What fills up the last word of a run meets zeros in B."""

    def __init__(self, plan: Plan, dot: Dot, a: View, zero: View) -> None:
        self._plan, self.dot, self._a = plan, dot, a
        self._shift, self._zero = zero, View.of(np.zeros((), dot.dtype))
        if dot != PAIRS:
            self._shift = View.of(np.array(middle_of(a.dtype) - middle_of(dot.dtype), FLOAT32))
            self._zero = View.fresh((), dot.dtype)
            _subtract(plan, zero, self._shift, self._zero)

    def rows(self) -> View:
        *others, depth = self._a.shape
        words = View.fresh((*others, ceil_div(depth, self.dot.per_word)), FLOAT32)
        self._fill(words.as_type(self.dot.dtype), self._a)
        return words

    def image(self, convolve: Convolve) -> Padded:
        """Each group's channels begin a word."""
        x, groups = last(self._a), convolve.groups
        words = ceil_div(x.shape[-1] // groups, self.dot.per_word)
        padded = Padded.blank((*x.shape[:-1], groups * words), [convolve.window])
        elements = replace(padded, view=padded.view.as_type(self.dot.dtype))
        self._fill(by_group(elements.inside, groups), by_group(x, groups))
        elements.bordered(self._plan, self._zero)
        return padded

    def _fill(self, elements: View, source: View) -> None:
        _subtract(self._plan, source, self._shift, elements.sliced([*map(span, source.shape)]))

    def multiply(self, a: Grid, b: Grid, epilogue: Epilogue) -> None:
        plan, dot = self._plan, self.dot
        panels = byte_panels(plan, b, dot.per_word) if b.view.is_constant else _pairs_of(plan, b)
        if dot != PAIRS:
            sums = plan.derive(b.view, partial(_column_sums, b.shape))
            shape = *a.view.shape[: a.view.ndim - a.row_axes - a.column_axes], *[1] * a.row_axes
            epilogue = epilogue.after(_LESS_THE_ZERO, self._zero, sums.split((*shape, b.shape[2])))
        emit_on_panels(plan, a, b, panels._replace(dot=dot), epilogue)


def _subtract(plan: Plan, x: View, shift: View, destination: View) -> None:
    """In the destination's type, which wraps round."""
    dtype = destination.dtype
    casts = (Operation("cast", (index,), dtype) for index in range(2))
    expression = Expression((*casts, Operation("subtract", (2, 3), dtype)), (4,))
    if destination.size:
        plan.emit(map_elements(expression, [x, shift], [destination]))


def _column_sums(shape: tuple[int, ...], b: Array) -> Array:
    return np.asarray(b.reshape(shape).sum(1, INT32) - shape[1] * middle_of(b.dtype), INT32)


def _pairs_of(plan: Plan, b: Grid) -> Panels:
    """For a B that changes."""
    *lead, depth, columns = b.view.shape
    words = View.fresh((*lead, ceil_div(depth, 2), columns), FLOAT32)
    if depth % 2:
        plan.zero(words)
    elements, middle = words.as_type(PAIRS.dtype), np.array(middle_of(b.view.dtype), FLOAT32)
    for half in range(2):
        source = b.view.sliced([*map(span, lead), span(half, depth, 2), span(columns)])
        place = elements.sliced([*map(span, source.shape[:-1]), span(half, 2 * columns, 2)])
        _subtract(plan, source, View.of(middle), place)
    return Panels.in_place(replace(b, view=words))
