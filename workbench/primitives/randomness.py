"""Random numbers as a pure function of a key and a position.

So they are the same in kernels and in NumPy, in any layout and at any thread count, and a
snapshot has to keep only the key.
"""

from math import prod

import numpy as np

from workbench.arrays import FLOAT32, INT32, Array, Shape
from workbench.primitives.elementwise import Ufunc, cast, cos, floor, log1p, minimum, sqrt
from workbench.primitives.folding import positions
from workbench.primitives.tensor import Tensor


def _scramble(x: Array) -> Array:
    """The finaliser of MurmurHash3: each input bit flips about half of the output bits."""
    bits = x.astype(np.uint32)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(bits ^ (bits >> 16)).astype(INT32)


scramble = Ufunc("scramble", _scramble)


def _bits(key: Tensor, shape: Shape) -> Tensor:
    """Any int32 with equal chances. `key` is an int32 scalar."""
    position = key
    for axis, size in enumerate(shape):
        steps = positions(size, 0, len(shape) - axis) * prod(shape[axis + 1 :])
        position = position + cast(steps, INT32)
    # The second key keeps two draws from being shifted copies of each other.
    return scramble(scramble(position) + scramble(key))


def coin_flips(key: Tensor, shape: Shape, probability: float) -> Tensor:
    """True with this probability."""
    return _bits(key, shape) < min(round(probability * 2**32) - 2**31, 2**31 - 1)


def uniform(key: Tensor, shape: Shape) -> Tensor:
    """float32, from 0 up to but without 1."""
    steps = floor(cast(_bits(key, shape), FLOAT32) * 2**-8) + 2**23
    return minimum(steps, 2**24 - 1) * 2**-24


def normal(key: Tensor, shape: Shape) -> Tensor:
    """float32, by the method of Box and Muller."""
    radius = sqrt(-2 * log1p(-uniform(key, shape)))
    return radius * cos(2 * np.pi * uniform(scramble(key + 2), shape))
