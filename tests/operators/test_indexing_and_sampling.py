import numpy as np
import pytest

import workbench as wb
from tests.operators.case import Fed, Fixed, case
from tests.support import assert_close, assert_cpu_agrees, floats, ints
from workbench.errors import FeedError, ModelError
from workbench.operators.attention import attention
from workbench.operators.recurrent import gru, lstm
from workbench.operators.resize import resize
from workbench.operators.warping import grid_sample
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.tensor import constant

X, IMAGE = floats(2, 3), floats(1, 2, 3, 4)


def run(row):
    proto, feeds = row.build()
    return wb.load(proto).run(feeds)["y0"]


@pytest.mark.parametrize(
    "row",
    [
        case("GatherElements", X, Fed(np.array([[3], [0]])), axis=1),
        case("GatherND", X, Fed(ints(0, 3))),
        case("ScatterElements", X, Fed(np.array([[-4]])), floats(1, 1), axis=1),
        case("ScatterND", X, Fed(np.array([[0, 3]])), floats(1), reduction="add"),
        case("TensorScatter", IMAGE, floats(1, 2, 2, 4), Fed(ints(2)), opset=24),
        case("ReverseSequence", X, Fed(ints(1, 3, 1))),
        case("RoiAlign", IMAGE, floats(1, 4), Fed(ints(1)), sampling_ratio=1),
        case("MaxRoiPool", IMAGE, np.float32([[1, 0, 0, 1, 1]]), pooled_shape=[1, 1]),
        case("RNN", floats(2, 1, 3), floats(1, 2, 3), floats(1, 2, 2), None, Fed(np.int32([3]))),
        case("NegativeLogLikelihoodLoss", X, Fed(ints(0, -1))),
        case("SoftmaxCrossEntropyLoss", X, Fed(ints(-100, 3)), ignore_index=-100),
    ],
    ids=lambda row: row.id,
)
def test_an_index_outside_its_own_axis_is_refused(row):
    with pytest.raises(FeedError, match="outside the range"):
        run(row)


@pytest.mark.parametrize(
    "row",
    [
        case("Pad", X, ints(0, 1, 0, 1), mode="mirror"),
        case("Resize", X, None, None, ints(4, 6), coordinate_transformation_mode="other"),
        case("ScatterND", X, ints(0), floats(3), reduction="median"),
        case("RNN", floats(2, 1, 3), floats(1, 2, 3), floats(1, 2, 2), activations=["Gelu"]),
    ],
    ids=lambda row: row.id,
)
def test_an_unknown_choice_is_refused(row):
    with pytest.raises(ModelError, match="not supported"):
        run(row)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (case("Reshape", X, shape=[-1, 2], opset=1), X.reshape(3, 2)),
        (case("Concat", X, X, opset=1), np.hstack([X, X])),
        (case("Split", X, split=[1, 2], axis=1, opset=1, outputs=(np.float32,) * 2), X[:, :1]),
        (case("Tile", X, ints(2), ints(1), opset=1), np.tile(X, 2)),
        (case("Pad", X, paddings=[1, 0, 0, 2], opset=1), np.pad(X, [(1, 0), (0, 2)])),
        (case("Upsample", IMAGE, height_scale=2.0, width_scale=1.0, opset=1), IMAGE.repeat(2, 2)),
    ],
)
def test_the_oldest_forms_run(row, expected):
    assert_close(run(row), expected)


def test_reflection_goes_on_past_the_far_end():
    assert_close(
        run(case("Pad", X, ints(0, 7, 0, 5), mode="reflect")),
        np.pad(X, [(0, 0), (7, 5)], "reflect"),
    )


def test_padding_can_remove_more_than_there_was():
    assert_close(run(case("Pad", X, ints(0, -4, 0, 3))), np.zeros((2, 2), np.float32))


def test_text_is_padded_with_empty_strings():
    row = case("Pad", Fed(np.array(["a"], object)), ints(1, 0), outputs=(object,))
    assert run(row).tolist() == ["", "a"]


def test_resizing_integers_rounds_and_saturates():
    edge, sizes = np.array([0, 0, 255, 255]), ints(12)
    exact = run(case("Resize", np.float32(edge), None, None, sizes, mode="cubic"))
    row = case("Resize", Fed(np.uint8(edge)), None, None, sizes, mode="cubic", outputs=(np.uint8,))
    assert_close(run(row), np.uint8(exact.round().clip(0, 255)))


def test_a_scale_that_float32_rounds_down_keeps_its_last_element():
    assert run(case("Resize", floats(10), None, Fixed(np.float32([0.7])))).shape == (7,)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_wild_grid_reads_nothing_outside_the_image(padding):
    grid = np.float32([np.nan, 0, np.inf, 0, 0, -1e30, 0, 0]).reshape(1, 1, 4, 2)
    y = run(case("GridSample", IMAGE, grid, padding_mode=padding))
    assert_close(y[..., 0, 3], IMAGE[..., 1, 1:3].mean(-1))


def test_nan_in_the_padding_of_a_sequence_reaches_no_gradient():
    x = floats(3, 2, 2)
    x[1:, 1] = np.nan
    proto, feeds = case("GRU", x, floats(1, 6, 2), floats(1, 6, 2), None, np.int32([3, 1])).build()
    grads = wb.load(proto).gradients(feeds, floats(3, 1, 2, 2))
    assert all(np.isfinite(grad).all() for grad in grads.values())


def doubled(mode):
    return lambda x: resize(x, None, constant(np.float32([1, 1, 2, 2])), mode=mode)


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        *((doubled(mode), [IMAGE]) for mode in ["nearest", "linear", "cubic"]),
        (grid_sample, [IMAGE, floats(1, 2, 2, 2)]),
        (lambda *x: lstm(*x)[0], [floats(3, 2, 4), floats(1, 20, 4), floats(1, 20, 5)]),
        (lambda *x: gru(*x)[0], [floats(3, 2, 4), floats(1, 15, 4), floats(1, 15, 5)]),
        (lambda *x: attention(*x, is_causal=1)[0], [IMAGE, IMAGE[:, :1], IMAGE[:, 1:]]),
    ],
)
def test_forward_and_backward_run_wholly_on_kernels(function, arrays):
    def both_ways(*tensors):
        inputs = [watch(x) for x in tensors]
        y = function(*inputs)
        return [y, *gradients({y: y}, inputs)]

    assert_cpu_agrees(both_ways, *arrays)
