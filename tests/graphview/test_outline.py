import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.analysis.graphs import CONTROL_FLOW, layered, named_nodes, parsed, proto_of
from workbench.graphview.drawing import Drawing, abbreviated
from workbench.graphview.outline import Arrow, outline
from workbench.graphview.scopes import ScopeTree


def nesting(part):
    return {part.name: [nesting(child) for child in part.children]} if part.children else part.name


def between_ends(model):
    return nesting(ScopeTree(model._graph).root)[""][1:-1]


def links(tree, unfolded):
    boxes, arrows, _ = outline(tree, unfolded)
    return {(boxes[a.source].part.name, boxes[a.target].part.name) for a in arrows}


def test_nodes_hold_their_parameters_and_arrows_their_shapes():
    model = wb.nn.sequential((4,), [wb.nn.Dense(3), wb.nn.ReLU()])
    drawing = Drawing(outline(ScopeTree(model._graph), ()))
    assert [box.kind for box in drawing.boxes] == ["input", "node", "node", "output"]
    assert drawing.boxes[1].lines == [("Gemm", "dense1"), ("weight", "(3, 4)"), ("bias", "(3,)")]
    shapes = [Arrow(i, i + 1, f"(batch, {size})") for i, size in enumerate([4, 3, 3])]
    assert drawing.outline.arrows == shapes


@pytest.mark.parametrize(("skipped", "stub"), [(3, None), (30, "v0")])
def test_only_a_long_arrow_becomes_a_stub(skipped, stub):
    model = named_nodes([f"n{i}" for i in range(skipped + 1)], {skipped: [skipped - 1, -1]})
    boxes, arrows, _ = outline(ScopeTree(model._graph), ())
    source = [boxes[a.source] for a in arrows if boxes[a.target].part.name == f"n{skipped}"][1]
    assert (source.part.name, source.stub) == ("v0", stub)


def test_work_on_constants_stands_beside_its_reader_and_constant_nodes_are_left_out():
    chain = " ".join(f"v{i + 1} = Relu(v{i})" for i in range(30))
    model = parsed(
        f"""g (float[1] v0) => (float[1] y) {{
            k = Constant<value_floats = [2.0]>() w = Neg(k) {chain} y = Mul(v30, w) }}"""
    )
    boxes = outline(ScopeTree(model._graph), ()).boxes
    assert [box.part.node.op_type for box in boxes[1:-1]] == [*["Relu"] * 30, "Neg", "Mul"]


@pytest.mark.parametrize(
    ("names", "scope"),
    [
        (["/layer1/layer1.0/conv/Conv", "/layer1/layer1.0/Add", "/fc/Gemm"], "layer1.0"),
        (["net/dense/MatMul;net/dense/BiasAdd", "net/dense/Relu", "net/Softmax"], "net.dense"),
        (["features.0.conv", "features.0.act", "head"], "features.0"),
        (["gelu1/Erf", "gelu1", "dense1"], "gelu1"),
    ],
)
def test_scopes_come_from_the_names_of_each_exporter(names, scope):
    assert between_ends(named_nodes(names)) == [{scope: names[:2]}, names[2]]


def test_scopes_come_from_the_modules_that_nodes_record():
    proto = proto_of("g (float[2] x) => (float[2] y) { a = Neg(x) b = Abs(a) y = Exp(b) }")
    for node, module in zip(proto.graph.node, ["block", "block", "head"], strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", module, "op"]))
    assert between_ends(wb.load(proto)) == [{"block": ["Neg_0", "Abs_1"]}, "Exp_2"]


def test_a_scope_is_split_only_where_the_data_leaves_it_and_comes_back():
    names = ["a/1", "a/2", "b", "a/3", "a/4"]
    assert between_ends(named_nodes(names)) == [{"a": names[:2]}, "b", {"a": names[3:]}]
    beside = named_nodes(names, {2: [-1], 3: [1, 2]})
    assert between_ends(beside) == ["b", {"a": ["a/1", "a/2", "a/3", "a/4"]}]


@given(st.data())
def test_any_folding_shows_each_node_once_and_arrows_that_run_forward(data):
    scopes = data.draw(st.lists(st.text("ab", max_size=3), min_size=1, max_size=14))
    names = ["/".join([*scope, f"n{i}"]) for i, scope in enumerate(scopes)]
    reads = {i: data.draw(st.sets(st.integers(-1, i - 1), min_size=1)) for i in range(len(names))}
    tree = ScopeTree(named_nodes(names, reads)._graph, widest=10)
    unfolded = {part for part in tree.parts if part.children and data.draw(st.booleans())}
    boxes, arrows, _ = outline(tree, unfolded)
    homes = [(node.name, index) for index, box in enumerate(boxes) for node in box.part.nodes()]
    assert sorted(name for name, _ in homes) == sorted(names)
    home = [*(dict(homes)[name] for name in names), 0]  # the input is at -1
    expected = {(home[j], home[i]) for i in reads for j in reads[i] if home[j] != home[i]}
    assert {arrow[:2] for arrow in arrows[:-1]} == expected
    assert all(arrow.source < arrow.target for arrow in arrows)


def test_small_graphs_start_unfolded_and_large_ones_as_their_layers():
    small, large = (ScopeTree(layered(count)._graph) for count in (2, 20))
    assert not any(part.children for part in small.visible(small.overview(40)))
    shown = [part.name for part in large.visible(large.overview(40))]
    assert shown[1:-1] == [f"encoder.layer.{i}" for i in range(20)]


def test_subgraphs_and_functions_show_what_they_read_from_outside():
    tree = ScopeTree(parsed(CONTROL_FLOW)._graph)
    folded = {("x", "square"), ("square", "choose"), ("x", "choose"), ("x", "repeat")}
    assert links(tree, ()) >= folded
    inside = {("x", "p"), ("Tanh_1", "square"), ("square", "Relu_0"), ("x", "elu")}
    looped = {("n", "i"), ("choose", "v"), ("v", "MatMul_1"), ("x", "MatMul_1")}
    assert links(tree, tree.overview(100)) >= inside | looped | {("c", "choose")}
    assert [(part.name, part.owner) for part in tree.search("ELU_0")] == [("Relu_0", "choose")]


def test_counts_are_abbreviated_to_three_digits():
    counts = 0, 999, 1000, 397_510, 999_999, 1_254_000_000
    assert [*map(abbreviated, counts)] == ["0", "999", "1k", "398k", "1M", "1.25G"]
