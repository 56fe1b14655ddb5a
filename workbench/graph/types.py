"""The declared types of a graph's values."""

from typing import NamedTuple

import onnx_ir as ir

from workbench.arrays import DType
from workbench.errors import ModelError

Dimension = int | str | None


class TensorType(NamedTuple):
    """A free dimension is a name, or None. The shape is None if even the rank is free."""

    dtype: DType
    shape: tuple[Dimension, ...] | None

    def __repr__(self) -> str:
        return f"{self.dtype} {format_shape(self.shape)}"


def format_shape(shape: tuple[Dimension, ...] | None) -> str:
    if shape is None:
        return "(...)"
    sizes = ", ".join("?" if size is None else str(size) for size in shape)
    return f"({sizes},)" if len(shape) == 1 else f"({sizes})"


def shape_of(value: ir.Value) -> tuple[Dimension, ...] | None:
    if value.shape is None:
        return None
    sizes = (size if isinstance(size, int) else size.value for size in value.shape)
    # Some exporters write -1 for a free dimension.
    return tuple(None if isinstance(size, int) and size < 0 else size for size in sizes)


def type_of(value: ir.Value) -> TensorType:
    if not isinstance(value.type, ir.TensorType) or value.dtype in (None, ir.DataType.UNDEFINED):
        raise ModelError(
            f"{value.name!r} is declared as {value.type or 'having no type'}, but a model's "
            "inputs and outputs must be tensors of a known type."
        )
    return TensorType(value.type.dtype.numpy(), shape_of(value))
