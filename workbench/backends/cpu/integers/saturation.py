"""Keeps AVX2's product of bytes exact. It adds each two products in 16 bits, where they saturate.

With bytes up to 255 in A, that cannot happen if two neighbouring weights sum to at most 128 in
size. The few words of the depth that have a larger pair are taken twice, once for each weight.
"""

import numpy as np

from workbench.arrays import Array

_SAFE_SUM = 2**15 // 255


def words_to_repeat(words: Array) -> Array:
    """Of (matrices, words, 4, columns), as int8."""
    if words.min() >= -_SAFE_SUM // 2 and words.max() <= _SAFE_SUM // 2:
        return np.zeros(0, np.int64)
    sums = np.add(words[:, :, ::2], words[:, :, 1::2], dtype=np.int16)
    largest = np.maximum(sums.max((0, 2, 3)), -sums.min((0, 2, 3)))
    return np.flatnonzero(largest > _SAFE_SUM)


def parted(words: Array, repeated: Array) -> Array:
    """With the second weight of each pair in these words moved to a further word."""
    result = np.concatenate([words, words[:, repeated]], axis=1)
    result[:, repeated, 1::2] = result[:, words.shape[1] :, ::2] = 0
    return result
