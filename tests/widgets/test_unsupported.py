"""The dashboard for a model with an operator that cannot run."""

import json

import onnx
import pytest

import workbench as wb
from tests.unsupported import LABELS, PLACES, X, with_unsupported
from workbench.widgets.controls.panel import ControlsPanel
from workbench.widgets.diagnosis.panel import DiagnosisPanel
from workbench.widgets.graph.panel import GraphPanel
from workbench.widgets.node.panel import NodePanel

DATA = {"no data": None, "no labels": X, "labels": (X, LABELS)}


def marked(graph):
    boxes = json.loads(graph.drawing)["boxes"]
    return {box["name"]: box["lines"][-1][0] for box in boxes if box["unsupported"]}


def assert_all_panels_draw(bench):
    for panel in bench._panels.values():
        panel.set_shown(True)
    bench._workspace.settle()
    assert all(panel.content for panel in bench._panels.values())
    assert [panel.notice for panel in bench._panels.values() if panel.notice] == []


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("place", PLACES)
def test_it_opens_on_the_node_and_says_where_to_cut(opened, place, data):
    bench = opened(wb.Workbench(wb.load(with_unsupported(place)), DATA[data]))
    assert_all_panels_draw(bench)
    assert bench.session is None
    node, graph = bench._panels[NodePanel], bench._panels[GraphPanel]
    assert node.content["name"] == "tail"
    for text in (node.content["unsupported"], bench._panels[ControlsPanel].content["obstacle"]):
        assert "vendor.Finish (opset 1)" in text
        assert "model.cut('h')" in text

    for name in bench._workspace.graph.node_ids.values():
        node._perform("node", name=name)
        assert bool(node.content["unsupported"]) == (name == "tail")
        for index in range(len(node.content["tensors"])):
            node._perform("tensor", index=index)
            assert_all_panels_draw(bench)
    assert "unsupported operator" in node.content["picture"]["hint"]
    for colour, _ in graph.content["colours"]:
        graph._perform("colour", measure=colour)
        assert_all_panels_draw(bench)


def test_the_values_before_the_node_are_shown(opened):
    node = opened(NodePanel(wb.load(with_unsupported()), X))
    alone = opened(NodePanel(wb.load(with_unsupported()).cut("h"), X))
    alone._perform("node", name="relu")
    assert node.content["tensors"][node.content["tensor"]][:2] == ["input", "h"]
    assert "hint" not in node.content["picture"]
    assert node.content["picture"] == alone.content["picture"]


def test_a_folded_group_is_marked_for_the_node_in_it(opened):
    proto = with_unsupported()
    proto.graph.node[2].name, proto.graph.node[3].name = "head/finish", "head/last"
    graph = opened(GraphPanel(wb.load(proto)))
    assert marked(graph) == {"head/finish": "unsupported"}
    graph._perform("fold_all")
    assert marked(graph) == {"head": "1 unsupported inside"}


@pytest.mark.parametrize("place", ["subgraph", "function"])
def test_a_search_finds_the_node_inside_another(opened, place):
    graph = opened(GraphPanel(wb.load(with_unsupported(place))))
    node = opened(NodePanel(graph))
    graph._perform("search", text="unsupported")
    graph._perform("next", step=1)
    assert (graph.content["found"], node.content["name"]) == (1, "inner")
    assert marked(graph) == {"inner": "unsupported", "tail": "1 unsupported inside"}
    assert node.content["unsupported"].startswith(
        "The operator vendor.Finish (opset 1) is not supported. Run the part before with "
        "bench.model.cut('h')"
    )


@pytest.mark.parametrize(
    ("command", "details"), [("check", {}), ("compare", {}), ("profile", {"training": False})]
)
def test_a_diagnosis_names_the_operator(opened, command, details, here):
    onnx.save(with_unsupported(), "model.onnx")
    panel = opened(DiagnosisPanel("model.onnx", X))
    panel._perform(command, **details, **({"path": "model.onnx"} if command == "compare" else {}))
    assert panel.notice["text"].startswith("The model uses operators that are not supported: vend")


def test_the_first_output_trains_though_the_second_cannot_run(opened):
    model = wb.load(with_unsupported(outputs="float[N,3] h, float[N,3] y"))
    bench = opened(wb.Workbench(model, (X, LABELS)))
    bench._panels[ControlsPanel]._perform("step")
    bench._panels[NodePanel]._perform("quantity", quantity="gradients")
    assert_all_panels_draw(bench)
    assert bench.session.step_count == 1


@pytest.mark.parametrize("loss", ["", "mse"])
def test_the_form_opens_it(here, loss):
    onnx.save(with_unsupported(), "model.onnx")
    rows = [",".join(map(str, [*x, y])) for x, y in zip(X, LABELS, strict=True)]
    (here / "data.csv").write_text("\n".join(["a,b,c,d,label", *rows]))
    bench = wb.Workbench()
    form = bench._form
    try:
        form._perform("choose", role="model", path="model.onnx")
        form._perform("choose", role="data", path="data.csv")
        form._perform("set", name="loss", value=loss)
        form._perform("start")
        form._worker._thread.join(60 if bench._form is None else 0)
        assert bench._form is None, form.notice
        assert_all_panels_draw(bench)
        assert "model.cut('h')" in bench._workspace.obstacle
    finally:
        bench.close()
