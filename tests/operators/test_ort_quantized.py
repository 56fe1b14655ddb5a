import numpy as np
import pytest
from onnx import helper

import workbench as wb
from tests.operators.case import Fed, Fixed, case
from tests.support import assert_close, floats, run_onnxruntime
from workbench.errors import ModelError

ENGINES = ["auto", "reference"]


def scaling(dtype, scale, offset):
    """A scale, and a zero point that lies `offset` above the type's lowest level."""
    return Fixed(np.float32(scale)), np.array(np.iinfo(dtype).min + np.array(offset), dtype)


def operand(dtype, *shape, seed=0):
    levels = floats(*shape, low=0, high=256, seed=seed).astype(int) + np.iinfo(dtype).min
    return Fed(levels.astype(dtype)), *scaling(dtype, 0.021 + 0.01 * seed, 120 + 9 * seed)


def weights(*shape, columns=()):
    """Of seven bits, since onnxruntime's products of eight saturate on some processors."""
    scale, zero = floats(*columns, low=0.002, high=0.004), np.zeros(columns, np.int8)
    return floats(*shape, low=-63, high=63).astype(np.int8), Fixed(scale), zero


def rows(dtype):
    image, other = operand(dtype, 2, 4, 5, 6), operand(dtype, 4, 1, 6, seed=1)
    wide, narrow = scaling(dtype, 0.037, 131), scaling(dtype, 0.00713, 125)
    chances, bias = scaling(dtype, 1 / 256, 0), (3000 * floats(7)).astype(np.int32)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    return [
        ("QLinearAdd", [*image, *other, *wide], {}),
        ("QLinearMul", [*image, *other, *wide], {}),
        ("QLinearLeakyRelu", [*image, *narrow], {"alpha": 0.2}),
        ("QLinearSigmoid", [*image, *chances], {}),
        ("QLinearSoftmax", [*image, *chances], {"opset": 13}),
        ("QLinearSoftmax", [*image, *chances], {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", [*image, *chances], {"opset": 11, "axis": 2}),
        ("QLinearAveragePool", [*image, *narrow], window),
        ("QLinearAveragePool", [*image, *narrow], {**window, "channels_last": 1}),
        ("QLinearGlobalAveragePool", [*image, *narrow], {"channels_last": 0}),
        ("QLinearGlobalAveragePool", [*image, *narrow], {"channels_last": 1}),
        ("QLinearConcat", [*wide, *image, *operand(dtype, 2, 3, 5, 6, seed=1)], {"axis": 1}),
        ("QLinearWhere", [Fed(floats(5, 6) > 0), *image, *other, *wide], {}),
        ("QGemm", [*operand(dtype, 5, 40), *weights(40, 7), bias, *wide], {}),
        ("QGemm", [*operand(dtype, 40, 5), *weights(40, 7), None, *wide], {"transA": 1}),
        (
            "QGemm",
            [*operand(dtype, 5, 40), *weights(7, 40, columns=(7,)), bias, *wide],
            {"transB": 1, "alpha": 0.7},
        ),
    ]


def built(operator, inputs, attributes, dtype):
    row = case(operator, *inputs, outputs=(dtype,))
    row.attributes = {**attributes, "domain": "com.microsoft"}
    proto, feeds = row.build()
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto, feeds


@pytest.mark.parametrize(
    ("dtype", "row"),
    [
        pytest.param(dtype, row, id=f"{row[0]}-{dtype.__name__}")
        for dtype in (np.uint8, np.int8)
        for row in rows(dtype)
    ],
)
def test_the_levels_are_onnxruntimes_but_for_a_rare_tie(dtype, row):
    proto, feeds = built(*row, dtype)
    expected = run_onnxruntime(proto, feeds)["y0"]
    assert len(np.unique(expected)) > 4
    for engine in ENGINES:
        found = wb.load(proto, engine=engine).run(feeds)["y0"]
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        errors = np.abs(found.astype(int) - expected)
        assert errors.max() <= 1
        assert errors.mean() < 0.05


def test_qgemm_gives_floats_without_a_scale_for_its_result():
    inputs = [*operand(np.uint8, 5, 900), *weights(900, 7, columns=(7,)), np.int32([-9000])]
    proto, feeds = built("QGemm", inputs, {}, np.float32)
    assert_close(wb.load(proto).run(feeds), run_onnxruntime(proto, feeds))


def test_qgemm_refuses_scales_that_are_not_one_for_each_column():
    levels, scale, _ = weights(40, 7, columns=(5,))
    proto, feeds = built("QGemm", [*operand(np.uint8, 5, 40), levels, scale, np.int8(0)], {}, "f")
    with pytest.raises(ModelError, match="one value for each column"):
        wb.load(proto).run(feeds)
