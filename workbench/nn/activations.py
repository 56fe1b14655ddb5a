"""Layers without parameters that keep the shape."""

from dataclasses import dataclass
from math import inf
from typing import ClassVar

import numpy as np

from workbench.arrays import FLOAT32
from workbench.nn.layer import Layer, Network, Signal
from workbench.operators.mode import TRAINS_IN_TRAINING_MODE


@dataclass(frozen=True)
class _Activation(Layer):
    _operator: ClassVar[str]

    def build(self, net: Network, x: Signal) -> Signal:
        return net.signal(x.shape, self._operator, x)


class ReLU(_Activation):
    """max(x, 0)."""

    _operator = "Relu"


class GELU(_Activation):
    """The GELU activation, in its exact form.

    That is x times the normal distribution function of x.
    """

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
    """`x * sigmoid(x)`."""

    def build(self, net: Network, x: Signal) -> Signal:
        return net.signal(x.shape, "Mul", x, net.node("Sigmoid", x))


@dataclass(frozen=True, kw_only=True)
class LeakyReLU(Layer):
    """Like `ReLU`, but negative values are multiplied by `negative_slope`."""

    negative_slope: float = 0.01

    def build(self, net: Network, x: Signal) -> Signal:
        slope = net.number("negative_slope", self.negative_slope, -inf)
        return net.signal(x.shape, "LeakyRelu", x, alpha=slope)


def dropped(net: Network, x: Signal, name: str, probability: float) -> Signal:
    if net.number(name, probability, 0, 1) == 1:
        raise net.refusal(f"has {name}=1, which would drop everything. Give less than 1.")
    ratio = net.constant("ratio", np.array(probability, FLOAT32))
    return net.signal(x.shape, "Dropout", x, ratio, doc_string=TRAINS_IN_TRAINING_MODE)


@dataclass(frozen=True)
class Dropout(Layer):
    """Zeroes each element with probability `p` in training. The rest are divided by 1 - p."""

    p: float

    def build(self, net: Network, x: Signal) -> Signal:
        return dropped(net, x, "p", self.p)
