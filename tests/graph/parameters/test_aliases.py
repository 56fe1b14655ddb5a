import pytest

import workbench as wb
from tests.graph.support import load
from tests.support import assert_close, floats, make_proto, node

X, W = floats(2, 3), floats(3, 3)


def chain(*names):
    """One MatMul for each node name, with the weights val_0, val_1 and so on."""
    values = ["x", *(f"h{index}" for index in range(1, len(names))), "y"]
    nodes = [
        node("MatMul", [values[i], f"val_{i}"], [values[i + 1]], name=name)
        for i, name in enumerate(names)
    ]
    return make_proto(nodes, {"x": X}, ["y"], {f"val_{i}": W + i for i in range(len(names))})


@pytest.mark.parametrize(
    ("name", "alias"),
    [
        ("/encoder/layer.5/self/query/MatMul", "encoder.layer.5.self.query.weight"),
        ("/layer2/layer2.0/downsample/downsample.0/MatMul", "layer2.0.downsample.0.weight"),
    ],
)
def test_a_node_name_gives_the_alias(name, alias):
    assert load(chain(name)).parameters.aliases == {alias: "val_0"}


def test_node_metadata_gives_the_alias():
    proto = chain("node_MatMul_3")
    scopes = "['', 'blocks.0', 'blocks.0.fc', 'linear_1']"
    proto.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert load(proto).parameters.aliases == {"blocks.0.fc.weight": "val_0"}


def test_the_bias_gives_the_alias_where_nodes_have_no_scope_and_edits_keep_it():
    nodes = [node("MatMul", ["x", "17"], ["p"]), node("Add", ["fc.bias", "p"], ["y"])]
    model = load(make_proto(nodes, {"x": X}, ["y"], {"17": W, "fc.bias": W[0]}))
    assert model.parameters.aliases == model.with_lora(1).parameters.aliases == {"fc.weight": "17"}


def test_aliases_are_unique_and_shadow_no_name():
    proto = chain("/fc/MatMul", "/fc/MatMul_1", "/other/MatMul")
    proto.graph.initializer[2].name = proto.graph.node[2].input[1] = "fc.weight"
    assert load(proto).parameters.aliases == {"fc.weight_1": "val_0", "fc.weight_2": "val_1"}


def test_an_alias_reads_and_writes_its_parameter():
    model = load(chain("/fc/MatMul"))
    assert list(model.parameters) == ["val_0"]
    assert "fc.weight" in model.parameters
    assert_close(model.with_parameters({"fc.weight": -W}).parameters["fc.weight"].value, -W)
    with pytest.raises(wb.WorkbenchError, match="twice"):
        model.with_parameters({"fc.weight": W, "val_0": W})
    with pytest.raises(wb.WorkbenchError, match=r"Did you mean 'fc\.weight'"):
        model.parameters["fc.weigth"]


def test_patterns_select_in_the_parameters_order_and_must_each_match():
    graph = load(chain("/a/query/MatMul", "/a/key/MatMul", "/b/query/MatMul"))._graph
    assert graph.match_parameters(["val_2", "*query*"]) == ["val_0", "val_2"]
    assert graph.match_parameters("a.key.weight") == ["val_1"]
    with pytest.raises(wb.WorkbenchError, match=r"'query' matches no.*try '\*query\*'"):
        graph.match_parameters(["val_0", "query"])
    with pytest.raises(wb.WorkbenchError, match="not 3"):
        graph.match_parameters([3])
