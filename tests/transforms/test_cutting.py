import onnx.parser
import pytest

import workbench as wb
from tests.graph.support import load, saved, valid_proto
from tests.support import assert_close, floats, ints, node

X = floats(2, 40)


@pytest.mark.parametrize("opset", [7, 21])
def test_a_cut_keeps_only_what_its_outputs_need_in_the_files_order(tmp_path, opset):
    nodes = [
        node("Gemm", ["x", "large", "small"], ["h"]),
        node("Gemm", ["h", "last", "extra"], ["y"]),
    ]
    tensors = {"large": floats(40, 30), "small": floats(30), "last": floats(30, 2)}
    feeds = {"x": X, "extra": floats(2)}
    source = load(proto := valid_proto(nodes, feeds, tensors, opset=opset))
    model = source.cut("h")
    assert (list(model.inputs), list(model.parameters)) == (["x"], ["large", "small"])
    assert_close(model.run(X), source.run(feeds, "h"), 0)
    assert list(load(saved(model, proto, {"x": X}, tmp_path)).parameters) == ["large", "small"]
    with pytest.raises(wb.WorkbenchError, match="no value in the graph named 'hh'"):
        source.cut("hh")


def test_a_rank_that_inference_misses_is_found_by_a_run(tmp_path):
    nodes = [
        node("Abs", ["axes"], ["computed"]),
        node("Unsqueeze", ["x", "computed"], ["h"]),
        node("Relu", ["h"], ["y"]),
    ]
    model = load(proto := valid_proto(nodes, {"x": X}, {"axes": ints(1)})).cut("h")
    assert len(model.outputs["h"].shape) == 3
    saved(model, proto, {"x": X}, tmp_path)


def test_a_model_that_ends_in_maps_has_inner_shapes_and_can_be_cut_anywhere():
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18, "ai.onnx.ml": 1]>
        g (float[N,2] x) => (seq(map(int64, float)) z) {
            h = Relu(x)
            z = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(h)
        }""")
    model = load(proto)
    assert ">(N, 2)<" in model._repr_svg_()
    assert model.cut("h").outputs["h"].shape == ("N", 2)
    assert model.cut("z").outputs == model.outputs
    assert model.cut("z").run([[-1, 2]])["z"] == [{7: 0, 9: 2}]
