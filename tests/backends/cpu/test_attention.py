"""Attention's kernels against its NumPy evaluation, which spells it out."""

import numpy as np
import pytest

from tests.support import assert_cpu_agrees, floats, on_cpu, steps_of
from workbench.compiler.program import Program
from workbench.primitives.attention.attend import MAX_HEAD_SIZE, Attend
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.movement import reshape, split, swap_axes

LOWEST = np.finfo(np.float32).min
LENGTHS = [1, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 130]
SIZES = [1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 32, 33, 64, 80]


def both_ways(attend):
    def function(grad, *inputs):
        operands = list(map(watch, inputs[:3]))
        result = attend(*operands, *inputs[3:])
        return [result, *gradients({result: grad}, operands)]

    return function


def operands(queries, keys, size=8, value_size=8, batch=1, shared=1, group=2):
    """The result's gradient, q, k and v."""
    heads = shared * group
    shapes = [(heads, queries, value_size), (heads, queries, size)]
    shapes += [(shared, keys, size), (shared, keys, value_size)]
    return [floats(batch, *shape, seed=seed) for seed, shape in enumerate(shapes)]


def causal(queries, keys, fill):
    return np.where(np.tri(queries, keys, keys - queries, bool), 0, fill).astype(np.float32)


@pytest.mark.parametrize("seed", range(120))
def test_random_shapes_layouts_and_masks(seed):
    random = np.random.default_rng(seed)
    queries, keys = map(int, random.choice(LENGTHS, 2))
    sizes, counts = random.choice(SIZES, 2).tolist(), random.integers(1, 4, 3).tolist()
    arrays = operands(queries, keys, *sizes, *counts)
    scores = (*arrays[1].shape[:3], keys)
    bias, keep = (floats(*(n if random.random() < 0.6 else 1 for n in scores)) for _ in range(2))
    arrays += [bias, np.float32(keep > -0.5)][: random.integers(3)]
    swaps = [[(0, 0), (1, 2), (0, 2), (2, 3)][random.integers(4)] for _ in arrays]
    function = both_ways(Attend(sizes[0] ** -0.5, safe=seed % 2 == 0))
    assert_cpu_agrees(
        lambda *stored: function(*(swap_axes(x, *s) for x, s in zip(stored, swaps, strict=True))),
        *(x.swapaxes(*swap).copy() for x, swap in zip(arrays, swaps, strict=True)),
    )


@pytest.mark.parametrize("queries", [1, 70])
def test_the_largest_heads(queries):
    arrays = operands(queries, 70, MAX_HEAD_SIZE, MAX_HEAD_SIZE)
    assert_cpu_agrees(both_ways(Attend(1 / 16)), *arrays)


@pytest.mark.parametrize("safe", [False, True])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e9, -150])
@pytest.mark.parametrize("queries", [1, 150, 200])
def test_causal_windowed_padded_and_wholly_masked_rows(queries, fill, safe):
    arrays, function = operands(queries, 200), both_ways(Attend(0.25, safe))
    plain, padding = causal(queries, 200, fill), np.float32(np.where(np.arange(200) < 70, 0, fill))
    window = np.where(np.tri(queries, 200, 180 - queries, bool), np.float32(fill), plain)
    blind = plain.copy()
    blind[queries // 9] = fill
    for mask in (plain, window, padding, padding[::-1].copy(), blind):
        assert_cpu_agrees(function, *arrays, mask, tolerance=3e-5)


def test_a_score_that_outweighs_its_mask_is_not_skipped():
    grad, q, k, v = operands(70, 140)
    k[:, :, 100] *= 1000
    mask = np.float32(np.where(np.arange(140) < 64, 0, -200))
    assert_cpu_agrees(both_ways(Attend(0.25)), grad, q, k, v, mask, tolerance=2e-3)


@pytest.mark.parametrize("safe", [False, True])
@pytest.mark.parametrize("operand", range(5))
@pytest.mark.parametrize(("queries", "row"), [(1, 0), (1, -1), (140, 3), (140, -1)])
def test_nan_spreads_as_if_spelled_out_also_from_behind_a_mask(queries, row, operand, safe):
    arrays = [*operands(queries, 140), causal(140, 140, -np.inf)[:queries]]
    arrays[operand][..., row, -2] = np.nan
    assert_cpu_agrees(both_ways(Attend(0.25, safe)), *arrays)


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("operand", [1, 2, 3, 4])
def test_infinity_spreads_as_if_spelled_out(queries, operand):
    arrays = [*operands(queries, 140), causal(140, 140, -np.inf)[:queries]]
    arrays[operand][..., -1, -2] = np.inf
    assert_cpu_agrees(Attend(0.25), *arrays[1:])


def test_heads_are_split_and_joined_without_a_copy_in_either_direction():
    def function(projected, grad):
        projected = watch(projected)
        parts = (reshape(x, (2, 20, 4, 8)) for x in split(projected, [32] * 3, 2))
        mixed = Attend(0.25)(*(swap_axes(x, 1, 2) for x in parts))
        joined = reshape(swap_axes(mixed, 1, 2), grad.shape)
        return [joined, *gradients({joined: grad}, [projected])]

    arrays = floats(2, 20, 96), floats(2, 20, 32)
    assert steps_of(function, *arrays) == ["attention", "attention_back"]
    assert_cpu_agrees(function, *arrays)


def compiled_both_ways():
    function = both_ways(Attend(0.25))
    return on_cpu(lambda feeds: Program(dict(enumerate(function(*feeds.values())))))


def test_memory_is_linear_in_the_length():
    short, long = (
        compiled_both_ways().executable(dict(enumerate(operands(n, n)))).arena_bytes
        for n in (512, 2048)
    )
    assert long <= 4 * short


@pytest.mark.parametrize("queries", [1, 200])
def test_results_do_not_depend_on_the_thread_count(queries, threads):
    feeds, results = dict(enumerate(operands(queries, 900, 32, 32, shared=3))), []
    for count in (1, 3):
        threads(count)
        results.append([x.tobytes() for x in compiled_both_ways()(feeds).values()])
    assert results[0] == results[1]
