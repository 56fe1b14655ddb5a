"""Memory for a large result, which serves again once the caller has let go of it.

Fresh memory comes from the operating system a page at a time, which can take longer than the run.
"""

from collections import deque
from typing import Any

import numpy as np

from workbench.arrays import Array, DType, Shape, aligned_zeros

SPARES = 2  # a loop holds its last result while it makes the next


class BufferPool:
    def __init__(self, shape: Shape, dtype: DType) -> None:
        self._shape, self._dtype = shape, dtype
        self._spare: deque[tuple[Array, dict[str, Any]]] = deque(maxlen=SPARES)

    def take(self) -> tuple[Array, int]:
        """An array that nobody else has, and its address."""
        try:
            memory, interface = self._spare.pop()
        except IndexError:
            memory = aligned_zeros(self._shape, self._dtype)
            interface = memory.view(f"V{memory.itemsize}").__array_interface__
        array = np.asarray(_Loan(memory, interface, self._spare))
        return array.view(self._dtype), interface["data"][0]


class _Loan:
    """The base of a lent array and of all its views, so it ends only when the last one does."""

    def __init__(self, memory: Array, interface: dict[str, Any], home: deque[Any]) -> None:
        self._memory, self.__array_interface__, self._home = memory, interface, home

    def __del__(self) -> None:
        self._home.append((self._memory, self.__array_interface__))
