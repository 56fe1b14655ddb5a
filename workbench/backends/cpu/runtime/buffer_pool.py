"""Memory for a large result, which serves again once the caller has let go of it.

Fresh memory comes from the operating system a page at a time, which can take longer than the run.
"""

from collections import deque
from math import prod

import numpy as np

from workbench.arrays import Array, DType, Shape, aligned_zeros

SPARES = 2  # a loop holds its last result while it makes the next

_Block = tuple[Array, int]
"""Bytes, and their address."""


class BufferPool:
    def __init__(self, dtype: DType) -> None:
        self._dtype, self._type = (
            dtype,
            dtype.str if dtype.kind in "fiub" else f"|V{dtype.itemsize}",
        )
        self._spare: deque[_Block] = deque(maxlen=SPARES)

    def take(self, shape: Shape) -> tuple[Array, int]:
        """An array that nobody else has, and its address."""
        size = prod(shape) * self._dtype.itemsize
        block = self._spare.pop() if self._spare else None
        # One that is far too large would stay so for as long as the caller keeps the result.
        if block is None or not size <= block[0].size <= 4 * size:
            memory = aligned_zeros((size + size // 2 if block else size,), np.uint8)
            block = memory, memory.ctypes.data
        array = np.asarray(_Loan(block, shape, self._type, self._spare))
        return array if array.dtype is self._dtype else array.view(self._dtype), block[1]


class _Loan:
    """The base of a lent array and of all its views, so it ends only when the last one does."""

    def __init__(self, block: _Block, shape: Shape, type_: str, home: deque[_Block]) -> None:
        self._block, self._home = block, home
        data = block[1], False
        self.__array_interface__ = {"version": 3, "data": data, "shape": shape, "typestr": type_}

    def __del__(self) -> None:
        self._home.append(self._block)
