import numpy as np
import pytest

import workbench as wb
from tests.graph.support import function, load, saved, valid_proto
from tests.support import assert_close, floats, ints, node

X, IMAGES, TOKENS = floats(2, 6), floats(2, 6, 4, 4), floats(2, 3, 6)
W, B, KERNEL = floats(6, 4), floats(4), floats(4, 6, 1, 1)
DENSE = [node("MatMul", ["x", "w"], ["p"]), node("Add", ["b", "p"], ["z"])]
CONVOLUTION = node("Conv", ["x", "w", "b"], ["z"])

HEADS = {
    "Gemm and Softmax": (
        [node("Gemm", ["x", "w", "b"], ["z"], transB=1), node("Softmax", ["z"], ["y"])],
        (X, {"w": W.T, "b": B}, (2, 5)),
    ),
    "MatMul on tokens": (
        [*DENSE, node("Sigmoid", ["z"], ["y"])],
        (TOKENS, {"w": W, "b": B}, (2, 3, 5)),
    ),
    "transposed weight": (
        [node("Transpose", ["w"], ["t"]), node("MatMul", ["x", "t"], ["y"])],
        (X, {"w": W.T}, (2, 5)),
    ),
    "one squeezed score": (
        [*DENSE, node("Reshape", ["z", "s"], ["y"])],
        (X, {"w": W[:, :1], "b": B[:1], "s": ints(-1)}, (2, 5)),
    ),
    "segmentation": (
        [CONVOLUTION, node("Identity", ["z"], ["y"])],
        (IMAGES, {"w": KERNEL, "b": B}, (2, 5, 4, 4)),
    ),
    "pooled convolution": (
        [
            CONVOLUTION,
            node("Relu", ["z"], ["r"]),
            node("GlobalAveragePool", ["r"], ["g"]),
            node("Reshape", ["g", "s"], ["f"]),
            node("Softmax", ["f"], ["y"]),
        ],
        (IMAGES, {"w": KERNEL, "b": B, "s": ints(-1, 4)}, (2, 5)),
    ),
}


@pytest.mark.parametrize("opset", [7, 21])
@pytest.mark.parametrize("kind", HEADS)
def test_the_last_layer_is_replaced_and_its_ending_and_names_stay(tmp_path, kind, opset):
    nodes, (x, tensors, shape) = HEADS[kind]
    source = load(proto := valid_proto(nodes, {"x": x}, tensors, opset=opset))
    model = source.replace_head(5)
    assert model.run(x)["y"].shape == model.outputs["y"].shape == shape
    assert list(model.parameters) == list(source.parameters)
    assert len(saved(model, proto, {"x": x}, tmp_path).graph.node) == len(nodes)
    assert source.run(x)["y"].shape != shape


def test_a_head_that_shares_its_weight_gets_one_of_its_own(tmp_path):
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("Gemm", ["h", "w"], ["y"], transB=1)]
    model = load(proto := valid_proto(nodes, {"x": X}, {"w": W})).replace_head(5)
    assert_close(model.parameters["w"].value, W, 0)
    assert model.parameters["head.weight"].shape == (5, 4)
    saved(model, proto, {"x": X}, tmp_path)


def test_a_head_inside_a_function_is_replaced(tmp_path):
    dense = function("Dense", ["a", "m"], [node("MatMul", ["a", "m"], ["out"])])
    nodes = [node("Dense", ["x", "w"], ["y"], domain="local")]
    model = load(proto := valid_proto(nodes, {"x": X}, {"w": W}, functions=[dense])).replace_head(5)
    assert model.parameters["w"].shape == (6, 5)
    saved(model, proto, {"x": X}, tmp_path)


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_an_encoder_gets_a_head_on_the_mean_of_its_unmasked_tokens(tmp_path, opset):
    feeds = {"x": TOKENS, "attention_mask": np.array([[1, 1, 0], [0, 0, 0]])}
    nodes = [*DENSE, node("Tanh", ["z"], ["y"])]
    proto = valid_proto(nodes, feeds, {"w": W, "b": B}, opset=opset, free=2)
    model = load(proto).replace_head(5)
    assert {name: t.shape for name, t in model.outputs.items()} == {"logits": ("n0", 5)}
    means = np.stack([np.tanh(TOKENS[0, :2] @ W + B).mean(0), 0 * B])
    assert_close(model.run(feeds)["logits"], means @ model.parameters["head.weight"].value.T)
    saved(model, proto, feeds, tmp_path)


@pytest.mark.parametrize("opset", [7, 21])
@pytest.mark.parametrize(
    ("x", "order"), [(IMAGES, [0, 1, 2, 3]), (IMAGES, [0, 2, 3, 1]), (IMAGES[..., 0], [0, 1, 2])]
)
def test_a_backbone_gets_a_head_on_the_mean_of_each_channel(tmp_path, x, order, opset):
    nodes = [CONVOLUTION, node("Relu", ["z"], ["r"]), node("Transpose", ["r"], ["y"], perm=order)]
    tensors = {"w": KERNEL.reshape(KERNEL.shape[: x.ndim]), "b": B}
    source = load(proto := valid_proto(nodes, {"x": x}, tensors, opset=opset))
    model = source.replace_head(5)
    means = source.run(x, "r")["r"].reshape(2, 4, -1).mean(2)
    assert_close(model.run(x)["logits"], means @ model.parameters["head.weight"].value.T)
    saved(model, proto, {"x": x}, tmp_path)


def test_no_head_is_stacked_on_probabilities():
    nodes = [node("Tanh", ["x"], ["z"], name="squash"), node("Softmax", ["z"], ["y"])]
    with pytest.raises(wb.WorkbenchError, match=r"'squash' \(Tanh\).*cut"):
        load(valid_proto(nodes, {"x": X})).replace_head(5)


def test_the_number_of_classes_is_checked():
    with pytest.raises(wb.WorkbenchError, match="classes must be a whole number"):
        load(valid_proto([node("MatMul", ["x", "w"], ["y"])], {"x": X}, {"w": W})).replace_head(0)
