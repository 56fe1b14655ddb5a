"""Scaled dot-product attention and its gradients, as primitives that never hold the weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy.typing as npt

from workbench.arrays import FLOAT32, Array, DType, Shape
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.elementwise import equal, where
from workbench.primitives.movement import broadcast_to, expand_dims, reshape
from workbench.primitives.reductions import Sum
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor, constant

MAX_HEAD_SIZE = 256
"""Kernels keep a block of queries in memory of a fixed size."""


def can_attend(q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> bool:
    """Whether `Attend` takes these operands."""
    if len(masks) > 2 or any(x.dtype != FLOAT32 or x.size == 0 for x in (q, k, v, *masks)):
        return False
    if not q.ndim == k.ndim == v.ndim == 4 or any(mask.ndim > 4 for mask in masks):
        return False
    (batch, heads, queries, size), (_, shared, keys, _) = q.shape, k.shape
    scores = batch, heads, queries, keys
    return (
        k.shape == (batch, shared, keys, size)
        and v.shape[:3] == k.shape[:3]
        and heads % shared == 0
        and size <= MAX_HEAD_SIZE
        and v.shape[3] <= MAX_HEAD_SIZE
        and all(
            own in (1, whole)
            for mask in masks
            for own, whole in zip(mask.shape, scores[4 - mask.ndim :], strict=True)
        )
    )


@dataclass(frozen=True)
class Attend(Primitive):
    """Given (q, k, v, bias, keep): softmax(where(keep, scale * q @ k.T, 0) + bias) @ v.

    The first three are (batch, heads, length, size), and neighbouring heads of `q` may share a
    head of `k` and `v`. The masks broadcast to the scores; `keep` holds 0 or 1. It may be left
    out, or both may.
    """

    scale: float
    safe: bool = False
    """Whether a row of weights that would be NaN is zeros, as in PyTorch's safe softmax."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        if not can_attend(*inputs):
            raise ShapeError(f"attention cannot take the operands {list(inputs)}")
        q, _, v, *_ = inputs
        return (*q.shape[:3], v.shape[3]), FLOAT32

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        q, k, v, *masks = map(constant, inputs)
        return (self.weights(q, k, *masks) @ _repeated(v, q)).numpy()

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        q, k, v, *masks = inputs
        dq, dk, dv = (AttendBack(self, operand)(grad, output, *inputs) for operand in range(3))
        by_mask: list[Tensor | None] = [None] * len(masks)
        if masks and not masks[0].is_folded:  # computed only if the bias trains
            by_mask[0] = _logits_gradient(self.weights(q, k, *masks), grad, output, v)
        return dq, _summed(dk, k), _summed(dv, v), *by_mask

    def weights(self, q: Tensor, k: Tensor, *masks: Tensor) -> Tensor:
        logits = _kept(q @ _repeated(k, q).T * self.scale, *masks)
        weights = softmax(logits + masks[0] if masks else logits, -1)
        return where(equal(weights, weights), weights, 0) if self.safe else weights


@dataclass(frozen=True)
class AttendBack(Primitive):
    """Given (grad, result, *operands) of `forward`: the gradient of q, k or v, for each query head.

    A back end computes all three in one pass.
    """

    forward: Attend
    operand: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        grad, result, *operands = inputs
        if any((x.shape, x.dtype) != self.forward.infer(*operands) for x in (grad, result)):
            raise ShapeError(f"{grad} and {result} do not belong to attention on {operands}")
        return (*grad.shape[:2], *operands[self.operand].shape[2:]), FLOAT32

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return self._spelled_out(*map(constant, inputs)).numpy()

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        watched = list(map(watch, inputs))
        return gradients({self._spelled_out(*watched): grad}, watched)

    def _spelled_out(self, *inputs: Tensor) -> Tensor:
        grad, result, q, k, v, *masks = inputs
        weights = self.forward.weights(q, k, *masks)
        if self.operand == 2:
            return weights.T @ grad
        by_score = _kept(_logits_gradient(weights, grad, result, v), *masks) * self.forward.scale
        return by_score.T @ q if self.operand else by_score @ _repeated(k, q)


def _logits_gradient(weights: Tensor, grad: Tensor, result: Tensor, v: Tensor) -> Tensor:
    """The sum in softmax's gradient is taken over the result, which is smaller than the weights."""
    return weights * (grad @ _repeated(v, grad).T - Sum((3,))(grad * result))


def _kept(scores: Tensor, bias: Tensor | None = None, keep: Tensor | None = None) -> Tensor:
    return scores if keep is None else where(equal(keep, 0), 0, scores)


def _repeated(shared: Tensor, q: Tensor) -> Tensor:
    """With a head for each of `q`."""
    (batch, groups, *matrix), heads = shared.shape, q.shape[1]
    spread = broadcast_to(expand_dims(shared, [2]), (batch, groups, heads // groups, *matrix))
    return reshape(spread, (batch, heads, *matrix))


def _summed(grad: Tensor, shared: Tensor) -> Tensor:
    """Over the query heads that share a head."""
    (batch, groups, *matrix), heads = shared.shape, grad.shape[1]
    if heads == groups:
        return grad
    return Sum.of(reshape(grad, (batch, groups, heads // groups, *matrix)), [2])
