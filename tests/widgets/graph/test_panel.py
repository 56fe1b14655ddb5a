import json

import numpy as np
import pytest

import workbench as wb
from tests.analysis.graphs import CONTROL_FLOW, layered, parsed
from workbench.graphview import layout
from workbench.widgets import GraphPanel, NodePanel
from workbench.widgets.graph import folding

MODEL = wb.nn.sequential((4,), [wb.nn.Dense(5), wb.nn.ReLU(), wb.nn.Dense(3)])
DATA = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32), np.arange(8) % 3


def keys(panel):
    return {box["name"]: box["key"] for box in json.loads(panel.drawing)["boxes"]}


def test_a_model_without_weights_shows_its_graph(opened):
    panel = opened(GraphPanel(parsed("g (float[2] x) => (float[2] y) { y = Relu(x) }")))
    assert list(keys(panel)) == ["x", "Relu_0", "y"]
    assert [measure for measure, _ in panel.content["colours"]] == [
        "",
        "time",
        "flops",
        "parameters",
    ]
    panel._perform("colour", measure="gradients")
    assert panel.notice["error"]


def test_a_click_selects_the_node_and_its_parameter_and_shows_them(opened):
    panel = opened(GraphPanel(MODEL))
    workspace = panel._workspace
    workspace.show("Parameters")
    panel._perform("select", key=keys(panel)["dense2"], parameter="dense2.bias")
    assert (*workspace.selection[:2], workspace.page) == ("dense2", "dense2.bias", "Parameters")
    panel._perform("select", key=keys(panel)["relu1"])
    assert (workspace.selection.node, workspace.page) == ("relu1", "Node")
    assert (panel.content["selected"], panel.content["reveals"]) == (keys(panel)["relu1"], 0)


def test_a_node_that_another_panel_selects_is_unfolded_and_revealed(opened):
    panel, name = opened(GraphPanel(layered(20))), "/encoder/layer.7/attention/Softmax"
    assert name not in keys(panel)
    node = opened(NodePanel(panel))
    for times in (1, 2):
        node._perform("node", name=name)
        assert (panel.content["selected"], panel.content["reveals"]) == (keys(panel)[name], times)
    panel._perform("fold_all")
    assert panel.content["selected"] == keys(panel)["encoder.layer.7"]


def test_a_search_looks_into_folded_scopes_and_goes_round(opened):
    panel = opened(GraphPanel(layered(20)))
    panel._perform("search", text="softMAX")
    assert (panel.content["found"], len(panel.content["matches"])) == (20, 20)
    for step, layer in [(-1, 19), (1, 0), (1, 1)]:
        panel._perform("next", step=step)
        assert panel._workspace.selection.node == f"/encoder/layer.{layer}/attention/Softmax"
        assert panel.content["match"] == layer + 1


def test_a_node_inside_a_branch_shows_its_own_attributes(opened):
    panel = opened(GraphPanel(parsed(CONTROL_FLOW)))
    node = opened(NodePanel(panel))
    panel._perform("select", key=keys(panel)["elu"])
    assert panel._workspace.selection.node == "choose"
    assert (node.content["operator"], node.content["attributes"]) == ("Elu", [["alpha", "0.5"]])
    assert "inside a subgraph" in node.content["picture"]["hint"]


def test_colours_follow_training_without_a_new_drawing_and_the_echo_draws_them(opened):
    bench = opened(wb.Workbench(MODEL, DATA))
    panel, drawings = bench._panels[GraphPanel], []
    panel.observe(drawings.append, "drawing")
    panel._perform("colour", measure="activations")
    before = panel.content["legend"]["texts"]
    bench.session.learning_rate = 0.5
    bench.runner.step()
    bench._workspace.settle()
    ranges = wb.analysis.measure_nodes(bench.session, "activations", bench.sample)
    texts = panel.content["legend"]["texts"]
    assert before != texts == ["", *(f"{value:.3g}" for value in ranges.values()), ""]
    assert not drawings
    figure = eval(bench._workspace.echo)
    assert set(texts) <= {text.get_text() for text in figure.axes[0].texts}


def test_the_echo_works_for_a_model_that_cannot_train(opened):
    bench = opened(wb.Workbench(parsed("g (float[n, 7] x) => (float[n, 7] y) { y = Relu(x) }")))
    bench._panels[GraphPanel]._perform("colour", measure="flops")
    assert bench._workspace.echo == "wb.plots.model_graph(bench.model, 'flops')"
    assert "7" in {text.get_text() for text in eval(bench._workspace.echo).axes[0].texts}


@pytest.mark.parametrize(
    ("program", "remark"),
    [
        ("raise SystemExit('out of rank')", "failed (out of rank)"),
        ("print([{}])", "without a place"),
    ],
)
def test_if_graphviz_fails_the_nodes_are_in_a_column(
    opened, monkeypatch, tmp_path, program, remark
):
    (worker := tmp_path / "worker.py").write_text(program)
    monkeypatch.setattr(layout, "_WORKER", worker)
    panel = opened(GraphPanel(layered(2)))
    assert remark in panel.content["remark"]
    panel._perform("select", key=keys(panel)["/encoder/layer.1/Add"])
    assert panel._workspace.selection.node == "/encoder/layer.1/Add"


def test_a_slow_layout_is_preceded_by_a_column_and_ends_with_its_folding(monkeypatch, tmp_path):
    (worker := tmp_path / "worker.py").write_text("import time; time.sleep(60)")
    monkeypatch.setattr(layout, "_WORKER", worker)
    monkeypatch.setattr(folding, "_PATIENCE", 0)
    state = folding.Folding(folding.ScopeTree(layered(2)._graph))
    assert "on its way" in next(filter(None, state.pictures())).remark
    process = state._pending[2]._process
    state.fold_all()
    assert [picture.remark for picture in state.pictures()] == [""]
    assert process.returncode is not None


def test_unfolding_too_much_is_refused(opened, monkeypatch):
    monkeypatch.setattr(folding, "_MOST_BOXES", 30)
    panel = opened(GraphPanel(layered(20)))
    panel._perform("unfold_all")
    assert "62 boxes" in panel.notice["text"]
    assert len(keys(panel)) == 22
