import numpy as np
import pytest

import workbench as wb
from tests.graph.support import load, saved, subgraph, valid_proto
from tests.support import assert_close, floats, ints, node

X, W = floats(4, 4), floats(4, 6)
FEEDS = {"x": X}


def as_if_trained(model):
    factors = {name: p for name, p in model.parameters.items() if name.endswith("lora_B")}
    return model.with_parameters({name: floats(*p.shape) for name, p in factors.items()})


def trainable(model):
    return [name for name, parameter in model.parameters.items() if parameter.trainable]


def two_layers(opset=21):
    nodes = [
        node("MatMul", ["x", "a.weight"], ["h"]),
        node("Tanh", ["h"], ["t"]),
        node("Gemm", ["t", "b.weight", "b.bias"], ["y"], transB=1),
    ]
    tensors = {"a.weight": W, "b.weight": floats(3, 6), "b.bias": floats(3)}
    return valid_proto(nodes, FEEDS, tensors, opset=opset)


@pytest.mark.parametrize("opset", [7, 21])
def test_adapters_start_idle_and_are_merged_into_the_sources_graph(tmp_path, opset):
    proto = two_layers(opset)
    model = load(proto).with_lora(2, alpha=6)
    assert_close(model.run(X), load(proto).run(X), 0)
    assert trainable(model) == ["a.lora_A", "a.lora_B", "b.lora_A", "b.lora_B"]

    model = as_if_trained(model)
    merged = saved(model, proto, FEEDS, tmp_path)
    assert [(n.op_type, n.input, n.output) for n in merged.graph.node] == [
        (n.op_type, n.input, n.output) for n in proto.graph.node
    ]
    assert trainable(load(merged)) == ["a.weight", "b.weight", "b.bias"]
    a, b = (model.parameters[f"a.lora_{part}"].value for part in "AB")
    assert_close(load(merged).parameters["a.weight"].value, W + 3 * a @ b)


def test_a_weight_that_is_read_in_every_way_is_merged_once(tmp_path):
    nodes = [
        node("Gemm", ["x", "w"], ["a"], transA=1, alpha=0.5),
        node("Gemm", ["a", "w"], ["b"], transB=1),
        node("MatMul", ["b", "w"], ["c"]),
        node("Transpose", ["w"], ["turned"]),
        node("MatMul", ["c", "turned"], ["y"]),
    ]
    proto = valid_proto(nodes, FEEDS, {"w": W})
    merged = saved(as_if_trained(load(proto).with_lora(2)), proto, FEEDS, tmp_path)
    assert list(load(merged).parameters) == ["w"]


def test_merging_leaves_a_tied_embedding_as_it_was(tmp_path):
    nodes = [
        node("Gather", ["w", "x"], ["h"]),
        node("Transpose", ["w"], ["turned"]),
        node("MatMul", ["h", "turned"], ["y"]),
    ]
    proto = valid_proto(nodes, feeds := {"x": ints(0, 3)}, {"w": W})
    merged = saved(as_if_trained(load(proto).with_lora(2)), proto, feeds, tmp_path)
    assert_close(load(merged).parameters["w"].value, W, 0)


def test_a_product_in_a_subgraph_is_adapted(tmp_path):
    a, b = (subgraph([node("MatMul", ["x", "w"], [y])], {}, {y: "f"}) for y in "ab")
    feeds = {"x": X, "flag": np.array(True)}
    nodes = [node("If", ["flag"], ["y"], then_branch=a, else_branch=b)]
    proto = valid_proto(nodes, feeds, {"w": W})
    model = as_if_trained(load(proto).with_lora(2))
    assert abs(model.run(feeds)["y"] - X @ W).max() > 0.1
    saved(model, proto, feeds, tmp_path)


@pytest.mark.parametrize("head_first", [True, False])
def test_a_new_head_trains_beside_the_adapters_in_either_order(tmp_path, head_first):
    model = load(proto := two_layers())
    model = model.replace_head(5).with_lora(2) if head_first else model.with_lora(2).replace_head(5)
    assert trainable(model) == ["b.weight", "b.bias", "a.lora_A", "a.lora_B"]
    saved(as_if_trained(model), proto, FEEDS, tmp_path)


def test_targets_choose_matrices_and_the_seed_decides_their_start():
    model = load(two_layers())
    assert trainable(model.with_lora(1, targets="b.*")) == ["b.lora_A", "b.lora_B"]
    a, b, c = (model.with_lora(1, seed=seed).parameters["a.lora_A"].value for seed in (0, 0, 1))
    assert (a == b).all()
    assert (a != c).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rank": 0}, "rank must be"),
        ({"rank": 1, "alpha": float("nan")}, "alpha must be"),
        ({"rank": 1, "targets": "c*"}, "matches no"),
        ({"rank": 1, "targets": "b.bias"}, "needs a matrix"),
        ({"rank": 1, "targets": []}, "empty"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        load(two_layers()).with_lora(**arguments)


def test_adapters_are_not_stacked():
    with pytest.raises(wb.WorkbenchError, match="adapters already"):
        load(two_layers()).with_lora(1).with_lora(1)
