"""Operators that make a tensor from attributes or shapes."""

from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array, DType
from workbench.operators.operands import integers
from workbench.operators.registry import operator
from workbench.primitives.movement import full
from workbench.primitives.tensor import Tensor, constant

_CONSTANT_TYPES: dict[str, DType | None] = {
    "value": None,
    "value_float": FLOAT32,
    "value_int": INT64,
    "value_string": np.dtype(object),
}

operator("Identity", since=1)(lambda x: x)
operator("Size", since=1)(lambda x: constant(x.size, INT64))


@operator("Constant", since=1)
def constant_(**attributes: Any) -> Tensor:
    ((name, value),) = attributes.items()
    kind = name.removesuffix("s")
    if kind not in _CONSTANT_TYPES:
        raise NotImplementedError(f"a constant given as {name}")
    return constant(value, _CONSTANT_TYPES[kind])


@operator("ConstantOfShape", since=9)
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    element = np.zeros((), FLOAT32) if value is None else value.reshape(())
    return full(integers(shape), element, element.dtype)


@operator("Shape", since=1)
def shape_(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], INT64)
