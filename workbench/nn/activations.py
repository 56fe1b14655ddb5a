"""Layers without parameters that keep the shape."""

from dataclasses import dataclass
from math import inf
from typing import ClassVar

import numpy as np

from workbench.arrays import FLOAT32
from workbench.nn.arguments import number
from workbench.nn.builder import Builder, Layer, Signal
from workbench.operators.mode import TRAINS_IN_TRAINING_MODE


@dataclass(frozen=True)
class _Activation(Layer):
    _operator: ClassVar[str]

    def _build(self, builder: Builder, x: Signal) -> Signal:
        return builder.signal(x.shape, self._operator, x.name)


class ReLU(_Activation):
    """max(x, 0)."""

    _operator = "Relu"


class GELU(_Activation):
    """x times the normal distribution function of x, in its exact form."""

    _operator = "Gelu"


class Tanh(_Activation):
    """The hyperbolic tangent."""

    _operator = "Tanh"


class Sigmoid(_Activation):
    """1 / (1 + exp(-x))."""

    _operator = "Sigmoid"


class Softmax(_Activation):
    """Probabilities along the last axis."""

    _operator = "Softmax"


@dataclass(frozen=True)
class SiLU(Layer):
    """x * sigmoid(x)."""

    def _build(self, builder: Builder, x: Signal) -> Signal:
        return builder.signal(x.shape, "Mul", x.name, builder.node("Sigmoid", x.name))


@dataclass(frozen=True, kw_only=True)
class LeakyReLU(Layer):
    """x where it is positive, and negative_slope * x elsewhere."""

    negative_slope: float = 0.01

    def _build(self, builder: Builder, x: Signal) -> Signal:
        slope = number(builder, "negative_slope", self.negative_slope, -inf)
        return builder.signal(x.shape, "LeakyRelu", x.name, alpha=slope)


def dropped(builder: Builder, x: Signal, name: str, probability: float) -> Signal:
    if number(builder, name, probability, 0, 1) == 1:
        raise builder.refusal(f"has {name}=1, which would drop everything. Give less than 1.")
    ratio = builder.constant("ratio", np.array(probability, FLOAT32))
    return builder.signal(x.shape, "Dropout", x.name, ratio, doc_string=TRAINS_IN_TRAINING_MODE)


@dataclass(frozen=True)
class Dropout(Layer):
    """In a train step, zeroes each element with probability p and divides the rest by 1 - p."""

    p: float

    def _build(self, builder: Builder, x: Signal) -> Signal:
        return dropped(builder, x, "p", self.p)
