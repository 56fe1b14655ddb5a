import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto

from tests.operators.running import load_operator, run_operator, texts
from tests.support import floats, ints
from workbench.errors import FeedError, ModelError

X = floats(2, 3, 3)


@pytest.mark.parametrize("opset", [1, 6])
def test_early_broadcasting_starts_at_the_given_axis(opset):
    b = floats(3)
    assert_array_equal(run_operator("Sub", X, b, broadcast=1, axis=1, opset=opset), X - b[:, None])
    assert_array_equal(run_operator("Less", X, b, broadcast=1, opset=opset), np.less(X, b))
    with pytest.raises(ModelError, match="does not fit"):
        run_operator("Add", X, floats(3, 3), broadcast=1, axis=2, opset=opset)


def test_early_prelu_has_a_slope_for_each_channel():
    slope = floats(3)
    expected = np.where(X > 0, X, X * slope[:, None])
    assert_array_equal(run_operator("PRelu", X, slope, opset=6), expected)


def test_first_versions_accept_their_memory_hint():
    hint = {"consumed_inputs": [0], "opset": 1}
    assert_array_equal(run_operator("Relu", X, **hint), np.maximum(X, 0))
    assert_array_equal(run_operator("Clip", X, max=0.5, **hint), np.minimum(X, 0.5))
    assert_array_equal(run_operator("Cast", X, to="INT32", opset=1), X.astype(np.int32))


def test_negative_powers_of_integers_round_towards_zero():
    assert run_operator("Pow", ints(2, 1, -1, -1), ints(-1, -3, -3, -2)).tolist() == [0, 1, -1, 1]


def test_a_shift_by_the_width_or_more_leaves_only_the_sign():
    x, places = np.int8([-5, 5, -5]), np.int8([8, 100, -1])
    assert run_operator("BitShift", x, places, direction="RIGHT").tolist() == [-1, 0, -1]
    assert run_operator("BitShift", x, places, direction="LEFT").tolist() == [0, 0, 0]


def test_sums_inside_a_reduction_may_exceed_the_type():
    assert run_operator("ReduceL2", np.float16([300, 400])) == 500
    assert run_operator("ReduceL2", np.int32([300_000, 400_000])) == 500_000
    assert run_operator("ReduceMean", np.int32([2**30] * 4)) == 2**30
    assert run_operator("ReduceSum", np.float16([60_000] * 2)) == np.inf


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ["Gelu", "Mish", "Selu", "Sigmoid", "Sin", "LogCumSumExp"])
def test_sixteen_bit_floats_are_rounded_only_once(name, dtype):
    x = np.linspace(-3, 3, 25).astype(dtype)
    result = run_operator(name, x)
    assert result.dtype == dtype
    assert_array_equal(result, run_operator(name, x.astype(np.float64)).astype(dtype))


@pytest.mark.parametrize("name", ["ReduceLogSumExp", "LogCumSumExp"])
def test_log_sum_exp_and_its_gradient_survive_extreme_inputs(name):
    model, feeds = load_operator(name, np.float32([-np.inf, -1000, 1000, 1000]))
    result = model.run(feeds)["y0"]
    assert_allclose(result[-1], 1000 + np.log(2))
    last_only = np.eye(len(result))[-1]
    assert_allclose(model.gradients(feeds, last_only)["x0"], [0, 0, 0.5, 0.5], atol=1e-4)
    assert run_operator(name, np.float32([-np.inf, -np.inf]))[-1] == -np.inf
    assert run_operator(name, np.float32([np.inf, 1]))[-1] == np.inf


def test_numbers_become_text_and_come_back_unchanged():
    numbers = np.float32([1, -0.1, 3e10, np.inf, -np.inf, np.nan])
    written = run_operator("Cast", numbers, to=TensorProto.STRING)
    assert written.tolist()[:2] + written.tolist()[3:] == ["1", "-0.1", "INF", "-INF", "NaN"]
    assert_array_equal(run_operator("Cast", written, to=TensorProto.FLOAT), numbers)
    parsed = run_operator("Cast", texts(str(2**62 + 1), "-3", "100.5"), to=TensorProto.INT64)
    assert parsed.tolist() == [2**62 + 1, -3, 100]
    with pytest.raises(ModelError, match="Hello"):
        run_operator("Cast", texts("Hello"), to=TensorProto.FLOAT)


@pytest.mark.parametrize(
    ("round_mode", "expected"), [("up", [2, 2, 4]), ("nearest", [1, 2, 4]), ("down", [1, 1, 4])]
)
def test_casts_to_powers_of_two_round_and_saturate_as_told(round_mode, expected):
    x, options = np.float64([1.25, 1.5, 4, 0, 1e60]), {"to": 24, "round_mode": round_mode}
    assert run_operator("Cast", x, **options).tolist() == [*expected, 2.0**-127, 2.0**127]
    assert np.isnan(run_operator("Cast", x, saturate=0, **options)[3:]).all()


def test_every_type_casts_to_every_other():
    numeric = set(TensorProto.DataType.values()) - {
        0,
        TensorProto.COMPLEX64,
        TensorProto.COMPLEX128,
    }
    for source in numeric:
        one = run_operator("Cast", np.float32(1), to=source)
        for target in numeric:
            assert float(run_operator("Cast", one, to=target).item()) == 1, (source, target)


@pytest.mark.parametrize("to", [TensorProto.DOUBLE, TensorProto.BFLOAT16, TensorProto.FLOAT8E5M2])
def test_a_cast_between_floats_passes_its_gradient_back_in_the_first_type(to):
    model, feeds = load_operator("Cast", floats(3), to=to)
    grad = np.float32([1, -2, 0.5])
    assert_array_equal(model.gradients(feeds, grad)["x0"], grad, strict=True)


def test_constants_may_be_text():
    assert run_operator("Constant", value_string="é").item() == "é"
    assert run_operator("Constant", value_strings=["a", "bc"]).tolist() == ["a", "bc"]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [("ij,jA", [(2, 0), (0, 3)]), ("ij,ij->i", [(2, 1), (2, 3)]), (",i", [(), (3,)])],
)
def test_einsum_takes_empty_broadcast_and_scalar_operands(equation, shapes):
    inputs = [(10 * floats(*shape)).astype(np.int64) for shape in shapes]
    expected = np.einsum(equation, *inputs)
    assert_array_equal(run_operator("Einsum", *inputs, equation=equation), expected, strict=True)


@pytest.mark.parametrize("equation", ["ij", "ijk,k", "iik", "ijk->ii", "ijk->z", "i.k"])
def test_an_equation_that_does_not_fit_is_refused(equation):
    with pytest.raises(ModelError, match="Einsum"):
        run_operator("Einsum", X, equation=equation)


def test_a_group_that_does_not_exist_is_refused():
    with pytest.raises(FeedError, match="Group -1"):
        run_operator("GroupedMatMul", floats(2, 3), X, np.array([[0], [-1]]))


def test_gemm_on_integers_keeps_the_fractions_of_its_factors():
    a, b, c = np.int32([[2, 4]]), np.int32([[3], [5]]), np.int32([8])
    assert run_operator("Gemm", a, b, c, alpha=0.5, beta=1.25).tolist() == [[23]]
