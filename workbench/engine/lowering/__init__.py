"""How each primitive becomes views and kernel calls. A module per family registers its rules."""

from workbench.engine.lowering import checks, indexing, matmul, movement, reductions, softmax

__all__ = ["checks", "indexing", "matmul", "movement", "reductions", "softmax"]
