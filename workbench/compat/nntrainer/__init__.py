"""nntrainer's layer golden files: one forward and backward pass of one layer.

>>> from workbench.compat.nntrainer import check_golden, write_golden
>>> write_golden("fc.nnlayergolden", "fully_connected", ["unit=3"], ["2:1:1:4"])
>>> check_golden("fc.nnlayergolden", "fully_connected", ["unit=3"], ["2:1:1:4"]).passed
"""

from workbench.compat.nntrainer.golden import check_golden, read_golden, write_golden

__all__ = ["check_golden", "read_golden", "write_golden"]
