"""Convolutions and pooling. Results lie channels last, which is the order that products want."""

from collections.abc import Sequence
from math import gcd, inf, nan
from typing import NamedTuple

from workbench.arrays import INT32
from workbench.backends.gpu.codegen.access import Axis, Index, access, axes_of, joined, position
from workbench.backends.gpu.codegen.formulas import Formula
from workbench.backends.gpu.codegen.shader import ceil_div
from workbench.backends.gpu.kernels.products import contract, epilogue
from workbench.backends.gpu.kernels.reductions import in_memory_order, reduce
from workbench.backends.gpu.kernels.tiles import Contraction
from workbench.backends.gpu.rules import lowers
from workbench.compiler.expressions import COPY
from workbench.compiler.plan import Plan
from workbench.compiler.views import Order, View, channels_last
from workbench.primitives import elementwise as ew
from workbench.primitives.convolution import Convolution, Convolve, ConvolveBack, Correlate
from workbench.primitives.pooling import MaxPool, MaxUnpool, Pool, SumPool, SumUnpool, Unpool
from workbench.primitives.tensor import Tensor
from workbench.primitives.windows import Slide, Window, tap_counts
from workbench.sizes.arithmetic import guarded

_STAYS_IN_CACHE = 1 << 16  # weights
_NO_TAP = 2**31 - 1


class _Sliding(NamedTuple):
    """Loops over a window, and the index that they give on each spatial axis of each operand."""

    places: list[Axis]
    steps: list[Axis]
    phases: list[Axis]
    inputs: list[Index]
    outputs: list[Axis | Index]
    taps: list[Axis | Index]


def _forward(window: Window) -> _Sliding:
    """Over the outputs, and the taps of each."""
    outputs, taps = [Axis(x.outputs) for x in window], [Axis(x.taps) for x in window]
    inputs = [
        Index({output: x.stride, tap: x.dilation}, x.start, x.size if guarded(_pads, x) else None)
        for x, output, tap in zip(window, outputs, taps, strict=True)
    ]
    return _Sliding(outputs, taps, [], inputs, [*outputs], [*taps])


def _pads(slide: Slide) -> bool:
    return slide.reach.start < 0 or slide.reach.stop > slide.size


