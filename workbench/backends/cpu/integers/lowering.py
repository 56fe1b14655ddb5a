"""Lays out bytes as the words that the processor's dot instruction takes, and multiplies those.

Pairs of int16 hold A less its zero point. Four bytes cannot, so the epilogue makes up for it.
"""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from workbench.arrays import FLOAT32, INT32, Array
from workbench.backends.cpu.convolution.lowering import by_group, filters_of, image_epilogue
from workbench.backends.cpu.convolution.windows import Padded, last
from workbench.backends.cpu.convolution.winograd import convolving as winograd
from workbench.backends.cpu.convolution.winograd.lowering import is_cheaper, patches_of
from workbench.backends.cpu.convolution.winograd.weights import transform_bytes
from workbench.backends.cpu.elementwise.fused import map_elements
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.indexing.kernels import gather_slices
from workbench.backends.cpu.integers.saturation import parted, words_to_repeat
from workbench.backends.cpu.kernel import ceil_div
from workbench.backends.cpu.products.codings import SignedBytes
from workbench.backends.cpu.products.dots import PAIRS, Dot, fastest_dot
from workbench.backends.cpu.products.emitting import emit_on_panels
from workbench.backends.cpu.products.encoding import byte_panels, signed_words
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.panels import Panels
from workbench.backends.cpu.rules import lowers
from workbench.compiler.expressions import Expression, Operation
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.convolution import Convolve
from workbench.primitives.quantization.products import IntegerProduct, middle_of
from workbench.primitives.tensor import Tensor
from workbench.primitives.windows import Window
from workbench.sizes.arithmetic import guarded, span

# Beyond this share of the depth, pairs of int16 are faster.
_MOST_REPEATED = 0.3
# With more, four times a 3×3 convolution's result might not fit in int32.
_MOST_CHANNELS = 2**31 // (4 * 9 * 255 * 128)

# (sums, zero point, sums of B's columns)
_LESS_THE_ZERO = Expression(
    (
        Operation("cast", (1,), INT32),
        Operation("multiply", (3, 2), INT32),
        Operation("subtract", (0, 4), INT32),
    ),
    (5,),
)


@lowers(IntegerProduct, dtypes=[INT32])
def integer_product(
    plan: Plan, primitive: IntegerProduct, result: Tensor, a: View, zero: View, b: View
) -> None:
    if not a.size:
        plan.emit(Epilogue.of(plan, result).fed_from(View.of(np.zeros((), INT32))))
        return
    if isinstance(primitive.product, Convolve):
        _convolve(plan, primitive.product, image_epilogue(plan, result), last(a), zero, b)
        return
    dot, repeated = _choose_dot(weights := Grid(b), _MOST_REPEATED)
    operand = _Operand(plan, dot, a, zero)
    words = plan.once((a, zero, dot), operand.rows)
    if len(repeated):
        table = plan.reshaped(words, (prod(words.shape[:-1]), words.shape[-1], 1))
        order = np.concatenate([np.arange(words.shape[-1]), repeated])
        order = np.pad(order, (0, -len(order) % SignedBytes.steps))  # as B's last group is
        words = View.fresh((*words.shape[:-1], order.size), FLOAT32)
        plan.emit(gather_slices(table, View.of(order), words))
    operand.multiply(Grid(words, a.ndim - b.ndim + 1), weights, Epilogue.of(plan, result), repeated)


def _convolve(
    plan: Plan, convolve: Convolve, epilogue: Epilogue, x: View, zero: View, w: View
) -> None:
    window, groups, rank = convolve.window, convolve.groups, len(convolve.window)
    if _takes_winograd(convolve, x, w):
        patches = patches_of(window)
        pixels = _Operand(plan, PAIRS, x, zero).image(patches, groups).windows(patches)
        terms = plan.derive(w.transposed([2, 3, 1, 0]), transform_bytes)
        plan.emit(winograd.convolve(pixels, terms, epilogue, PAIRS))
        return
    weights = Grid(filters_of(w, groups).transposed([0, *range(3, 3 + rank), 2, 1]), rank + 1)
    dot, repeated = _choose_dot(weights, 0)
    operand = _Operand(plan, dot, x, zero)
    windows = Grid(
        by_group(operand.image(window, groups).windows(window), groups), 1 + rank, rank + 1
    )
    operand.multiply(
        windows, weights, epilogue.arranged(partial(by_group, groups=groups)), repeated
    )


