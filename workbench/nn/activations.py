"""Layers without parameters that keep the shape."""

from dataclasses import dataclass
from typing import ClassVar

from workbench.nn.builder import Builder, Layer, Signal


@dataclass(frozen=True)
class _Activation(Layer):
    _operator: ClassVar[str]

    def _build(self, builder: Builder, x: Signal) -> Signal:
        return Signal(builder.node(self._operator, x.name), x.shape)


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
