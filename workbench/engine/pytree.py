"""Feeds and results that are more than arrays: sequences, optionals, maps and known values."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.arrays import DType, Shape
from workbench.primitives.tensor import Tensor, constant

Values = Mapping[str, Any]

_MAX_COMPARED = 64


@dataclass(frozen=True)
class Known:
    """A constant that stays one while tracing. Each of its values gets an executable."""

    key: Hashable
    tensor: Tensor = field(compare=False)

    @classmethod
    def of(cls, tensor: Tensor) -> "Known":
        if tensor.size > _MAX_COMPARED or tensor.dtype.hasobject:
            return cls(tensor, tensor)  # equal only to itself
        return cls((tensor.shape, tensor.dtype, tensor.numpy().tobytes()), tensor)


@dataclass(frozen=True)
class KnownIntegers:
    """A few integers that the trace needs, such as a predicted length. They can be symbols."""

    shape: Shape
    dtype: DType
    values: tuple[int, ...]


def known(array: Any) -> Any:
    if not isinstance(array, np.ndarray):  # it is known already
        return array
    if array.dtype.kind == "i":
        return KnownIntegers(array.shape, array.dtype, tuple(array.ravel().tolist()))
    return Known.of(constant(array))


def map_leaves(function: Callable[[Any], Any], value: Any, kind: type) -> Any:
    """`value` with `function` applied to each `kind` in it, through any nesting of lists."""
    if isinstance(value, list):
        return [map_leaves(function, item, kind) for item in value]
    return function(value) if isinstance(value, kind) else value


def map_values(function: Callable[[Any], Any], values: Values, kind: type) -> dict[str, Any]:
    return {name: map_leaves(function, value, kind) for name, value in values.items()}


def as_constants(values: Values) -> dict[str, Any]:
    def as_tensor(value: Any) -> Any:
        if isinstance(value, KnownIntegers):
            return constant(np.reshape(value.values, value.shape), value.dtype)
        if isinstance(value, Known):
            return value.tensor
        return constant(value) if isinstance(value, np.ndarray) else value

    return map_values(as_tensor, values, object)


def leaves(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from leaves(item, kind)
    elif isinstance(value, kind):
        yield value


def structure(value: Any) -> Hashable:
    """All about a feed that a trace may depend on. That of a map is not hashable."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype
    return tuple(map(structure, value)) if isinstance(value, list) else value
