"""nntrainer's layer golden files: one forward and backward pass of one layer."""

from workbench.compat.nntrainer.golden import check_golden, read_golden, write_golden

__all__ = ["check_golden", "read_golden", "write_golden"]
