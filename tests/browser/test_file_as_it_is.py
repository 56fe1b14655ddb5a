import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

FILE = """
import onnx
proto = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 17]>
g (float[2, 2] pixels) => (float[2, 2] y) <float[2, 2] val_7 = {1, 2, 3, 4}, float[2] s = {1, 2},
    float[2] b = {3, 4}, float[2] m = {5, 6}, float[2] v = {7, 8}, float[2] mask = {0, -3.4e38}> {
    h = MatMul(pixels, val_7) n = BatchNormalization(h, s, b, m, v) y = Add(n, mask) }''')
scope = "/a_rather_long_name_for_an_encoder/layer.11/an_even_longer_name_for_attention/self"
for node, name in zip(proto.graph.node, ["query/MatMul", "norm/Norm", "Add"]):
    node.name = f"{scope}/{name}"
proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = f"{scope}/query/MatMul_output_0"
bench = wb.Workbench(wb.load(proto), (np.float32([[1, 2], [3, 4]]), np.array([0, 0])))
bench
"""
UNCUT = "e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight"


def test_the_graph_and_the_node_show_the_file_as_it_is(notebook):
    notebook.show(FILE)
    graph, node = (notebook.control("group", title) for title in ("Graph", "Node"))
    expect(graph.locator(".wb-arrows text").first).to_have_text("(2, 2)")
    graph.locator(".wb-box-input").click()
    expect(notebook.reading("Operator")).to_have_text("Input")
    expect(node.locator(".wb-attributes")).to_contain_text("float32 (2, 2)")

    notebook.enter("Search nodes", "query.weight")
    expect(notebook.reading("Operator")).to_have_text("MatMul")
    notebook.enter("Search nodes", "pixels")
    expect(notebook.reading("Operator")).to_have_text("Input")

    notebook.enter("Search nodes", "BatchNorm")
    slots = node.locator(".wb-slots")
    expect(slots.get_by_role("button")).to_have_count(6)
    assert slots.evaluate(UNCUT)
    name = slots.locator(".wb-name").first
    assert name.evaluate(UNCUT)
    pieces = {each.inner_text(): each.evaluate(UNCUT) for each in name.locator("span").all()}
    assert [text for text, whole in pieces.items() if whole] == [
        "layer.11",
        "/query/MatMul_output_0",
    ]

    notebook.enter("Search nodes", "self/Add")
    expect(node).to_contain_text("the mask's −3.4e+38 is off the scale")
