"""Random numbers as a pure function of a key and a position.

So they are the same on the tape and in NumPy, in any layout and at any thread count, and a
snapshot has to keep only the key.
"""

import numpy as np

from workbench.arrays import INT32, Array, Shape
from workbench.primitives.elementwise import Ufunc
from workbench.primitives.tensor import Tensor, constant


def _scramble(x: Array) -> Array:
    """The finaliser of MurmurHash3: each input bit flips about half of the output bits."""
    bits = x.astype(np.uint32)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(bits ^ (bits >> 16)).astype(INT32)


scramble = Ufunc("scramble", _scramble)


def coin_flips(key: Tensor, shape: Shape, probability: float) -> Tensor:
    """True with this probability. `key` is an int32 scalar."""
    position = key
    for axis, size in enumerate(shape):
        steps = np.arange(size).reshape(-1, *[1] * (len(shape) - axis - 1))
        position = position + constant(
            (steps * np.prod(shape[axis + 1 :], dtype=int)).astype(INT32)
        )
    # The second key keeps two draws from being shifted copies of each other.
    bits = scramble(scramble(position) + scramble(key))
    return bits < min(round(probability * 2**32) - 2**31, 2**31 - 1)
