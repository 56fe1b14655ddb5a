"""ONNX operators, written on primitives. Importing a family registers it."""

from workbench.operators import (
    activations,
    arithmetic,
    constants,
    layers,
    reductions,
    shapes,
)

__all__ = ["activations", "arithmetic", "constants", "layers", "reductions", "shapes"]
