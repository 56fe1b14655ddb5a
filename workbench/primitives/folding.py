"""Folds work on sizes, as work on constants folds: it is done once for each set of sizes.

NumPy does it, so positions and masks have the same bits as they would without symbols.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import numpy.typing as npt

from workbench.arrays import BOOL, INT32, INT64, Array, DType, Shape
from workbench.primitives.tensor import Origin, Primitive, Tensor, constant, require_tensor
from workbench.sizes.arithmetic import largest, late, smallest
from workbench.sizes.symbols import Late, Size, Symbols

_SHORT = 16  # elements of a shape, or of the pads for one


def _towards_zero(a: int, b: int) -> int:
    return 0 if not b else a // b if (a < 0) == (b < 0) else -(-a // b)


# Through these, the entries of a shape stay polynomials, which cancel where layers meet.
_ON_ELEMENTS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _towards_zero,
    "floored_remainder": lambda a, b: a % b if b else 0,
    "negative": operator.neg,
    "maximum": largest,
    "minimum": smallest,
    "equal": operator.eq,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": lambda condition, a, b: a if condition else b,
    "cast": lambda x: x,
}
_REARRANGING = {"broadcast", "concatenate", "reshape", "slice", "transpose"}


def _array(shape: Shape, dtype: DType, *elements: Any) -> Array:
    with np.errstate(over="ignore"):
        return np.array(elements).astype(dtype).reshape(shape)


def _tensor(node: Late, shape: Shape, dtype: DType) -> Tensor:
    tensor = Tensor(shape, dtype)
    tensor.late = node
    return tensor


def _of_elements(elements: Sequence[Any], shape: Shape, dtype: DType) -> Tensor:
    array: Any = late(_array)(shape, dtype, *elements)
    return _tensor(array, shape, dtype) if isinstance(array, Late) else constant(array)


def of_sizes(value: Any, lifted: Late, dtype: npt.DTypeLike | None) -> Tensor:
    """A size, or a flat sequence of them."""
    now = np.asarray(lifted.value, dtype)
    return _of_elements(value if now.ndim else [value], now.shape, now.dtype)


def computed(function: Callable[..., Array], *arguments: Any, shape: Shape, dtype: DType) -> Tensor:
    """A constant that a pure function makes of sizes."""
    require_tensor(shape, dtype.itemsize)
    array: Any = late(function)(*arguments)
    return _tensor(array, shape, dtype) if isinstance(array, Late) else constant(array)


def positions(size: int, axis: int = 0, ndim: int = 1) -> Tensor:
    """0, 1, 2 and so on along `axis`, broadcasting over the other axes."""
    shape = tuple(size if other == axis else 1 for other in range(ndim))
    return computed(_positions, shape, shape=shape, dtype=INT64)


def _positions(shape: Shape) -> Array:
    return np.arange(prod(shape), dtype=INT64).reshape(shape)


def elements_of(x: Tensor) -> list[Any]:
    """As Python numbers or sizes, row-major."""
    if x.late is None:
        return list(x.numpy().ravel().tolist())
    if x.late.function is _array and x.dtype in (INT64, INT32):
        return list(x.late.arguments[2:])
    return [late(np.ndarray.item)(x.late, index) for index in range(x.size)]  # type: ignore[call-overload]


def fold_late(
    symbols: Symbols,
    primitive: Primitive,
    inputs: Sequence[Tensor],
    shape: Shape,
    dtype: DType,
) -> Tensor | None:
    """None if neither the inputs nor the primitive's attributes depend on a size."""
    lifted = symbols.lift(primitive)
    if lifted is primitive:
        if not any(x.late for x in inputs):
            return None
        if (elements := _on_elements(primitive, inputs, shape, dtype)) is not None:
            return _of_elements(elements, shape, dtype)
    operands = (x.late or x.value for x in inputs)
    tensor = _tensor(symbols.call(_evaluate, lifted, dtype, *operands), shape, dtype)
    if primitive.name in _REARRANGING - {"concatenate"}:
        tensor.origin = Origin(primitive, tuple(inputs))  # a view, which needs no memory
    return tensor


def _evaluate(primitive: Primitive, dtype: DType, *inputs: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(primitive.evaluate(*inputs)).astype(dtype, copy=False)


def _on_elements(
    primitive: Primitive, inputs: Sequence[Tensor], shape: Shape, dtype: DType
) -> list[Any] | None:
    def is_short(sizes: Shape) -> bool:
        return not any(isinstance(size, Size) for size in sizes) and prod(sizes) <= _SHORT

    name = primitive.name
    if not is_short(shape) or not all(is_short(x.shape) for x in inputs):
        return None
    if not {dtype, *(x.dtype for x in inputs)} <= {INT64, BOOL} or (name, dtype) == ("cast", BOOL):
        return None
    # NumPy moves the elements' numbers about.
    elements, numbers = list[Any](), list[Array]()
    for x in inputs:
        numbers.append(np.arange(len(elements), len(elements) + x.size).reshape(x.shape))
        elements += elements_of(x)
    if any(type(element) is Late for element in elements):
        return None
    if name in _ON_ELEMENTS:
        columns = (np.broadcast_to(own, shape).ravel().tolist() for own in numbers)
        return [
            _ON_ELEMENTS[name](*(elements[i] for i in row)) for row in zip(*columns, strict=True)
        ]
    if name == "gather" and inputs[1].is_constant:
        numbers[1] = inputs[1].numpy()
    elif name == "product" and prod(shape) == 1:
        return [prod(elements)]
    elif name not in _REARRANGING:
        return None
    return [elements[index] for index in np.ravel(primitive.evaluate(*numbers)).tolist()]
