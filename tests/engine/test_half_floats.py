"""16-bit floats are storage: all work on them is done in float32, as in ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import workbench as wb
from tests.support import assert_close, floats, make_proto, node, run_onnxruntime

ENGINES = pytest.mark.parametrize("engine", ["auto", "reference"])


def parsed(body):
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[1, 4] x) => (float[1, 4] y)'
    return onnx.parser.parse_model(f"{header} {{ {body} }}")


@ENGINES
@pytest.mark.parametrize(
    "body",
    [
        "h = Cast<to=10>(x) p = Mul(h, h) v = ReduceMean<axes=[-1]>(p) s = Sqrt(v) n = Div(h, s) "
        "y = Cast<to=1>(n)",
        "h = Cast<to=10>(x) n = Neg(h) y = Cast<to=1>(n)",
        "h = Cast<to=10>(x) y = Cast<to=1>(h)",
    ],
    ids=["a square that would overflow", "a cast before work", "a cast that is there to round"],
)
def test_values_are_rounded_where_onnxruntime_rounds_them(body, engine):
    proto, feeds = parsed(body), {"x": np.float32([[685.51, 1e6, -20.001, 1e-9]])}
    expected = run_onnxruntime(proto, feeds)["y"]
    np.testing.assert_allclose(wb.load(proto, engine=engine).run(feeds)["y"], expected, rtol=1e-6)


@ENGINES
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_outputs_inner_values_and_gradients_have_the_type_of_the_file(dtype, engine):
    x, w = floats(3, 64).astype(dtype), floats(64, 40).astype(dtype)
    nodes = [node("MatMul", ["x", "w"], ["product"]), node("Relu", ["product"], ["y"])]
    model = wb.load(make_proto(nodes, {"x": x}, [("y", dtype)], {"w": w}), engine=engine)
    results, exact = model.run(x, ["y", "product"]), x.astype("f4") @ w.astype("f4")
    grads = model.gradients(x, {"product": np.ones((3, 40), dtype)}, wrt=["x", "w"])
    assert {array.dtype for array in (*results.values(), *grads.values())} == {np.dtype(dtype)}
    assert_close(results["product"].astype("f4"), exact, float(ml_dtypes.finfo(dtype).eps))
    assert_array_equal(results["y"] > 0, exact > 0)


def test_a_float16_network_runs_in_kernels_alone():
    x = floats(2, 8, 10, 10).astype(np.float16)
    stored = {"w": floats(20, 8, 3, 3), "dense": floats(1280, 5), "bias": floats(5)}
    nodes = [
        node("Conv", ["x", "w"], ["maps"]),
        node("Flatten", ["maps"], ["flat"]),
        node("Gemm", ["flat", "dense", "bias"], ["scores"]),
        node("Tanh", ["scores"], ["y"]),
    ]
    halves = {name: (0.1 * array).astype(np.float16) for name, array in stored.items()}
    proto = make_proto(nodes, {"x": x}, [("y", np.float16)], halves)
    assert_close(wb.load(proto).run(x), run_onnxruntime(proto, {"x": x}), 1e-3)
    assert all(row.native for row in wb.load(proto).profile(x))