def _backward(window: Window) -> _Sliding:
    """Over the inputs, and the taps that reach each.

    Inputs that lie a stride apart are reached by the same taps, and make one phase. If stride and
    dilation have a common factor, no tap reaches the gaps between the phases.
    """
    sliding = _Sliding([], [], [], [], [], [])
    for size, outputs, taps, stride, dilation, start in window:
        gap = Axis(gcd(stride, dilation))
        phase = Axis(stride // gap.size)
        first = -((start + (phase.size - 1) * dilation + gap.size - 1) // stride)
        place, step = (
            Axis((size - 1 - start) // stride + 1 - first),
            Axis(ceil_div(taps, phase.size)),
        )
        input_limit, tap_limit = (size, taps) if stride > 1 else (None, None)
        sliding.places.append(place)
        sliding.steps.append(step)
        sliding.phases.extend([phase, gap])
        sliding.inputs.append(
            Index({place: stride, phase: dilation, gap: 1}, start + first * stride, input_limit)
        )
        sliding.outputs.append(Index({place: 1, step: -(dilation // gap.size)}, first, outputs))
        sliding.taps.append(Index({phase: 1, step: phase.size, gap: taps}, 0, tap_limit))
    return sliding


def _channels(primitive: Convolution, weights: Sequence[int]) -> tuple[Axis, Axis, Axis]:
    """The group, and within it the filter and the channel."""
    return Axis(primitive.groups), Axis(weights[0] // primitive.groups), Axis(weights[1])


def _rearranged(plan: Plan, w: View) -> View:
    """Large weights with their channels side by side, which both directions read in runs."""
    if w.size < _STAYS_IN_CACHE or w.shape[1] == 1:
        return w
    order: Order = channels_last(w.ndim)
    if w.is_constant:
        back = [order.index(axis) for axis in range(w.ndim)]
        return plan.dense(w.transposed(order)).transposed(back)
    return plan.once((_rearranged, w), lambda: plan.dense(w, order))


@lowers(Convolve)
def convolve(plan: Plan, primitive: Convolve, result: Tensor, x: View, w: View) -> None:
    (group, out, into), sample = _channels(primitive, w.shape), Axis(x.shape[0])
    s, filters = _forward(primitive.window), joined(group, out)
    image = access(x, sample, joined(group, into), *s.inputs)
    weights = access(_rearranged(plan, w), filters, into, *s.taps)
    ending = epilogue(plan, result, [sample, filters, *s.outputs], channels_last(x.ndim))
    product = Contraction(image, weights, [group], [sample, *s.places], [out], [*s.steps, into])
    contract(plan, primitive.name, product, ending)


@lowers(ConvolveBack)
def convolve_back(plan: Plan, primitive: ConvolveBack, result: Tensor, y: View, w: View) -> None:
    (group, out, into), sample = _channels(primitive, w.shape), Axis(y.shape[0])
    s, filters = _backward(primitive.window), joined(group, out)
    image = access(y, sample, filters, *s.outputs)
    weights = access(_rearranged(plan, w), filters, into, *s.taps)
    indices: list[Axis | Index] = [sample, joined(group, into), *s.inputs]
    ending = epilogue(plan, result, indices, channels_last(y.ndim))
    batch, rows = [group, *s.phases], [sample, *s.places]
    product = Contraction(image, weights, batch, rows, [into], [*s.steps, out])
    contract(plan, primitive.name, product, ending)


@lowers(Correlate)
def correlate(plan: Plan, primitive: Correlate, result: Tensor, x: View, y: View) -> None:
    (group, out, into), sample = _channels(primitive, result.shape), Axis(x.shape[0])
    s, filters = _forward(primitive.window), joined(group, out)
    image = access(x, sample, joined(group, into), *s.inputs)
    grad = access(y, sample, filters, *s.outputs)
    ending = epilogue(plan, result, [filters, into, *s.taps], None)
    product = Contraction(image, grad, [group], [*s.steps, into], [out], [sample, *s.places])
    contract(plan, primitive.name, product, ending)


@lowers(MaxPool, SumPool)
def pool(plan: Plan, primitive: Pool, result: Tensor, x: View) -> None:
    s, planes = _forward(primitive.window), axes_of(x.shape[:2])
    operation, padding = ("maximum", -inf) if isinstance(primitive, MaxPool) else ("add", 0)
    terms = Formula(COPY, [access(x, *planes, *s.inputs, padding=padding)])
    target = access(plan.allocate(result, channels_last(x.ndim), dense=False), *planes, *s.outputs)
    kept = in_memory_order([*planes, *s.places], target)
    reduce(plan, primitive.name, kept, s.steps, terms, Formula.storing(target), operation)


@lowers(MaxUnpool, SumUnpool)
def unpool(plan: Plan, primitive: Unpool, result: Tensor, grad: View, *pooled: View) -> None:
    """Each input gathers from its windows, so no two threads write to one place."""
    window, planes = primitive.window, axes_of(grad.shape[:2])
    s, taps = _backward(window), tap_counts(window)
    share = access(grad, *planes, *s.outputs)
    share.bounds = [*share.bounds, *(x for x in s.taps if isinstance(x, Index) and x.limit)]
    terms = Formula(COPY, [share])
    if pooled:
        winner = access(_winners(plan, window, *pooled), *planes, *s.outputs)
        terms = Formula.of(
            lambda share, winner, tap: ew.where(ew.equal(winner, tap), share, 0),
            [share, winner, position(taps, *s.taps)],
        )
    view = plan.allocate(result, channels_last(grad.ndim), dense=False)
    target = access(view, *planes, *s.inputs)
    kept = in_memory_order([*planes, *s.places, *s.phases], target)
    reduce(plan, primitive.name, kept, s.steps, terms, Formula.storing(target), contiguous=False)


def _winners(plan: Plan, window: Window, x: View, maxima: View) -> View:
    """The first tap of each window that holds its maximum."""
    s, planes = _forward(window), axes_of(x.shape[:2])
    terms = Formula.of(
        lambda x, peak, tap: ew.where(ew.equal(x, peak), tap, _NO_TAP),
        [
            access(x, *planes, *s.inputs, padding=nan),
            access(maxima, *planes, *s.outputs),
            position(tap_counts(window), *s.taps),
        ],
    )
    winners = View.fresh(maxima.shape, INT32, channels_last(x.ndim))
    target = access(winners, *planes, *s.outputs)
    kept = in_memory_order([*planes, *s.places], target)
    reduce(plan, "max_unpool", kept, s.steps, terms, Formula.storing(target), "minimum")
    return winners
