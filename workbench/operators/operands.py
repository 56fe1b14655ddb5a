"""Reads the inputs that configure an operator, rather than flow through it."""

from collections.abc import Collection

from workbench.arrays import FLOAT32, Shape, is_float
from workbench.primitives.elementwise import cast
from workbench.primitives.tensor import ShapeError, Tensor


def integers(tensor: Tensor) -> list[int]:
    return [int(value) for value in tensor.numpy().ravel()]


def optional_integers(tensor: Tensor | None) -> list[int] | None:
    """None for an input that is absent, or, as some exporters write it, empty."""
    return None if tensor is None or not tensor.size else integers(tensor)


def present(tensor: Tensor | None) -> Tensor | None:
    """An optional input, of which an empty one counts as absent."""
    return tensor if tensor is not None and tensor.size else None


def widen(x: Tensor) -> Tensor:
    """Floats narrower than float32 as float32, so that long sums of them stay accurate."""
    return cast(x, FLOAT32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


def require_shape(name: str, tensor: Tensor | None, shape: Shape) -> None:
    """Refuses an input that broadcasting or reshaping might otherwise let through."""
    if tensor is not None and tensor.shape != shape:
        raise ShapeError(f"{name} must have shape {shape}, but has {tensor.shape}")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise NotImplementedError(f"{name}={value!r}")
