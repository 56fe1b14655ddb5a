import onnx.parser
import pytest

import workbench as wb
from workbench.analysis.layout import lay_out
from workbench.analysis.outline import Arrow, Box, outline


def test_nodes_hold_their_parameters_and_arrows_their_shapes():
    model = wb.nn.sequential((4,), [wb.nn.Dense(3), wb.nn.ReLU()])
    boxes, arrows = outline(model._graph)
    assert [box.kind for box in boxes] == ["input", "node", "node", "output"]
    assert boxes[1] == Box("node", "dense1", "Gemm", ("dense1.weight", "dense1.bias"))
    assert arrows == [Arrow(i, i + 1, f"(batch, {size})") for i, size in enumerate([4, 3, 3])]


@pytest.mark.parametrize(("skipped", "source"), [(3, Box("input", "v0")), (30, Box("stub", "v0"))])
def test_only_a_long_arrow_becomes_a_stub(skipped, source):
    chain = " ".join(f"v{i + 1} = Relu(v{i})" for i in range(skipped))
    proto = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 20]>
        skip (float[2] v0) => (float[2] y) {{ {chain} y = Add(v{skipped}, v0) }}"""
    )
    boxes, arrows = outline(wb.load(proto)._graph)
    assert [boxes[a.source] for a in arrows if boxes[a.target].operator == "Add"][1] == source


def test_arrows_run_down_from_box_to_box_and_boxes_do_not_overlap():
    arrows = [(0, 1, 60), (0, 2, 10), (0, 2, 10)]
    layout = lay_out([(100, 20)] * 3, arrows)
    (_, top), (left, _), (right, _) = layout.centres
    assert abs(left - right) >= 100
    for (_, target, _), route in zip(arrows, layout.routes, strict=True):
        x, y = layout.centres[target]
        assert route.curve[0][1] < route.label[1] < route.tip[1]
        assert route.curve[0][1] == pytest.approx(top, abs=12)
        assert route.tip == (pytest.approx(x, abs=52), pytest.approx(y, abs=12))


def test_a_layout_that_runs_out_of_time_is_a_clear_error():
    with pytest.raises(wb.WorkbenchError, match=r"took over 0 s.*summary"):
        lay_out([(10, 10)], [], seconds=0)
