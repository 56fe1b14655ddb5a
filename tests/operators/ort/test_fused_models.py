"""Whole models with fused nodes: what trains in them, and how they are edited and exported."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graph.support import subgraph
from tests.operators.ort.contrib import Draw, contrib, contrib_proto
from tests.support import assert_close, floats, ints, node, run_onnxruntime
from workbench.analysis.parameters.uses import fresh_values, unit_axis
from workbench.errors import ModelError
from workbench.model.model import graph_of

IDS = Draw(0).ints(0, 19, 6, 5)
TEXT = {"ids": IDS, "attention_mask": np.int32(np.arange(5) < np.c_[[5, 3, 2, 5, 4, 1]])}


def trainable(model):
    return {name for name, parameter in model.parameters.items() if parameter.trainable}


def encoder():
    """And its weights. Biases are zero and scales one, as in a fresh model."""
    matrices = {"words": (20, 8), "places": (9, 8), "qkv": (8, 24), "up": (8, 16), "down": (16, 8)}
    weights = {name: floats(*shape) / 3 for name, shape in matrices.items()}
    weights |= {name: np.ones(8, "f") for name in ("gamma", "scale")}
    biases = {"beta": 8, "qkv_bias": 24, "up_bias": 16, "down_bias": 8, "shift": 8}
    weights |= {name: np.zeros(size, "f") for name, size in biases.items()}
    embedded = ["ids", "", "words", "places", "", "gamma", "beta", "attention_mask"]
    nodes = [
        contrib("EmbedLayerNormalization", embedded, ["x", "lengths"]),
        contrib("Attention", ["x", "qkv", "qkv_bias", "lengths"], ["a"], num_heads=2),
        contrib("FusedMatMul", ["a", "up"], ["u"], alpha=0.5),
        contrib("BiasGelu", ["u", "up_bias"], ["g"]),
        node("MatMul", ["g", "down"], ["d"]),
        contrib("SkipLayerNormalization", ["d", "x", "scale", "shift", "down_bias"], ["y"]),
    ]
    return contrib_proto(nodes, TEXT, ["y"], weights, free=2), weights


def test_an_encoders_weights_train_and_start_afresh_as_their_layers_would():
    proto, weights = encoder()
    model = wb.load(proto)
    assert trainable(model) == set(weights)
    graph, random = graph_of(model), np.random.default_rng(0)
    for name, array in weights.items():
        fresh = fresh_values(graph, name, random)
        assert np.array_equal(fresh, array) if array.ndim == 1 else fresh.std() > 0.1
    assert unit_axis(graph, "qkv") == 1


def test_rotary_tables_and_masks_are_no_parameters():
    angles, x = np.outer(np.arange(9), floats(8)).astype("f"), {"x": floats(1, 4, 48)}
    constants = {"cos": np.cos(angles), "sin": np.sin(angles), "last": np.int32([3])}
    constants |= {"total": np.int32(4), "mask": np.triu(np.full((1, 1, 4, 4), -1e9, "f"), 1)}
    weights = {"scale": 1 + floats(48), "sink": floats(1), "relative": floats(1, 1, 4, 4)}
    weights["gamma"] = 1 + floats(16)
    grouped = ["n", "", "", "", "", "last", "total", "cos", "sin", "", "mask", "sink"]
    heads = {"num_heads": 1, "kv_num_heads": 1}
    nodes = [
        node("SimplifiedLayerNormalization", ["x", "scale"], ["n"]),
        contrib("GroupQueryAttention", grouped, ["a", "k", "v"], do_rotary=1, **heads),
        contrib("RotaryEmbedding", ["a", "last", "cos", "sin"], ["r"]),
        contrib("MultiHeadAttention", [*"rra", "", "", "relative"], ["m"], num_heads=1),
        contrib("SkipSimplifiedLayerNormalization", ["m", "a", "gamma"], ["y"]),
    ]
    model = wb.load(contrib_proto(nodes, x, ["y"], constants | weights))
    assert trainable(model) == set(model.parameters) == set(weights)


def test_the_standard_attention_has_no_weights():
    feeds, memory = {"q": floats(1, 2, 3, 4)}, {"k": floats(1, 2, 5, 4), "v": floats(1, 2, 5, 3)}
    nodes = [node("Attention", [*"qkv"], ["y"])]
    assert not wb.load(contrib_proto(nodes, feeds, ["y"], memory, opset=23)).parameters


@pytest.mark.parametrize("rank", [0, 2])
def test_an_encoder_takes_a_head_trains_and_exports_its_fused_nodes(rank, tmp_path):
    proto, weights = encoder()
    model = wb.load(proto).replace_head(3)
    if rank:
        model = model.with_lora(rank, alpha=6)
        weights = {f"{name}.lora_{x}" for name in ("qkv", "up", "down") for x in "AB"}
    assert trainable(model) == {*weights, "head.weight", "head.bias"}

    session = wb.TrainingSession(model, optimizer=wb.Adam(lr=0.02))
    losses = [session.step({**TEXT, "labels": np.arange(6) % 3}) for _ in range(30)]
    assert losses[-1] < losses[0] / 4
    assert all((session.parameters[n].value != model.parameters[n].value).any() for n in weights)

    session.export(path := tmp_path / "tuned.onnx")
    assert_close(run_onnxruntime(path, TEXT), session.to_model().run(TEXT))
    exported = [n.op_type for n in onnx.load(path).graph.node]
    assert exported[:6] == [n.op_type for n in proto.graph.node]


@pytest.mark.parametrize("transB", [0, 1])
def test_an_adapter_acts_before_a_fused_activation(transB, tmp_path):
    feeds, w = {"x": floats(5, 4)}, floats(4, 6)
    nodes = [
        contrib("FusedGemm", ["x", "w"], ["a"], activation="Tanh", transB=transB),
        node("Transpose", ["w"], ["turned"]),
        contrib("FusedGemm", ["a", "turned"], ["y"], activation="Tanh", transB=transB),
    ]
    proto = contrib_proto(nodes, feeds, ["y"], {"w": w.T if transB else w})
    model = wb.load(proto).with_lora(2, alpha=1).with_parameters({"w.lora_B": floats(2, 6)})
    w = w + model.parameters["w.lora_A"].value @ floats(2, 6) / 2
    expected = {"y": np.tanh(np.tanh(feeds["x"] @ w) @ w.T)}
    assert_close(model.run(feeds), expected)
    model.save(tmp_path / "merged.onnx")
    assert_close(run_onnxruntime(tmp_path / "merged.onnx", feeds), expected)


def test_a_layer_before_a_fused_one_is_not_taken_for_the_head():
    nodes = [
        node("MatMul", ["x", "first"], ["h"]),
        contrib("FusedGemm", ["h", "last"], ["y"], activation="Sigmoid"),
    ]
    weights = {"first": floats(4, 6), "last": floats(6, 2)}
    with pytest.raises(ModelError, match=r"\(FusedGemm\), which is not one float Gemm"):
        wb.load(contrib_proto(nodes, {"x": floats(5, 4)}, ["y"], weights)).replace_head(3)


def test_a_pooled_head_finds_the_channels_of_a_fused_convolution():
    nodes = [contrib("FusedConv", ["x", "w", "b"], ["y"], activation="Relu")]
    weights = {"w": floats(5, 2, 3), "b": floats(5)}
    model = wb.load(contrib_proto(nodes, {"x": floats(3, 2, 9)}, ["y"], weights)).replace_head(4)
    assert trainable(model) == {"w", "b", "head.weight", "head.bias"}
    assert model.parameters["head.weight"].shape == (4, 5)


def test_a_loop_and_the_nodes_around_it_can_share_their_angles():
    def turn(source, result):
        return contrib("RotaryEmbedding", [source, "at", "cos", "sin"], [result])

    inputs = {"i": np.int64, "go": bool, "state": "f"}
    steps = [turn("state", "next"), node("Identity", ["go"], ["on"])]
    body = subgraph(steps, inputs, {"on": bool, "next": "f"})
    nodes = [node("Loop", ["rounds", "", "x"], ["looped"], body=body), turn("looped", "y")]
    unrolled = [*(turn(f"x{i or ''}", f"x{i + 1}") for i in range(20)), turn("x20", "y")]
    feeds = {"x": floats(2, 3, 8), "at": ints(2)}
    feeds |= {"cos": np.cos(floats(9, 4)), "sin": np.sin(floats(9, 4))}
    model = wb.load(contrib_proto(nodes, feeds, ["y"], {"rounds": np.int64(20)}))
    plain, seed = contrib_proto(unrolled, feeds, ["y"]), floats(2, 3, 8, seed=1)
    assert_close(model.run(feeds), run_onnxruntime(plain, feeds))
    assert_close(model.gradients(feeds, seed), wb.load(plain).gradients(feeds, seed))


def test_a_text_pipeline_runs_and_trains_its_classifier():
    words = ["bad", "film", "good"]
    texts = {"text": np.array(["good film", "a bad, bad film", "", "so good"], object)}
    counting = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
    counting |= {"ngram_counts": [0], "ngram_indexes": [0, 1, 2], "pool_strings": words}
    cutting = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": "[a-z]+"}
    nodes = [
        contrib("Tokenizer", ["text"], ["tokens"], **cutting),
        node("TfIdfVectorizer", ["tokens"], ["counts"], **counting),
        node("MatMul", ["counts", "w"], ["y"]),
    ]
    proto = contrib_proto(nodes, texts, ["y"], {"w": floats(3, 2)}, free=1)
    model = wb.load(proto)
    for rows in (texts["text"], texts["text"][:1], texts["text"][2:3]):
        assert_close(model.run(rows), run_onnxruntime(proto, {"text": rows}))
    session = wb.TrainingSession(model, optimizer=wb.Adam(lr=0.2))
    losses = [session.step({**texts, "labels": ints(1, 0, 0, 1)}) for _ in range(15)]
    assert losses[-1] < losses[0] / 2
