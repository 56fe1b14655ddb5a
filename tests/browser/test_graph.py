import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

SMALL = """
import onnx
from workbench.nn.models import build_proto
nn = wb.nn
layers = [nn.Conv2d(4, 3), nn.ReLU(), nn.Flatten(), nn.Dense(3)]
proto = build_proto({"input": (1, 8, 8)}, lambda x: x.network.chain(layers, x), 0)
for node, name in zip(proto.graph.node, ["body/conv", "body/relu", '<b id="made">$a$', "head"]):
    node.name = name
data = np.random.default_rng(0).normal(size=(16, 1, 8, 8)).astype("f"), np.arange(16) % 3
bench = wb.Workbench(wb.load(proto), data)
bench
"""
DEEP = """
nn = wb.nn
graph = wb.widgets.GraphPanel(nn.sequential((4,), [nn.Residual([nn.Dense(4), nn.ReLU()])] * 40))
graph
"""


def box(notebook, name):
    title = notebook.page.locator("title", has_text=re.compile(f"^{re.escape(name)}$"))
    return notebook.dashboard.locator(".wb-box", has=title)


def test_the_graph_and_the_node_are_driven_by_pointer_and_keys(notebook):
    notebook.show(SMALL)
    graph, node = (notebook.control("group", title) for title in ("Graph", "Node"))

    def selection():
        notebook.settle()
        return notebook.ask("bench._workspace.selection[:3]")

    box(notebook, "head").locator("[data-parameter='dense1.bias']").click()
    assert selection() == ["head", "dense1.bias", 0]
    expect(notebook.reading("Operator")).to_have_text("Gemm")
    notebook.page.keyboard.press("ArrowUp")
    assert selection()[0] == '<b id="made">$a$'
    expect(notebook.reading("Operator")).to_have_text("Flatten")
    expect(notebook.page.locator("#made")).to_have_count(0)

    for key in ("ArrowUp", "Backspace"):
        notebook.page.keyboard.press(key)
    expect(box(notebook, "body")).to_contain_class("wb-selected")
    notebook.page.keyboard.press("Enter")
    graph.locator(".wb-heading").click()
    box(notebook, "body").click()
    expect(box(notebook, "body/conv")).to_be_visible()
    notebook.press("Fold all")
    expect(box(notebook, "body")).to_be_visible()
    notebook.press("Unfold all")
    expect(box(notebook, "body")).to_have_count(0)

    notebook.control("combobox", "Node").select_option("body/conv")
    expect(box(notebook, "body/conv")).to_contain_class("wb-selected")
    notebook.press("Previous sample")
    assert selection()[2] == 15
    notebook.enter("Sample", "4")
    notebook.press("Next sample")
    expect(node.locator("[data-reading='Label']")).to_have_text("Label: 2")
    node.get_by_role("button", name="weight conv1.bias").click()
    node.get_by_role("button", name="Gradients").click()
    assert selection() == ["body/conv", "conv1.bias", 5]
    mean = "wb.analysis.node_gradients(bench.session, 'body/conv', bench.sample)['conv1.bias']"
    shown = float(node.locator("[data-reading='Mean']").inner_text().replace("−", "-"))
    assert shown == pytest.approx(notebook.ask(f"float({mean}.mean())"), rel=0.01)

    colours, head = notebook.control("combobox", "Colour by"), box(notebook, "head")
    colours.select_option("parameters")
    expect(head.locator(".wb-figure")).to_have_text("435")
    expect(notebook.reading("Highest")).to_have_text("435")
    colours.select_option("activations")
    head.evaluate("element => { window.before = element }")
    notebook.run("bench.session.parameters['dense1.bias'].value = [0, 1e6, 0]")
    expect(head.locator(".wb-figure")).to_have_text("1e+06")
    assert head.evaluate("element => window.before === element")

    notebook.press("Full width")
    assert graph.bounding_box()["width"] > notebook.dashboard.bounding_box()["width"] - 4


def test_a_deep_graph_is_searched_dragged_and_zoomed(notebook):
    notebook.show(DEEP)
    first, last, view = (
        box(notebook, "dense1"),
        box(notebook, "dense40"),
        notebook.control("application", "Nodes"),
    )
    expect(first).to_be_in_viewport()
    notebook.enter("Search nodes", "gemm")
    notebook.press("Previous match")
    expect(notebook.reading("Matches")).to_have_text("40 of 40")
    expect(last).to_be_in_viewport()
    expect(first).not_to_be_in_viewport()

    before, mouse = last.bounding_box(), notebook.page.mouse
    box(notebook, "relu40").hover()
    mouse.down()
    mouse.move(before["x"], box(notebook, "relu40").bounding_box()["y"] + 100, steps=3)
    mouse.up()
    assert last.bounding_box()["y"] == pytest.approx(before["y"] + 87, abs=3)
    assert notebook.ask("graph._workspace.selection.node") == "dense40"

    notebook.press("Zoom in")
    assert last.bounding_box()["width"] == pytest.approx(1.4 * before["width"], rel=0.02)
    notebook.press("Zoom out")
    notebook.press("Next match")
    expect(first).to_be_in_viewport()
    notebook.press("Fit")
    expect(view.locator(".wb-box-node")).to_have_count(120)
    expect(last).to_be_in_viewport()
    expect(first).to_be_in_viewport()
