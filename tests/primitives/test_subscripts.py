"""A tensor's indexing, powers and means, against NumPy's."""

import numpy as np
import pytest

from tests.support import assert_close, assert_cpu_agrees, floats
from workbench.errors import WorkbenchError
from workbench.primitives.tensor import constant

X, S = floats(3, 4, 5), np.s_
KEYS = [
    *(S[1], S[-1, 2], S[:, 0], S[..., -1], S[None], S[:, None, 1:], S[..., None], S[()]),
    *(
        S[::2],
        S[::-1],
        S[:, 3:0:-2],
        S[:, -9:9],
        S[2:1],
        S[:, :-1, 1::3],
        S[:, -9::-1],
        S[np.int8(1)],
    ),
    *(S[[2, 0]], S[:, [[0, -1]]], S[[0, 1], [3, 2]], S[:, [0, 1], [3, 2]], S[[0, 1], :, [3, 2]]),
    *(S[1, :, [3, 2]], S[:, 1, [3, 2]], S[:, [0, 1], ..., [3, 2]], S[[[0], [1]], [1, 2], None]),
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_is_numpys(key):
    np.testing.assert_array_equal(constant(X)[key].numpy(), X[key], strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x**2,
        lambda x: abs(x) ** -0.5,
        lambda x: 2**x,
        lambda x: abs(x) ** x,
        lambda x: x.sum((0, -1), keepdims=True),
        lambda x: x.mean(1),
        lambda x: (x > 0).sum(),
    ],
)
def test_methods_are_numpys(function):
    assert_close(function(constant(X)).numpy(), np.asarray(function(X)))


def test_the_mean_of_booleans_is_their_share():
    assert (constant(X) > 0).mean().numpy() == pytest.approx((X > 0).mean())


def test_fed_indices_compile():
    assert_cpu_agrees(lambda x, i: x[np.arange(3), i, 1:] ** 2, X, np.array([3, -1, 0]))


@pytest.mark.parametrize(
    ("key", "words"),
    [(S[3], "outside"), (S[0, 0, 0, 0], "too many"), (X > 0, "where"), (S[1.5], "integers")],
)
def test_wrong_indices_are_refused(key, words):
    with pytest.raises(WorkbenchError, match=words):
        constant(X)[key]
