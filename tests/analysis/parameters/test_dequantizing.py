"""Quantised weights, from the files that ONNX Runtime's quantisers write."""

from functools import partial

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.analysis.graphs import parsed
from tests.support import floats, ints, make_proto, node, oracle
from workbench.analysis.diagnosis.differences import distance
from workbench.data.owners import graph_of

tools = oracle("onnxruntime.quantization")
nbits = oracle("onnxruntime.quantization.matmul_nbits_quantizer")
bnb4 = oracle("onnxruntime.quantization.matmul_bnb4_quantizer")


def uneven(*shape):
    """Its rows and columns have other scales, so that a scale along the wrong axis shows."""
    rows = np.linspace(0.5, 1, shape[0], dtype="f4").reshape(-1, *[1] * (len(shape) - 1))
    return floats(*shape, low=-1, high=1) * rows * np.linspace(1, 0.5, shape[-1], dtype="f4")


LAYERS = {
    "MatMul": (node("MatMul", ["x", "w"], ["y"]), floats(3, 64), {"w": uneven(64, 48)}),
    "Gemm": (
        node("Gemm", ["x", "w", "b"], ["y"], transB=1),
        floats(3, 16),
        {"w": uneven(16, 16), "b": uneven(16)},
    ),
    "Conv": (
        node("Conv", ["x", "w", "b"], ["y"]),
        floats(1, 3, 5, 5),
        {"w": uneven(3, 3, 3, 3), "b": uneven(3)},
    ),
    "Gather": (node("Gather", ["w", "x"], ["y"]), ints(1, 4), {"w": uneven(20, 64)}),
}


def dynamic(source, target, x, **options):
    tools.quantize_dynamic(source, target, **options)


def static(form, source, target, x, **options):
    class Reader(tools.CalibrationDataReader):
        get_next = partial(next, iter([{"x": x}]), None)

    tools.quantize_static(source, target, Reader(), quant_format=form, **options)


def in_blocks(source, target, x, **options):
    kinds = ("MatMul", "Gather")
    quantizer = nbits.MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, op_types_to_quantize=kinds, **options
    )
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def with_codebook(kind, source, target, x):
    quantizer = bnb4.MatMulBnb4Quantizer(onnx.load(source), kind, 32)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


QDQ, QOPERATOR = (
    partial(static, form) for form in (tools.QuantFormat.QDQ, tools.QuantFormat.QOperator)
)
# Rounding to 4 bits moves evenly spread numbers by about 6%, and to 8 bits by 0.4%.
CASES = [
    ("MatMul", dynamic, "int8", 0.01),
    ("MatMul", partial(dynamic, per_channel=True), "int8, per channel", 0.01),
    ("Conv", partial(dynamic, weight_type=tools.QuantType.QUInt8), "uint8", 0.01),
    ("Gather", dynamic, "uint8", 0.01),
    *(
        (layer, partial(form, per_channel=True), "int8, per channel", 0.01)
        for layer in ("MatMul", "Gemm", "Conv")
        for form in (QDQ, QOPERATOR)
    ),
    ("MatMul", in_blocks, "uint4, blocks of 32", 0.1),
    ("MatMul", partial(in_blocks, is_symmetric=True), "int4, blocks of 32", 0.1),
    ("MatMul", partial(in_blocks, bits=8), "uint8, blocks of 32", 0.01),
    ("MatMul", partial(in_blocks, quant_format=tools.QuantFormat.QDQ), "uint4, blocks of 32", 0.1),
    ("Gather", in_blocks, "uint4, blocks of 32", 0.1),
    ("MatMul", partial(with_codebook, 0), "fp4, blocks of 32", 0.15),
    ("MatMul", partial(with_codebook, 1), "nf4, blocks of 32", 0.1),
]


