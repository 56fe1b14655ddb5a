"""The executable against the reference engine, on seeded random shapes and layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import assert_cpu_agrees, floats, steps_of
from workbench.primitives import elementwise as ew
from workbench.primitives import movement, reductions
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.indexing import gather
from workbench.primitives.softmax import cross_entropy, log_softmax, softmax
from workbench.primitives.tensor import constant

# Empty, tiny, odd, and just around the widths of vectors and tiles.
sizes = st.sampled_from([0, 1, 1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 33, 48, 64, 65, 100, 131])
small_sizes = st.sampled_from([1, 2, 3, 4, 0])
shapes = st.lists(st.one_of(small_sizes, sizes), min_size=1, max_size=4).filter(
    lambda shape: np.prod(shape) < 200_000
)


@st.composite
def laid_out(draw, shape):
    """An array, and a function that views it in `shape` with unusual strides."""
    order = draw(st.permutations(range(len(shape))))
    step = draw(st.sampled_from([1, 1, 1, 2, -1]))
    stored = [shape[axis] for axis in order]
    ranges = [range(size) for size in stored]
    if stored:
        stored[-1] *= abs(step)
        ranges[-1] = range(stored[-1])[::step]

    def view(x):
        return movement.transpose(movement.Slice(tuple(ranges))(x), np.argsort(order).tolist())

    return floats(*stored, seed=draw(st.integers(0, 99))), view


def with_gradients(function, *inputs):
    inputs = [watch(x) for x in inputs]
    result = function(*inputs)
    return [result, *gradients({result: constant(floats(*result.shape, seed=7))}, inputs)]


@given(st.data(), sizes, sizes, sizes, st.lists(small_sizes, max_size=2))
def test_matmul_and_its_gradients(data, rows, depth, columns, batch):
    a, view_a = data.draw(laid_out([*batch, rows, depth]))
    shared = data.draw(st.sampled_from([batch, [], [1] * len(batch)]))
    b, view_b = data.draw(laid_out([*shared, depth, columns]))
    assert_cpu_agrees(lambda a, b: with_gradients(lambda a, b: view_a(a) @ view_b(b), a, b), a, b)


@given(st.data(), sizes, sizes, sizes)
def test_matmul_with_constant_weights(data, rows, depth, columns):
    x, view_x = data.draw(laid_out([rows, depth]))
    w, view_w = data.draw(laid_out([depth, columns]))
    assert_cpu_agrees(
        lambda x: [view_x(x) @ view_w(constant(w)), view_w(constant(w)).T @ view_x(x).T], x
    )


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(7, 2500, 70), (301, 256, 512), (1, 3000, 500), (500, 64, 1111)]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_matmul_across_blocks_and_chunks(rows, depth, columns, transposed):
    b = floats(columns, depth) if transposed else floats(depth, columns)
    assert_cpu_agrees(lambda a, b: a @ (b.T if transposed else b), floats(rows, depth, seed=1), b)


@pytest.mark.parametrize("rows", range(1, 30))
def test_matmul_with_any_tile_atop_a_block(rows, monkeypatch):
    monkeypatch.setattr(
        "workbench.backends.cpu.products.blocking.SCRATCH_BYTES", 20_000
    )  # two tiles fit
    assert_cpu_agrees(lambda a, b: a @ b, floats(rows, 71), floats(71, 125))


@pytest.mark.parametrize("lines", [7, 16, 33, 56])
@pytest.mark.parametrize("length", [5, 16, 47])
def test_a_transposition_of_whole_squares_and_partial_ones(lines, length):
    def flattened(x):
        return [movement.reshape(movement.transpose(x, [0, 2, 1]), (x.size,))]

    x = floats(2, lines, length)
    assert steps_of(flattened, x) == ["transpose"]
    assert_cpu_agrees(flattened, x, tolerance=0)


FOLDS = [reductions.Sum, reductions.SumSquares, reductions.Max, reductions.Min]


@given(st.data(), shapes, st.sampled_from(FOLDS))
def test_reductions_and_their_gradients(data, shape, fold):
    axes = sorted(data.draw(st.sets(st.sampled_from(range(len(shape))))))
    x, view = data.draw(laid_out(shape))
    assert_cpu_agrees(lambda x: with_gradients(lambda x: fold.of(view(x), axes), x), x)


@pytest.mark.parametrize("fold", FOLDS)
@pytest.mark.parametrize(
    ("shape", "axes"), [((3_000_001,), [0]), ((40_000, 3), [0]), ((2, 300, 5, 9000), [1, 3])]
)
def test_long_reductions_stay_accurate(fold, shape, axes):
    assert_cpu_agrees(lambda x: fold.of(x, axes), floats(*shape) + 3, tolerance=1e-6)


@given(st.data(), shapes, st.sampled_from([softmax, log_softmax]), st.sampled_from([1, 500]))
def test_softmax_and_its_gradient(data, shape, function, scale):
    axis = data.draw(st.sampled_from(range(len(shape))))
    x, view = data.draw(laid_out(shape))
    assert_cpu_agrees(lambda x: with_gradients(lambda x: function(view(x), axis), x), scale * x)


@given(st.data(), shapes.filter(all))
def test_cross_entropy_and_its_gradient(data, shape):
    axis = data.draw(st.sampled_from(range(len(shape))))
    x, view = data.draw(laid_out(shape))
    labels = np.random.default_rng(0).integers(shape[axis], size=shape[:axis] + shape[axis + 1 :])
    assert_cpu_agrees(
        lambda x, y: with_gradients(lambda x: cross_entropy(view(x), y, axis), x),
        30 * x,
        np.asarray(labels),
    )


@given(st.data(), shapes.filter(all), st.lists(small_sizes, max_size=2))
def test_gather_and_its_gradient(data, shape, picks):
    axis = data.draw(st.sampled_from(range(len(shape))))
    x, view = data.draw(laid_out(shape))
    indices = np.asarray(np.random.default_rng(0).integers(-shape[axis], shape[axis], picks))
    assert_cpu_agrees(
        lambda x, i: with_gradients(lambda x: gather(view(x), i, axis), x), x, indices
    )


@given(st.data(), shapes)
def test_joining_and_reshaping(data, shape):
    axis = data.draw(st.sampled_from(range(len(shape))))
    a, view_a = data.draw(laid_out(shape))
    b, view_b = data.draw(laid_out([*shape[:axis], data.draw(sizes) % 9, *shape[axis + 1 :]]))

    def function(a, b):
        joined = movement.concatenate([view_a(a), view_b(b)], axis)
        return movement.reshape(joined, joined.shape[::-1])

    assert_cpu_agrees(lambda a, b: with_gradients(function, a, b), a, b)


CHAIN_LINKS = [
    lambda a, b: a + b,
    lambda a, b: a * b - 1,
    lambda a, b: a / (2 + ew.absolute(b)),
    lambda a, b: ew.where(a < b, ew.tanh(a), b),
    lambda a, b: ew.maximum(a, ew.sigmoid(b)),
    lambda a, b: a - reductions.Max.of(ew.relu(b), keepdims=True) if b.size else a,
]


@given(st.data(), shapes, st.lists(st.sampled_from(CHAIN_LINKS), min_size=1, max_size=4))
def test_fused_chains_with_broadcasting(data, shape, links):
    stretched = [size if data.draw(st.booleans()) else 1 for size in shape]
    a, view_a = data.draw(laid_out(shape))
    b, view_b = data.draw(laid_out(stretched[data.draw(st.integers(0, len(shape))) :]))
    picks = [data.draw(st.tuples(st.integers(0, 9), st.integers(0, 9))) for _ in links]

    def chain(a, b):
        values = [view_a(a), view_b(b)]
        for link, (i, j) in zip(links, picks, strict=True):
            values.append(link(values[i % len(values)], values[j % len(values)]))
        return values[-2:]

    assert_cpu_agrees(chain, a, b)


def test_a_chain_longer_than_one_loop():
    def chain(x):
        for index in range(120):
            x = x * 0.99 + index
        return x

    assert_cpu_agrees(chain, floats(37))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_arithmetic_never_traps(dtype):
    least = np.iinfo(dtype).min
    a, b = np.array([[7, -7, 7, 5, least, least], [2, 2, -2, 0, -1, 1]], dtype)
    assert_cpu_agrees(lambda a, b: [a / b, a * b - a, ew.maximum(a, -b), a <= b, ew.sign(a)], a, b)


@pytest.mark.parametrize("source", [np.float32, np.int64, np.int8, np.uint8, np.bool_])
def test_casts(source):
    x = np.array([0, 1, 2.75, 100, 127, 0.5] * 7).astype(source)
    targets = [np.float32, np.int64, np.int32, np.uint8, np.bool_]
    assert_cpu_agrees(lambda x: [ew.cast(x, target) for target in targets], x)