def _takes_winograd(convolve: Convolve, x: View, w: View) -> bool:
    """It is exact on integers, and outruns all but an instruction that is made for bytes."""
    filters, channels = w.shape[:2]
    fits = (
        convolve.groups == 1 and w.is_constant and not channels % 2 and channels <= _MOST_CHANNELS
    )
    sizes = convolve.window, x.shape[0], (filters, channels // 2)
    return fits and fastest_dot().takes_a_register and guarded(is_cheaper, *sizes, True)


def _choose_dot(b: Grid, most_repeated: float) -> tuple[Dot, Array]:
    """The fastest that is exact, and which words of the depth it has to take twice."""
    dot, none = fastest_dot() if b.view.is_constant else PAIRS, np.zeros(0, np.int64)
    if not dot.saturates:
        return dot, none
    repeated = words_to_repeat(words := signed_words(b, dot.per_word))
    return (dot, repeated) if len(repeated) <= most_repeated * words.shape[1] else (PAIRS, none)


class _Operand:
    """A, on its way into words. What fills up the last word of a run meets zeros in B."""

    def __init__(self, plan: Plan, dot: Dot, a: View, zero: View) -> None:
        self._plan, self.dot, self._a = plan, dot, a
        self._shift, self._zero = zero, View.of(np.zeros((), dot.dtype))
        if dot.dtype == a.dtype:
            self._shift, self._zero = self._zero, zero
        elif dot != PAIRS:
            self._shift = View.of(np.array(middle_of(a.dtype) - middle_of(dot.dtype), FLOAT32))
            self._zero = plan.once((zero, a.dtype, dot), partial(self._shifted, zero))

    def _shifted(self, zero: View) -> View:
        shifted = View.fresh((), self.dot.dtype)
        _subtract(self._plan, zero, self._shift, shifted)
        return shifted

    def rows(self) -> View:
        *others, depth = self._a.shape
        if self._a.dtype == self.dot.dtype and self._a.is_dense() and not depth % self.dot.per_word:
            dense = View.fresh((*others, depth // self.dot.per_word), FLOAT32)
            return replace(dense, buffer=self._a.buffer, offset=self._a.offset)
        words = View.fresh((*others, ceil_div(depth, self.dot.per_word)), FLOAT32)
        self._fill(words.as_type(self.dot.dtype), self._a)
        return words

    def image(self, window: Window, groups: int) -> Padded:
        """Each group's channels begin a word."""
        x = self._a
        words = ceil_div(x.shape[-1] // groups, self.dot.per_word)
        padded = Padded.blank((*x.shape[:-1], groups * words), [window])
        elements = replace(padded, view=padded.view.as_type(self.dot.dtype))
        self._fill(by_group(elements.inside, groups), by_group(x, groups))
        elements.bordered(self._plan, self._zero)
        return padded

    def _fill(self, elements: View, source: View) -> None:
        _subtract(self._plan, source, self._shift, elements.sliced([*map(span, source.shape)]))

    def multiply(self, a: Grid, b: Grid, epilogue: Epilogue, repeated: Array) -> None:
        plan, dot = self._plan, self.dot

        def words() -> Array:
            signed = signed_words(b, dot.per_word)
            return parted(signed, repeated) if len(repeated) else signed

        panels = (
            byte_panels(plan, b, dot.per_word, words) if b.view.is_constant else _pairs_of(plan, b)
        )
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
