"""Reads the inputs that configure an operator, rather than flow through it."""

from workbench.primitives.tensor import Tensor


def integers(tensor: Tensor) -> list[int]:
    return [int(value) for value in tensor.numpy().ravel()]


def optional_integers(tensor: Tensor | None) -> list[int] | None:
    """None for an input that is absent, or, as some exporters write it, empty."""
    return None if tensor is None or not tensor.size else integers(tensor)
