"""Fully connected layers."""

from dataclasses import KW_ONLY, dataclass
from math import prod

from workbench.errors import ArgumentError, whole_number
from workbench.nn.builder import Builder, Layer, Signal


@dataclass(frozen=True)
class Dense(Layer):
    """x @ weight.T + bias, with a weight of shape (units, features), as PyTorch exports it."""

    units: int
    _: KW_ONLY
    bias: bool = True

    def _build(self, builder: Builder, x: Signal) -> Signal:
        units = whole_number("The units of a Dense layer", self.units, minimum=1)
        if len(x.shape) != 1:
            raise ArgumentError(
                f"Dense takes flat samples, but they have shape {x.shape}. Put Flatten() before it."
            )
        (features,) = x.shape
        inputs = [x.name, builder.uniform("weight", (units, features), features)]
        if self.bias:
            inputs.append(builder.uniform("bias", (units,), features))
        return Signal(builder.node("Gemm", *inputs, transB=1), (units,))


@dataclass(frozen=True)
class Flatten(Layer):
    """Makes each sample one row."""

    def _build(self, builder: Builder, x: Signal) -> Signal:
        return Signal(builder.node("Flatten", x.name), (prod(x.shape),))
