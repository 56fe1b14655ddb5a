import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

MODEL = """
import onnx
from workbench.nn.models import build_proto
nn = wb.nn
layers = [nn.Conv2d(4, 3), nn.ReLU(), nn.Tanh(), nn.Flatten(), nn.Dense(3)]
proto = build_proto({"input": (1, 8, 8)}, lambda x: x.network.chain(layers, x), 0)
for node, name in zip(proto.graph.node, ["conv", "body/relu", "body/odd", "flatten", "head"]):
    node.name = name
odd = proto.graph.node[2]
odd.domain, odd.op_type = "vendor", "Finish"
proto.graph.node[1].output[0] = odd.input[0] = "features"
onnx.save(proto, "odd.onnx")
data = np.random.default_rng(0).normal(size=(16, 1, 8, 8)).astype("f"), np.arange(16) % 3
bench = wb.Workbench("odd.onnx", data)
bench
"""


def test_an_unsupported_node_is_marked_and_explained_in_both_themes(notebook):
    notebook.show(MODEL)
    marked = notebook.dashboard.locator(".wb-box.wb-unsupported")
    expect(marked).to_contain_text("Finish")
    expect(notebook.reading("Unsupported")).to_contain_text("model.cut('features')")
    for theme, alarm in [("Dark", "rgb(255, 138, 128)"), ("Light", "rgb(197, 34, 31)")]:
        notebook.use_theme(theme)
        expect(marked.get_by_text("unsupported")).to_have_css("fill", alarm)
        expect(notebook.reading("Unsupported")).to_have_css("color", alarm)
        notebook.screenshot(f"unsupported-{theme.lower()}")

    notebook.dashboard.locator(".wb-box", has_text="Conv").locator("text").first.click()
    expect(notebook.reading("Operator")).to_have_text("Conv")
    expect(notebook.reading("Unsupported")).to_be_empty()
    notebook.press("Fold all")
    expect(marked).to_contain_text("1 unsupported inside")
    expect(marked.locator("> rect")).to_have_css("stroke", alarm)
    notebook.screenshot("unsupported-folded")
    for title in ("Parameters", "Diagnosis"):
        notebook.open_tab(title)
    expect(notebook.dashboard.locator(".wb-notice.wb-error:not(:empty)")).to_have_count(0)
