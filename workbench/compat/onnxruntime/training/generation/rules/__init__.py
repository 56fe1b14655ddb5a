"""The gradient of each operator, for opsets 14 to 21. Importing this fills the tables."""

from workbench.compat.onnxruntime.training.generation.rules import (  # noqa: F401
    arithmetic,
    layers,
    movement,
    products,
    recurrent,
    reductions,
    windows,
)
