"""Reads from a trace whether an output holds logits, probabilities or their logarithms.

A trace has no functions, branches or opsets left, so one reading serves every way to spell an
ending. Feeds and parameters must be placeholders or watched: a constant leaves no trace.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from workbench.arrays import BOOL, FLOAT32, Shape, is_float, reshaped_axis
from workbench.errors import ModelError
from workbench.primitives import elementwise as ew
from workbench.primitives import movement
from workbench.primitives.differentiation import Watch
from workbench.primitives.indexing import Gather
from workbench.primitives.reading.bounds import bounds_of, same
from workbench.primitives.reductions import Max, Min, Sum
from workbench.primitives.softmax import LogSoftmax, Softmax, log_softmax
from workbench.primitives.tensor import Primitive, Tensor, constant, operands_of

Kind = Literal["logits", "probabilities", "log-probabilities"]

_TINY = float(np.finfo(FLOAT32).tiny)
_SLACK = 0.01  # for a quantised probability, or one with an epsilon
_EPSILON = 1e-5
_MAX_STEPS = 64


class UnreadableScores(ModelError):
    """Neither logits nor probabilities."""


class Scores(NamedTuple):
    values: Tensor
    kind: Kind = "logits"
    exclusive: bool = False
    """Whether they are the chances of classes that exclude each other, or some of those."""
    axis: int | None = None
    """Along which such classes lie, if that is one axis."""
    logits: Tensor | None = None
    """Whose softmax along `axis`, or else whose sigmoid, gives the probabilities."""

    def logs(self) -> Tensor:
        """Of the probabilities."""
        if self.logits is not None and self.axis is not None:
            return log_softmax(self.logits, self.axis)
        if self.logits is not None:
            return -ew.softplus(-self.logits)
        return self.values if self.kind == "log-probabilities" else _safe_log(self.values)

    def odds(self) -> Tensor:
        """The logit of each element against all that it is not."""
        if self.kind == "logits":
            return self.values
        if self.logits is not None and self.axis is None:
            return self.logits
        if self.logits is not None and self.axis is not None and self.logits.shape[self.axis] == 2:
            return self.logits - movement.slice_along(self.logits, self.axis, range(1, -1, -1))
        chances = self.values if self.kind == "probabilities" else ew.exp(self.values)
        return self.logs() - _safe_log(1 - chances)

    def along(self, axis: int) -> tuple[Tensor, bool]:
        """Scores for classes on that axis, and whether they are log-probabilities as they stand.

        Otherwise they are logits.
        """
        if not self.exclusive:
            return self.odds(), False
        if self.logits is not None and self.axis == axis % self.values.ndim:
            return self.logits, False
        return self.logs(), True


def read_scores(output: Tensor) -> Scores:
    return _read(output, _MAX_STEPS) or Scores(output)


def moved_axis(primitive: Primitive, before: Shape, after: Shape, axis: int) -> int | None:
    """Where an axis of the operand is in the result, if it is still whole."""
    if isinstance(primitive, movement.Transpose):
        return primitive.inverse[axis]
    if isinstance(primitive, movement.Reshape):
        return reshaped_axis(before, after, axis)
    from_front = isinstance(primitive, Gather) and axis < primitive.axis
    moved = axis if from_front else axis + len(after) - len(before)
    return moved if 0 <= moved < len(after) and after[moved] == before[axis] else None


def _safe_log(x: Tensor) -> Tensor:
    return ew.cast(ew.log(ew.maximum(ew.widen(x), _TINY)), x.dtype)


def _read(x: Tensor, steps: int) -> Scores | None:
    """None for logits."""
    if x.origin is None or not is_float(x.dtype):
        return None
    return _squashed(x) or (_derived(x, steps - 1) if steps else None) or _bounded(x)


def _squashed(x: Tensor) -> Scores | None:
    """If `x` is the result of a sigmoid or a softmax, in one step or spelled out."""
    if x.origin is None:
        return None
    primitive, inputs = x.origin
    if isinstance(primitive, Softmax | LogSoftmax):
        kind: Kind = "probabilities" if isinstance(primitive, Softmax) else "log-probabilities"
        return Scores(x, kind, True, primitive.axis, inputs[0])
    if primitive is ew.sigmoid:
        return _paired(Scores(x, "probabilities", logits=inputs[0]))
    if primitive is ew.subtract and (axis := _log_sum_exp_axis(inputs[0], inputs[1])) is not None:
        return Scores(x, "log-probabilities", True, axis, inputs[0])
    if primitive is ew.negative and (z := _operand(inputs[0], ew.softplus)) is not None:
        return Scores(x, "log-probabilities", logits=-z)
    if primitive is ew.multiply:
        for factor, other in (inputs, inputs[::-1]):
            one, *divisor = operands_of(_unmoved(other)) or [other]
            if _made_by(_unmoved(other), ew.divide) and _is_number(one, 1):
                return _quotient(x, factor, divisor[0])
    return _quotient(x, inputs[0], inputs[1]) if primitive is ew.divide else None


def _quotient(x: Tensor, top: Tensor, bottom: Tensor) -> Scores | None:
    """A sigmoid as 1 / (1 + exp), or anything divided by its own sum."""
    if _made_by(bottom, ew.add) and bottom.shape == x.shape:
        for one, other in (operands_of(bottom), operands_of(bottom)[::-1]):
            z = _operand(other, ew.exp) if _is_number(one, 1) else None
            if z is not None and (_is_number(top, 1) or same(top, other)):
                return Scores(x, "probabilities", logits=-z if _is_number(top, 1) else z)
    total, top = _unmoved(_unguarded(_unmoved(bottom))), _unguarded(top)
    if not total.origin or not isinstance(total.origin.primitive, Sum) or top.shape != x.shape:
        return None
    (summed,), axes = total.origin.inputs, total.origin.primitive.axes
    magnitudes = _operand(summed, ew.absolute)
    if not same(summed if magnitudes is None else magnitudes, top):
        return None
    if magnitudes is not None and (bounds_of(top, _is_unit)[top].low < 0).any():
        return None  # a vector of length 1, such as an embedding
    wide = [axis for axis in axes if x.shape[axis] > 1]
    if len(wide) != 1:
        return Scores(x, "probabilities", True)
    logits = _operand(top, ew.exp)
    if (inner := _squashed(top)) and inner.kind == "probabilities":
        logits = inner.logits if inner.axis == wide[0] else inner.logs()
    return Scores(x, "probabilities", True, wide[0], logits)


def _log_sum_exp_axis(x: Tensor, subtracted: Tensor) -> int | None:
    """If `subtracted` is log(sum(exp(x))), perhaps taken around the largest element."""
    terms = [_unmoved(subtracted)]
    terms += map(_unmoved, operands_of(terms[0]) if _made_by(terms[0], ew.add) else ())
    for term in terms:
        total = _operand(term, ew.log)
        if total is None or not (total := _unmoved(total)).origin:
            continue
        primitive, (powers, *_) = total.origin
        if isinstance(primitive, Sum) and (z := _operand(powers, ew.exp)) is not None:
            shifted = operands_of(z)[0] if _made_by(z, ew.subtract) and term is not terms[0] else z
            wide = [axis for axis in primitive.axes if z.shape[axis] > 1]
            if same(shifted, x) and len(wide) == 1:
                return wide[0]
    return None


def _derived(x: Tensor, steps: int) -> Scores | None:
    """If `x` is made from scores by a step that keeps their logits within reach."""
    assert x.origin
    primitive, inputs = x.origin
    if primitive is ew.subtract and _is_number(inputs[0], 1) and inputs[1].shape == x.shape:
        inner = _read(inputs[1], steps)
        if inner and inner.kind == "probabilities":
            return Scores(x, "probabilities", logits=-inner.odds())
    elif primitive in (ew.log, ew.exp):
        inner = _read(inputs[0], steps)
        if inner and (inner.kind == "probabilities") == (primitive is ew.log):
            kind: Kind = "log-probabilities" if primitive is ew.log else "probabilities"
            return inner._replace(values=x, kind=kind)
    elif isinstance(primitive, movement.Concatenate):
        parts = [part for y in inputs if (part := _read(y, steps))]
        if len(parts) == len(inputs) and len({part.kind for part in parts}) == 1:
            return _joined(x, parts, primitive.axis)
    elif (source := _only_moved(x)) is not None and (inner := _read(source, steps)):
        return _moved(x, inner)
    return None


def _only_moved(x: Tensor) -> Tensor | None:
    """The operand of a step that only selects or rearranges elements."""
    assert x.origin
    primitive, (first, *others) = x.origin
    if isinstance(primitive, Watch) and first.is_constant:
        return None
    moves = Watch, ew.Cast, Gather, movement.Reshape, movement.Transpose, movement.Slice
    folds_nothing = isinstance(primitive, Sum | Max | Min) and first.size == x.size
    by_one = primitive in (ew.multiply, ew.divide) and _is_number(others[0], 1)
    kept = isinstance(primitive, moves) or folds_nothing or (by_one and first.shape == x.shape)
    return first if kept else None


def _moved(x: Tensor, inner: Scores) -> Scores:
    assert x.origin
    primitive, (source, *others) = x.origin
    axis, logits = inner.axis, inner.logits
    if axis is not None:
        axis = moved_axis(primitive, source.shape, x.shape, axis)
        is_picked = isinstance(primitive, Gather) and primitive.axis == inner.axis
        if axis is None or is_picked:  # the classes are no longer all there, or on one axis
            axis, logits = None, None if logits is None else inner.odds()
    if logits is not None and not isinstance(primitive, ew.Elementwise | Watch):
        logits = primitive(logits, *others)
    return inner._replace(values=x, axis=axis, logits=logits)


def _joined(x: Tensor, parts: list[Scores], axis: int) -> Scores:
    first, exclusive = parts[0], all(part.exclusive for part in parts)
    if first.axis not in (None, axis) and {part.axis for part in parts} == {first.axis}:
        logits = [part.logs() if part.logits is None else part.logits for part in parts]
        return Scores(x, first.kind, True, first.axis, movement.concatenate(logits, axis))
    odds = movement.concatenate([part.odds() for part in parts], axis)
    return _paired(Scores(x, first.kind, exclusive, logits=odds))


def _paired(scores: Scores) -> Scores:
    """1 - p beside p are two classes."""
    origin = scores.logits.origin if scores.logits is not None else None
    if not origin or not isinstance(origin.primitive, movement.Concatenate):
        return scores
    axis, parts = origin.primitive.axis, origin.inputs
    if [part.shape[axis] for part in parts] != [1, 1]:
        return scores
    negated = [_operand(part, ew.negative) for part in parts]
    if not any(y is not None and same(y, z) for y, z in zip(negated, parts[::-1], strict=True)):
        return scores
    zeros = movement.broadcast_to(constant(0, parts[1].dtype), parts[1].shape)
    logits = movement.concatenate([zeros, parts[1]], axis)
    return scores._replace(exclusive=True, axis=axis, logits=logits)


def _is_unit(x: Tensor) -> bool:
    scores = _squashed(x)
    return scores is not None and scores.kind == "probabilities"


def _bounded(x: Tensor) -> Scores | None:
    """Whatever keeps between 0 and 1 is a probability: a mean of some, or a clipped one."""
    known = bounds_of(x, _is_unit)
    low, high = known[x]
    inside = (low >= -_SLACK) & (high <= 1 + _SLACK)
    squashed = [scores for y in known if _is_unit(y) and (scores := _squashed(y))]
    if not inside.all():
        is_part = (inside & (low < high)).any()
        if squashed and (is_part or ((low >= 0) & np.isfinite(high)).all()):
            raise UnreadableScores(
                f"Node {x.node!r} scales probabilities or joins them with other numbers, so its "
                "result holds neither logits nor probabilities. Name the value before it, as in "
                "workbench.losses.CrossEntropy(output=...) or model.cut(...)."
            )
        return None
    if not squashed or not all(scores.exclusive for scores in squashed):
        return Scores(x, "probabilities")
    axes = {scores.values: scores.axis for scores in squashed}
    for y in known:
        if y not in axes and y.origin:
            sources = ((z, axis) for z in y.origin.inputs if (axis := axes.get(z)) is not None)
            moved = (moved_axis(y.origin.primitive, z.shape, y.shape, a) for z, a in sources)
            axes[y] = next(moved, None)
    return Scores(x, "probabilities", True, axes[x])


def _made_by(x: Tensor, function: ew.Ufunc) -> bool:
    return x.origin is not None and x.origin.primitive is function


def _operand(x: Tensor, function: ew.Ufunc) -> Tensor | None:
    return operands_of(x)[0] if _made_by(x, function) else None


def _is_number(x: Tensor, number: float) -> bool:
    return x.is_constant and bool((x.numpy() == number).all())


def _unmoved(x: Tensor) -> Tensor:
    while x.origin and isinstance(x.origin.primitive, movement.Reshape | movement.Broadcast):
        x = x.origin.inputs[0]
    return x


def _unguarded(x: Tensor) -> Tensor:
    """Without what only keeps a sum from being zero."""
    if x.origin and isinstance(x.origin.primitive, ew.Where) and x.origin.inputs[1].is_constant:
        return x.origin.inputs[2]
    if _made_by(x, ew.add) or _made_by(x, ew.maximum):
        for kept, guard in (operands_of(x), operands_of(x)[::-1]):
            if _is_guard(guard):
                return kept
    return x


def _is_guard(x: Tensor) -> bool:
    """An epsilon, or a term that a condition switches on."""
    if x.is_constant:
        return bool((np.abs(x.numpy()) <= _EPSILON).all())
    if _made_by(x, ew.multiply) and operands_of(x)[1].is_constant:
        x = operands_of(x)[0]
    return x.origin is not None and x.origin.inputs[0].dtype == BOOL and len(x.origin.inputs) == 1
