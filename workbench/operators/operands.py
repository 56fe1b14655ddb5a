"""Reads the inputs that configure an operator, rather than flow through it."""

from collections.abc import Collection

from workbench.arrays import Shape
from workbench.primitives.folding import elements_of
from workbench.primitives.tensor import ShapeError, Tensor, require_tensor
from workbench.sizes.arithmetic import late

_BYTES_PER_ENTRY = 32  # 64 bits, and a few temporaries as large


_whole = late(int)


def integers(tensor: Tensor) -> list[int]:
    """Those that come from shapes may be symbols."""
    return [x if getattr(x, "terms", None) else _whole(x) for x in elements_of(tensor)]


def optional_integers(tensor: Tensor | None) -> list[int] | None:
    """None for an input that is absent, or, as some exporters write it, empty."""
    return None if tensor is None or not tensor.size else integers(tensor)


def present(tensor: Tensor | None) -> Tensor | None:
    """An optional input, of which an empty one counts as absent."""
    return tensor if tensor is not None and tensor.size else None


def require_shape(name: str, tensor: Tensor | None, shape: Shape) -> None:
    """Refuses an input that broadcasting or reshaping might otherwise let through."""
    if tensor is not None and tensor.shape != shape:
        raise ShapeError(f"{name} must have shape {shape}, but has {tensor.shape}")


def require_table(*sizes: int) -> None:
    """Before NumPy works out positions or weights, in numbers that the model is free to choose."""
    require_tensor(sizes, _BYTES_PER_ENTRY)


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise NotImplementedError(f"{name}={value!r}")


def require_absent(**inputs: Tensor | None) -> None:
    """Refuses optional inputs that would change the result, and are not implemented."""
    for name, tensor in inputs.items():
        if tensor is not None:
            raise NotImplementedError(f"the input {name}")
