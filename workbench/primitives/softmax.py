"""Softmax and the primitives built around it, which stay finite at large logits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import INT64, Array, DType, Shape, widened
from workbench.primitives.checks import CheckRange
from workbench.primitives.elementwise import cast, equal, exp
from workbench.primitives.movement import expand_dims, reshape
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import (
    Gradients,
    Primitive,
    ShapeError,
    ShapeKeeping,
    Tensor,
    constant,
    normalize_axis,
)


def _shifted(logits: Array, axis: int) -> Array:
    wide = widened(logits)
    return np.asarray(wide - wide.max(axis, keepdims=True, initial=-np.inf))


def _log_softmax(logits: Array, axis: int) -> Array:
    shifted = _shifted(logits, axis)
    # The peak's own term, 1, would round a tiny loss away.
    peaks = shifted == 0
    rest = np.where(peaks, 0, np.exp(shifted)).sum(axis, keepdims=True)
    ties = peaks.sum(axis, shifted.dtype, keepdims=True) - 1
    return np.asarray(shifted - np.log1p(rest + ties))


@dataclass(frozen=True)
class Softmax(ShapeKeeping):
    axis: int

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        weights = np.exp(_shifted(inputs[0], self.axis))
        return np.asarray(weights / weights.sum(self.axis, keepdims=True))

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [output * (grad - Sum((self.axis,))(grad * output))]


@dataclass(frozen=True)
class LogSoftmax(ShapeKeeping):
    axis: int

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return _log_softmax(inputs[0], self.axis)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [grad - exp(output) * Sum((self.axis,))(grad)]


@dataclass(frozen=True)
class CrossEntropy(Primitive):
    """Minus the log-probability of each label. The labels have size 1 on the class axis."""

    axis: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        logits, labels = inputs
        if labels.shape != (*logits.shape[: self.axis], 1, *logits.shape[self.axis + 1 :]):
            raise ShapeError(f"labels {labels.shape} do not fit logits {logits.shape}")
        return labels.shape, logits.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        logits, labels = inputs
        return -np.take_along_axis(_log_softmax(logits, self.axis), labels, self.axis)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        logits, labels = inputs
        classes = constant(np.arange(logits.shape[self.axis]), INT64)
        along_axis = reshape(classes, classes.shape + (1,) * (logits.ndim - self.axis - 1))
        one_hot = cast(equal(along_axis, labels), logits.dtype)
        return (Softmax(self.axis)(logits) - one_hot) * grad, None


def softmax(x: Tensor, axis: int) -> Tensor:
    return Softmax(normalize_axis(axis, x.ndim))(x)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    return LogSoftmax(normalize_axis(axis, x.ndim))(x)


def checked_labels(labels: Tensor, classes: int) -> Tensor:
    advice = f"The model scores {classes} classes; number them from 0, or set ignore_index."
    return CheckRange(range(classes), "Label", advice)(cast(labels, INT64))


def cross_entropy(logits: Tensor, labels: Tensor, axis: int) -> Tensor:
    """The loss of each label. The labels have the logits' shape without `axis`."""
    axis = normalize_axis(axis, logits.ndim)
    checked = expand_dims(checked_labels(labels, logits.shape[axis]), [axis])
    return reshape(CrossEntropy(axis)(logits, checked), labels.shape)
