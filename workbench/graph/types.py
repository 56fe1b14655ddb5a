"""The declared types of a graph's values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import onnx
import onnx_ir as ir

from workbench.arrays import DType
from workbench.errors import ModelError

Dimension = int | str | None

MAP_TYPES = "workbench.map_types"
"""The key in a graph's `meta` for types that `onnx_ir` cannot hold, by value name."""


class TensorType(NamedTuple):
    """The `dtype` and `shape` of an input or output.

    A free dimension is a name, or None. The shape is None if even the rank is free.

    >>> model.inputs["input"].shape
    """

    dtype: DType
    shape: tuple[Dimension, ...] | None

    def __repr__(self) -> str:
        return f"{self.dtype} {format_shape(self.shape)}"


@dataclass(frozen=True)
class SequenceType:
    """A list."""

    element: ValueType

    def __repr__(self) -> str:
        return f"sequence of {self.element}"


@dataclass(frozen=True)
class OptionalType:
    """The element, or None."""

    element: ValueType

    def __repr__(self) -> str:
        return f"optional {self.element}"


@dataclass(frozen=True)
class MapType:
    """A dict."""

    key: DType
    value: ValueType

    def __repr__(self) -> str:
        return f"map from {self.key} to {self.value}"


@dataclass(frozen=True)
class UnknownType:
    """That of an output which the file only names."""

    def __repr__(self) -> str:
        return "unknown type"


ValueType: TypeAlias = TensorType | SequenceType | OptionalType | MapType | UnknownType


def format_shape(shape: tuple[Dimension, ...] | None) -> str:
    if shape is None:
        return "(...)"
    sizes = ", ".join("?" if size is None else str(size) for size in shape)
    return f"({sizes},)" if len(shape) == 1 else f"({sizes})"


def shape_fits(shape: Sequence[int], declared: Sequence[Dimension]) -> bool:
    """A free dimension takes any size."""
    return len(shape) == len(declared) and all(
        size == wanted or not isinstance(wanted, int)
        for size, wanted in zip(shape, declared, strict=True)
    )


def shape_of(value: ir.Value) -> tuple[Dimension, ...] | None:
    if value.shape is None:
        return None
    sizes = (size if isinstance(size, int) else size.value for size in value.shape)
    # Some exporters write -1 for a free dimension.
    return tuple(None if isinstance(size, int) and size < 0 else size for size in sizes)


def dtype_of(value: ir.Value) -> str:
    """As NumPy calls it. Nothing, unless the value is known to be a tensor."""
    dtype = value.dtype if isinstance(value.type, ir.TensorType) else None
    if value.const_value is not None:
        dtype = value.const_value.dtype
    if dtype is None or dtype == ir.DataType.UNDEFINED:
        return ""
    return "string" if dtype == ir.DataType.STRING else str(dtype.numpy())


def type_of(value: ir.Value) -> ValueType:
    """The type of a graph's input or output."""
    kept = value.graph.meta.get(MAP_TYPES, {}) if value.graph else {}
    try:
        return _described(kept.get(value.name) or ir.serde.serialize_value(value).type, value)
    except (TypeError, ValueError, KeyError):
        if not value.is_graph_input():
            return UnknownType()
        raise ModelError(
            f"{value.name!r} has no type that is known, but every input needs one. "
            "Export the model again."
        ) from None


def _described(proto: onnx.TypeProto, value: ir.Value) -> ValueType:
    match proto.WhichOneof("value"):
        case "sequence_type":
            return SequenceType(_described(proto.sequence_type.elem_type, value))
        case "optional_type":
            return OptionalType(_described(proto.optional_type.elem_type, value))
        case "map_type":
            key = ir.DataType(proto.map_type.key_type).numpy()
            return MapType(key, _described(proto.map_type.value_type, value))
    return TensorType(ir.DataType(proto.tensor_type.elem_type).numpy(), shape_of(value))
