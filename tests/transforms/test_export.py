import numpy as np
import onnx
import onnx_ir as ir
import pytest

import workbench as wb
from tests.graph.support import constant, function, load, subgraph
from tests.support import assert_close, declare, floats, make_proto, node, run_onnxruntime
from workbench.transforms.export import in_inference_mode

X = floats(4, 3)
TENSORS = {"scale": floats(3), "bias": floats(3, seed=1), "mean": X[0], "variance": X[1] ** 2 + 1}
SCALE, BIAS, MEAN, VARIANCE = TENSORS.values()
NORMALISED = (X - MEAN) / np.sqrt(VARIANCE + 1e-5) * SCALE + BIAS


def exported(proto):
    return ir.serde.serialize_model(in_inference_mode(load(proto)._graph.ir))


@pytest.mark.parametrize(
    ("opset", "extras", "attributes"),
    [(6, "abcd", {}), (9, "abcd", {}), (15, "ab", {"training_mode": 1})],
)
def test_batch_normalization_uses_its_running_statistics(opset, extras, attributes):
    nodes = [node("BatchNormalization", ["x", *TENSORS], ["y", *extras], **attributes)]
    result = exported(make_proto(nodes, {"x": X}, ["y", "a"], TENSORS, opset=opset))
    assert [list(n.output) for n in result.graph.node] == [["y"]]
    assert_close(load(result).run(X), {"y": NORMALISED})
    if opset > 6:
        assert_close(run_onnxruntime(result, {"x": X}), {"y": NORMALISED})


def test_a_node_that_read_the_new_mean_reads_the_running_one():
    nodes = [
        node("BatchNormalization", ["x", *TENSORS], ["n", "m", "v"], training_mode=1),
        node("Add", ["n", "m"], ["y"]),
    ]
    result = exported(make_proto(nodes, {"x": X}, ["y"], TENSORS))
    assert_close(run_onnxruntime(result, {"x": X})["y"], NORMALISED + MEAN)


def test_dropout_is_off_in_subgraphs_and_functions():
    def dropping(x, y):
        settings = [constant(f"{y}_ratio", 0.5), constant(f"{y}_on", True, bool)]
        return [*settings, node("Dropout", [x, f"{y}_ratio", f"{y}_on"], [y])]

    a, b = (subgraph(dropping("h", name), {}, {name: "f"}) for name in "ab")
    nodes = [
        node("Drop", ["x"], ["h"], domain="local"),
        node("If", ["flag"], ["y"], then_branch=a, else_branch=b),
    ]
    proto = make_proto(nodes, {"x": X}, ["y"])
    proto.graph.input.append(declare("flag", np.array(True)))
    proto.functions.append(function("Drop", ["in"], dropping("in", "out")))
    proto.opset_import.add(domain="local", version=1)
    assert_close(run_onnxruntime(exported(proto), {"x": X, "flag": np.array(True)})["y"], X)


@pytest.mark.parametrize(
    ("kind", "opset", "axis", "outputs"),
    [("float", 14, -1, "y"), ("float", 21, 1, "y, inverse"), ("float16", 18, -2, "y")],
)
def test_a_file_of_onnxruntimes_tools_exports_as_valid_onnx(kind, opset, axis, outputs, tmp_path):
    also = ", float[N,1,1] inverse" * ("," in outputs)
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": {opset}]>
        g ({kind}[N,3,4] x) => ({kind}[N,3,4] y{also}) <int64 one> {{
            one = Constant<value=int64[1] {{1}}>()
            {outputs} = SimplifiedLayerNormalization<axis={axis}, epsilon=0.5>(x, scale) }}""")
    dtype = np.float16 if kind == "float16" else np.float32
    scale = floats(*((4,) if axis == -1 else (3, 4))).astype(dtype)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(scale, "scale"))
    feeds = {"x": (floats(2, 3, 4) * [[[1]], [[300]]]).astype(dtype)}  # squares overflow
    session = wb.TrainingSession(wb.load(proto), loss={"y": "mse"})
    session.export(path := tmp_path / "out.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert_close(run_onnxruntime(onnx.load(path), feeds), run_onnxruntime(proto, feeds), 2e-3)
    assert list(wb.load(path).parameters) == ["scale"]
