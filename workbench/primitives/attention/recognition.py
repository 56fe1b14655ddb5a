"""Finds attention in a trace, reading back from the product of its weights and values.

The steps that it reads stay in the trace, so they are still computed if something else uses them.
A watched value ends the reading, and so keeps its gradient.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import NamedTuple

from workbench.arrays import FLOAT32
from workbench.primitives import elementwise as ew
from workbench.primitives.attention.attend import Attend, can_attend
from workbench.primitives.linear import Matmul
from workbench.primitives.movement import Broadcast, Reshape, Transpose, expand_dims, reshape
from workbench.primitives.softmax import Softmax
from workbench.primitives.tensor import Primitive, Tensor, constant, operands_of, tracing
from workbench.sizes.arithmetic import alike

_MAX_STEPS = 8
_MAX_FACTOR = 1e4  # a kernel scales the queries, which must neither overflow nor vanish

fusing: ContextVar[bool] = ContextVar("fusing", default=True)
"""Off for a trace that is only read, step by step."""


class _Logits(NamedTuple):
    """where(keep, scale * q @ k.T, 0) + bias, to which any chain of scales and masks comes down."""

    q: Tensor
    k: Tensor
    scale: float = 1.0
    bias: Tensor | None = None
    keep: Tensor | None = None

    def times(self, factor: float) -> _Logits | None:
        if not 1 / _MAX_FACTOR <= abs(self.scale * factor) <= _MAX_FACTOR:
            return None
        bias = None if self.bias is None else self.bias * factor
        return self._replace(scale=self.scale * factor, bias=bias)

    def plus(self, term: Tensor) -> _Logits:
        return self._replace(bias=term if self.bias is None else self.bias + term)

    def only_where(self, visible: Tensor, fill: Tensor) -> _Logits:
        bias = ew.where(visible, constant(0, FLOAT32) if self.bias is None else self.bias, fill)
        keep = visible if self.keep is None else ew.logical_and(self.keep, visible)
        return self._replace(bias=bias, keep=keep)

    @property
    def masks(self) -> list[Tensor]:
        return [ew.cast(x, FLOAT32) for x in (self.bias, self.keep) if x is not None]


class _Scaled(NamedTuple):
    whole: Tensor
    factor: float


def fuses(result: Tensor) -> bool:
    """Only what will be compiled. Eager runs and analyses see each step of the file."""
    is_pending = result.value is None and not result.is_folded
    return tracing.get() and fusing.get() and is_pending and result.dtype == FLOAT32


def as_attention(product: Tensor) -> Tensor:
    """A product of stacks of matrices as one `Attend`, or as it is if that would not be equal."""
    if not fuses(product):
        return product
    weights, v = operands_of(product)
    guarded = _without_nan_guard(weights)
    softmax = weights if guarded is None else guarded
    if _primitive(softmax) != Softmax(softmax.ndim - 1):
        return product
    logits = _read(operands_of(softmax)[0], _MAX_STEPS)
    if logits is None or logits.q.ndim not in (3, 4):
        return product
    q, k, masks = logits.q, logits.k, logits.masks
    v = _restacked(v, q)
    if q.ndim == 3:
        q, k, v, *masks = (expand_dims(x, [1]) if x.ndim == 3 else x for x in (q, k, v, *masks))
    elif (keys := _unrepeated(k)).shape[1] == (values := _unrepeated(v)).shape[1]:
        k, v = keys, values
    if not can_attend(q, k, v, *masks):
        return product
    return reshape(Attend(logits.scale, guarded is not None)(q, k, v, *masks), product.shape)


def _read(x: Tensor, steps: int) -> _Logits | None:
    primitive, inputs = _primitive(x), operands_of(x)
    if isinstance(primitive, Matmul):
        return _read_product(*inputs) if inputs[1].ndim > 2 else None
    if not steps:
        return None
    if _is_restacking(x):
        # A mask keeps the axes in which it was applied, since merging them would copy it.
        inner = _read(inputs[0], steps - 1)
        if inner is None or inner.bias is not None:
            return inner
        return inner._replace(q=_restacked(inner.q, x), k=_restacked(inner.k, x))
    if (scaled := _factored(x)).whole is not x:
        inner = _read(scaled.whole, steps - 1)
        return inner and inner.times(scaled.factor)
    if not isinstance(primitive, ew.Where) and primitive is not ew.add:
        return None
    *condition, first, second = inputs
    for scores, other in [(first, second), (second, first)]:
        inner = _read(scores, steps - 1) if alike(scores.shape, x.shape) else None
        if inner is None or inner.q.shape[:-1] != x.shape[:-1]:
            continue
        if not condition:
            return inner.plus(_unbroadcast(other))
        chosen = _unbroadcast(condition[0])
        visible = chosen if scores is first else ew.logical_not(chosen)
        return inner.only_where(visible, _unbroadcast(other))
    return None


def _read_product(left: Tensor, right: Tensor) -> _Logits | None:
    q, columns = _factored(left), _factored(right)
    k = _factored(_transposed(columns.whole))
    return _Logits(q.whole, k.whole).times(q.factor * columns.factor * k.factor)


def _factored(x: Tensor) -> _Scaled:
    """As a product with a constant number, which is 1 if there is none."""
    if (primitive := _primitive(x)) is ew.multiply or primitive is ew.divide:
        a, b = operands_of(x)
        for whole, other in [(a, b), (b, a)] if primitive is ew.multiply else [(a, b)]:
            if (number := _number(other)) and whole.shape == x.shape:
                return _Scaled(whole, number if primitive is ew.multiply else 1 / number)
    return _Scaled(x, 1.0)


def _without_nan_guard(x: Tensor) -> Tensor | None:
    """The `weights` of Where(IsNaN(weights), 0, weights)."""
    if not isinstance(_primitive(x), ew.Where):
        return None
    is_nan, zero, weights = operands_of(x)
    if _primitive(is_nan) is not ew.logical_not or _number(zero) != 0 or weights.shape != x.shape:
        return None
    (test,) = operands_of(is_nan)
    return weights if test.origin == (ew.equal, (weights, weights)) else None


def _transposed(x: Tensor) -> Tensor:
    """`x.T`, by undoing a transposition if there was one, so that `_unrepeated` can read on."""
    if _is_restacking(x):
        return _restacked(_transposed(operands_of(x)[0]), x)
    swap = Transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
    return operands_of(x)[0] if _primitive(x) == swap else x.T


def _unrepeated(x: Tensor) -> Tensor:
    """Keys or values as they were before each head was repeated for its group of query heads."""
    if _is_restacking(x) and (spread := operands_of(x)[0]).ndim == 5:
        batch, groups, _, *matrix = spread.shape
        source = _unbroadcast(spread)
        if batch == x.shape[0] and source.shape == (batch, groups, 1, *matrix):
            return reshape(source, (batch, groups, *matrix))
    return x


def _is_restacking(x: Tensor) -> bool:
    """Whether it only gives a stack of matrices other leading axes."""
    if not isinstance(_primitive(x), Reshape):
        return False
    (source,) = operands_of(x)
    return x.ndim > 2 and source.ndim > 2 and alike(source.shape[-2:], x.shape[-2:])


def _restacked(x: Tensor, model: Tensor) -> Tensor:
    """With the leading axes of `model`. Steps that merged them on the way might copy."""
    shape = (*model.shape[:-2], *x.shape[-2:])
    while not alike(x.shape, shape) and _is_restacking(x):
        (x,) = operands_of(x)
    return reshape(x, shape)


def _unbroadcast(x: Tensor) -> Tensor:
    return operands_of(x)[0] if isinstance(_primitive(x), Broadcast) else x


def _number(x: Tensor) -> float | None:
    x = _unbroadcast(x)
    return float(x.numpy().item()) if x.is_constant and x.size == 1 else None


def _primitive(x: Tensor) -> Primitive | None:
    return x.origin.primitive if x.origin else None
