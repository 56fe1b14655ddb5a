import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.operators.case import Fed, case
from tests.operators.running import run_operator
from tests.support import (
    assert_close,
    assert_cpu_agrees,
    floats,
    make_proto,
    node,
    run_onnxruntime,
)
from workbench.errors import ModelError
from workbench.operators import gguf_blocks, quantization
from workbench.primitives.tensor import constant

DYNAMIC = node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"])


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4, ml_dtypes.float8_e4m3fn])
def test_a_pair_passes_gradients_straight_through_inside_its_range_only(dtype, engine):
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        node("Transpose", ["q"], ["moved"]),
        node("DequantizeLinear", ["moved", "scale", "zero"], ["y"]),
    ]
    feeds = {"x": np.float32([[-999, -0.3, 0, 0.27, 999]])}
    settings = {"scale": np.float32(0.25), "zero": np.zeros((), dtype)}
    model = wb.load(make_proto(nodes, feeds, ["y"], settings), engine=engine)
    assert_array_equal(model.run(feeds)["y"].T, 0.25 * model.run(feeds, ["q"])["q"].astype("f4"))
    grads = model.gradients(feeds, np.float32([[1], [1.01], [2], [3], [4]]), wrt=["x"])
    assert_allclose(grads["x"], [[0, 1.01, 2, 3, 0]], rtol=1e-6)


def test_a_dynamic_pair_passes_gradients():
    feeds = {"x": floats(2, 3)}
    pair = [DYNAMIC, node("DequantizeLinear", ["q", "scale", "zero"], ["y"])]
    grads = wb.load(make_proto(pair, feeds, ["y"])).gradients(feeds, np.ones((2, 3)))
    assert_allclose(grads["x"], 1, rtol=1e-6)


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_gradients_pass_through_frozen_integer_weights(engine, dtype):
    nodes = [
        DYNAMIC,
        node("MatMulInteger", ["q", "w", "zero", "w_zero"], ["sums"]),
        node("Cast", ["sums"], ["f"], to=1),
        node("Mul", ["f", "scale"], ["y"]),
    ]
    feeds, seed = {"x": floats(5, 48)}, floats(5, 32)
    stored = {
        "w": floats(48, 32, low=0, high=127).astype(dtype),
        "w_zero": np.arange(32, dtype=dtype),
    }
    model = wb.load(make_proto(nodes, feeds, ["y"], stored), engine=engine)
    expected = seed @ (stored["w"].astype("f4") - stored["w_zero"]).T
    inside = (feeds["x"] > feeds["x"].min()) & (feeds["x"] < feeds["x"].max())
    assert_allclose(model.gradients(feeds, seed)["x"][inside], expected[inside], atol=2e-3)


@pytest.mark.parametrize("x", [floats(300, 70), floats(9, low=1, high=2), np.zeros(3, np.float32)])
def test_dynamic_quantisation_has_the_bits_of_onnxruntime(x):
    proto = make_proto([DYNAMIC], {"x": x}, [("q", np.uint8), "scale", ("zero", np.uint8)])
    assert_close(wb.load(proto).run({"x": x}), run_onnxruntime(proto, {"x": x}), tolerance=0)


def test_a_dynamically_quantised_layer_runs_wholly_on_the_executable():
    weights = constant((40 * floats(900, 7)).astype(np.int8))

    def layer(x):
        codes, scale, zero = quantization.dynamic_quantize_linear(x)
        return quantization.dequantize_linear(
            quantization.matmul_integer(codes, weights, zero), scale
        )

    assert_cpu_agrees(layer, floats(5, 900), tolerance=0)


def test_integer_products_are_exact_beyond_the_precision_of_float32():
    a, b = np.full((2, 3001), 255, np.uint8), np.full((3001, 3), -128, np.int8)
    result = run_operator("MatMulInteger", a, b, np.uint8([0, 2]), np.int8(127))
    assert result.tolist() == [[-255 * 255 * 3001] * 3, [-253 * 255 * 3001] * 3]


def test_scales_that_do_not_fit_the_axis_are_refused():
    with pytest.raises(ModelError, match=r"must have shape \(3,\)"):
        run_operator("QuantizeLinear", floats(2, 3), floats(2))


@pytest.mark.parametrize("output_type", [2, 12])
@pytest.mark.parametrize(("radix", "group_size"), [(8, 1), (256, 1), (3, 5), (5, 27), (16, 2)])
def test_packed_codes_follow_the_specification_and_come_back(radix, group_size, output_type):
    codes = floats(59, 3, low=0, high=radix).astype(np.uint8)
    coding = {"radix": radix, "group_size": group_size, "axis": 0}
    words = run_operator("Pack", codes, output_type=output_type, **coding)
    width = (radix**group_size - 1).bit_length()
    stream = sum(
        int(code) * radix ** (i % group_size) << i // group_size * width
        for i, code in enumerate(codes[:, 0])
    )
    assert int.from_bytes(words[:, 0].tobytes(), "little") == stream
    assert_array_equal(run_operator("Unpack", words, 59, **coding), codes, strict=True)


@pytest.mark.parametrize("name", gguf_blocks._FORMATS)
def test_gguf_blocks_decode_to_the_bits_of_the_reference(name):
    layout = gguf_blocks._FORMATS[name]
    payload = np.random.default_rng(0).integers(0, 256, 60 * layout.block.itemsize, np.uint8)
    attributes = {"format": name, "shape": [20, 3 * layout.elements], "opset": 29}
    proto, feeds = case("DequantizePacked", Fed(payload), **attributes).build()
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(proto).run(None, feeds)
    assert_array_equal(wb.load(proto).run(feeds)["y0"], expected, strict=True)


def test_a_gguf_format_that_needs_a_codebook_is_named_as_unsupported():
    with pytest.raises(ModelError, match="gguf:iq1_s"):
        run_operator("DequantizePacked", np.zeros(50, np.uint8), format="gguf:iq1_s", shape=[256])