@pytest.mark.parametrize(("layer", "quantize", "storage", "error"), CASES)
def test_a_weight_is_the_float_one_but_for_rounding(tmp_path, layer, quantize, storage, error):
    operator, x, weights = LAYERS[layer]
    proto = make_proto([operator], {"x": x}, ["y"], weights, opset=21)
    onnx.save(onnx.shape_inference.infer_shapes(proto), source := tmp_path / "float.onnx")
    quantize(source, target := tmp_path / "quantized.onnx", x)
    model = wb.load(target)

    (name,) = [name for name in graph_of(model).quantized_weights if name.startswith("w")]
    numbers = wb.analysis.parameter_tensor(model, name)
    assert (numbers.shape, numbers.dtype) == (weights["w"].shape, np.float32)
    assert 0 < distance(numbers, weights["w"])[0] < error
    summary = model.summary()
    assert summary.total_parameters == sum(weight.size for weight in weights.values())
    assert f"a weight stored as {storage}" in [row.reason for row in summary.tensors]

    found = wb.analysis.compare(source, target, {"x": x})
    assert [row.name for row in found.weights] == list(weights)
    assert found.weights.rows[0].note == storage
    assert found.weights.rows[0].relative == pytest.approx(distance(numbers, weights["w"])[0])
    assert max(row.relative for row in found.weights) < error
    assert not [row for row in found.graph if row.what.startswith("weight")]
    assert "y" in [row.name for row in found.activations]


CODES = "int8[2, 3] w = {1, 2, 3, 4, 5, -6}, float[3] s = {1, 10, 100}, int8[3] z = {0, 1, 2}"
NUMBERS = [[1, 10, 100], [4, 40, -800]]
PRODUCT = "q, qs, qz = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, qz, z) f = Cast<to = 1>(i)"


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (f"{PRODUCT} both = Mul(s, qs) y = Mul(both, f)", NUMBERS),
        (f"{PRODUCT} h = Mul(f, qs) g = Mul(h, s) y = Mul(g, s)", NUMBERS),
        ("y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z)", NUMBERS),
        (
            "q, qs, qz = DynamicQuantizeLinear(x) "
            "y = com.microsoft.MatMulIntegerToFloat(q, w, qs, s, qz, z)",
            NUMBERS,
        ),
        # The one factor could be the activation's scale, the weight's, or both.
        (f"{PRODUCT} y = Mul(f, s)", [[1, 1, 1], [4, 4, -8]]),
    ],
)
def test_the_scale_is_found_by_what_is_done_with_it(nodes, expected):
    model = parsed(f"g (float[1, 2] x) => (float[1, 3] y) <{CODES}> {{ {nodes} }}")
    assert wb.analysis.parameter_tensor(model, "w").tolist() == expected
    caption = wb.plots.parameter_tensor(model, "w").axes[0].get_xlabel()
    assert ("from int8, per channel" if expected is NUMBERS else "without a scale") in caption


def test_each_direction_of_a_quantised_lstm_has_its_own_scales(tmp_path):
    x, weights = floats(2, 1, 3), {"w": uneven(2, 16, 3), "r": uneven(2, 16, 4)}
    layer = node("LSTM", ["x", "w", "r"], ["y"], hidden_size=4, direction="bidirectional")
    proto = make_proto([layer], {"x": x}, ["y"], weights, opset=21)
    onnx.save(onnx.shape_inference.infer_shapes(proto), source := tmp_path / "float.onnx")
    dynamic(source, target := tmp_path / "quantized.onnx", x, per_channel=True)
    numbers = wb.analysis.parameter_tensor(wb.load(target), "r_quantized")
    assert distance(numbers, weights["r"].swapaxes(1, 2))[0] < 0.01
    found = wb.analysis.compare(source, target, {"x": x}).weights
    assert [row.relative < 0.01 for row in found] == [True, True]


def test_eight_bit_floats_are_scaled_too():
    model = parsed(
        """g (float[1, 2] x) => (float[1, 1] y) <float8e4m3fn[2, 1] w = {56, 64}, float s = {3}> {
            v = DequantizeLinear(w, s) y = MatMul(x, v) }"""
    )
    assert wb.analysis.parameter_tensor(model, "w").tolist() == [[3], [6]]


def test_damaged_scales_are_named():
    model = parsed(
        """g (float[1, 2] x) => (float[1, 2] y)
        <int8[2, 2] w = {1, 2, 3, 4}, float[3] s = {1, 2, 3}> {
            v = DequantizeLinear(w, s) y = MatMul(x, v) }"""
    )
    with pytest.raises(wb.WorkbenchError, match="'w' cannot be dequantised"):
        wb.analysis.parameter_tensor(model, "w")
