"""The way out for work that has no primitives of its own, and no gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, DType, Shape
from workbench.errors import ModelError
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor, current_node

NumpyFunction = Callable[..., npt.ArrayLike]


@dataclass(frozen=True)
class Opaque(Primitive):
    function: NumpyFunction
    shape: Shape
    dtype: DType

    @property
    def name(self) -> str:
        return "numpy"

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, self.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        result = np.asarray(self.function(*inputs))
        if result.shape != self.shape:
            raise ShapeError(f"the result has shape {result.shape}, not {self.shape}")
        return result

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        raise ModelError(
            f"Node {current_node.get()!r} has no gradient, so what lies before it cannot be "
            "trained. Freeze those parameters, or cut the model before that node."
        )


def in_numpy(
    function: NumpyFunction, *inputs: Tensor, shape: Iterable[int], dtype: npt.DTypeLike
) -> Tensor:
    """`function(*arrays)`, as a NumPy step. It must leave its arguments unchanged."""
    return Opaque(function, tuple(shape), np.dtype(dtype))(*inputs)


def derived_from(value: npt.ArrayLike, *inputs: Tensor) -> Tensor:
    """A result computed from `inputs[i].numpy()`, when not even its shape was known before.

    Unlike a constant, it refuses to pass a gradient, rather than passing on a silent zero.
    """
    array = np.asarray(value)
    return in_numpy(lambda *_: array, *inputs, shape=array.shape, dtype=array.dtype)
