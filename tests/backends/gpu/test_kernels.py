"""Each shader against NumPy. A software driver takes up to seconds to compile one, so these are
few; `check_at_length.py` has many more.
"""

import ml_dtypes
import numpy as np
import pytest

from tests.backends.gpu.support import (
    assert_convolution_agrees,
    assert_gpu_agrees,
    assert_random_network_agrees,
    compiled,
    published_convolutions,
    with_gradients,
)
from tests.support import floats
from workbench.primitives import elementwise as ew
from workbench.primitives import reductions
from workbench.primitives.attention.attend import Attend
from workbench.primitives.convolution import Convolve
from workbench.primitives.indexing import gather
from workbench.primitives.pooling import MaxPool, SumPool
from workbench.primitives.randomness import coin_flips, uniform
from workbench.primitives.softmax import log_softmax
from workbench.primitives.tensor import constant
from workbench.primitives.windows import Slide

pytestmark = pytest.mark.gpu

MAGNITUDES = np.concatenate([np.geomspace(1e-30, 1e30, 1000), np.linspace(0, 90, 3001)])
POINTS = np.concatenate([MAGNITUDES, -MAGNITUDES, [np.inf, -np.inf, np.nan]]).astype(np.float32)


def results_of(function, *arrays):
    _, on_device, feeds = compiled(function, arrays)
    return list(on_device(feeds).values())


def test_functions_are_precise_and_keep_nan_and_infinity():
    functions = [ew.exp, ew.expm1, ew.log, ew.log1p, ew.tanh, ew.erf, ew.sigmoid, ew.softplus]
    functions += [ew.sqrt, ew.sin, ew.cos, ew.relu, ew.sign, ew.round_even]
    found = results_of(lambda x: [function(x) for function in functions], POINTS)
    for function, y in zip(functions, found, strict=True):
        with np.errstate(over="ignore"):
            exact = function(constant(POINTS, np.float64)).numpy().astype(np.float32)
        np.testing.assert_allclose(y, exact, 1e-6, 1.2e-38, err_msg=function.name)


def test_powers_have_the_special_cases_of_c():
    values = np.array([0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, np.inf, -np.inf, np.nan], "f")
    (found,) = results_of(ew.general_power, values[:, None], values)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, values[:, None] ** values, 1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integers_wrap_and_divide_as_in_numpy(dtype):
    def arithmetic(a, b):
        rests = ew.floored_remainder(a, b), ew.truncated_remainder(a, b)
        return [a / b, a * b - a, ew.maximum(a, -b), a <= b, ew.sign(a), *rests]

    wide = np.array([0, 1, -1, 3, -7, 127, 2**32 - 1, 2**32, -(2**40) - 5, 2**62 + 1])
    assert_gpu_agrees(arithmetic, wide.astype(dtype)[:, None], wide.astype(dtype))


def test_casts_round_as_in_numpy():
    wide = np.array([0, -1, 2**24 + 1, 2**40 + 2**16 + 1, -(2**62) - 1, 2**63 - 1])
    x = np.array([0, -0.7, 1.5, -300.9, 2**33, -(2.0**45)], np.float32)
    targets = np.float32, np.int64, np.uint8, np.bool_
    assert_gpu_agrees(
        lambda a, b: [*(ew.cast(a, t) for t in targets), *(ew.cast(b, t) for t in targets[1::2])],
        wide,
        x,
        tolerance=0,
    )
    for dtype in np.float16, ml_dtypes.bfloat16:
        every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
        with np.errstate(all="ignore"):
            exact = every.astype(np.float32)
            ties = exact[:-1] / 2 + exact[1:] / 2
            ties = ties[abs(ties) > 1e-30]
            expected = exact, ties.astype(dtype).astype(np.float32)
        found = results_of(lambda a, b, t=dtype: [ew.cast(a, "f"), ew.cast(b, t)], every, ties)
        np.testing.assert_equal((found[0], found[1].astype(np.float32)), expected)


def test_random_numbers_are_those_of_the_cpu():
    def draws(key):
        return [coin_flips(key, (7, 33), 0.3), uniform(key, (50,))]

    assert_gpu_agrees(draws, np.array(-12345, np.int32), tolerance=0)


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 40_000), [1]), ((9000, 3), [0]), ((6, 5, 7), [1])]
)
def test_reductions_in_one_pass_and_in_two(shape, axes):
    def folds(x):
        kinds = reductions.Sum, reductions.Min, reductions.ArgMax
        return [kind.of(x, axes) for kind in kinds]

    steps = assert_gpu_agrees(folds, floats(*shape).round(1))  # with ties
    assert any(name.startswith("join") for name in steps) == (len(shape) == 2)


def test_softmax_across_rows_with_huge_and_masked_logits():
    x = floats(2, 300, 5) * 50
    x[:, ::7] = -np.inf
    assert_gpu_agrees(lambda x: log_softmax(x, 1), x)


@pytest.mark.parametrize("count", [20, 9000])
def test_gather_adds_the_gradients_of_repeated_indices(count):
    indices = np.random.default_rng(0).integers(-11, 5, (2, count // 2))
    lookup = with_gradients(lambda table, indices: gather(table, indices, 1))
    assert_gpu_agrees(lookup, floats(2, 11, 3), indices)


OVERLAPPING = Slide(9, 5, 3, 2, 1, -1), Slide(10, 4, 2, 2, 2, 0)


@pytest.mark.parametrize("pool", [MaxPool, SumPool])
def test_pooling_with_padding_gaps_and_ties(pool):
    assert_gpu_agrees(with_gradients(pool(OVERLAPPING)), floats(2, 3, 9, 10).round())


@pytest.mark.parametrize(("groups", "filters"), [(2, 10), (8, 8)], ids=["grouped", "depthwise"])
def test_a_strided_dilated_convolution_and_its_gradients(groups, filters):
    convolve = with_gradients(Convolve(OVERLAPPING, groups))
    assert_gpu_agrees(convolve, floats(2, 8, 9, 10), floats(filters, 8 // groups, 3, 2))


def test_a_deep_product_is_split_and_still_gets_its_epilogue():
    steps = assert_gpu_agrees(
        lambda a, b, c: ew.relu(a.T @ b + c), floats(1100, 37), floats(1100, 21), floats(21)
    )
    assert steps[:2] == ["matmul", "join"]
    assert "relu" not in "".join(steps)


@pytest.mark.parametrize("queries", [1, 35])
def test_attention_with_shared_heads_and_a_mask(queries):
    mask = np.where(np.tri(queries, 40, 36 - queries, bool), 0, -np.inf).astype(np.float32)
    mask[2::30] = -np.inf
    q, k, v = floats(1, 4, queries, 8), floats(1, 2, 40, 8), floats(1, 2, 40, 5)
    assert_gpu_agrees(Attend(0.4, safe=True), q, k, v, mask)


@pytest.mark.parametrize("seed", range(3))
def test_random_networks(seed):
    assert_random_network_agrees(seed, depth=2)


@pytest.mark.outside_data
def test_the_smaller_layers_of_squeezenet(outside_data):
    def work(layer):
        return np.prod(layer["outputShape"]) * np.prod(layer["kernelShape"][1:])

    for layer in published_convolutions(outside_data):
        if work(layer) < 3_000_000:
            assert_convolution_agrees(layer)
