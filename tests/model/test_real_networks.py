"""Whole published networks, against onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.support import assert_close, download, floats, make_proto, run_onnxruntime

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def with_random_weights(path):
    """These files make each weight with ConstantOfShape. The result ends at the logits."""
    proto, random = onnx.load(path), np.random.default_rng(0)
    graph = proto.graph
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    makers = [node for node in graph.node if node.op_type == "ConstantOfShape"]
    factors = {name for node in graph.node if node.op_type == "Mul" for name in node.input}
    factors |= {
        n.input[0] for n in graph.node if n.op_type == "Unsqueeze" and n.output[0] in factors
    }
    factors |= {x for n in graph.node if n.op_type == "BatchNormalization" for x in n.input[1::3]}
    for node in makers:
        shape = shapes[node.input[0]]
        values = random.random(shape, np.float32) - 0.5
        values *= np.sqrt(20 / np.prod(shape[1:])) if shape[1:].prod() > 1 else 0.2
        values += node.output[0] in factors  # scales and variances lie around 1
        graph.initializer.append(numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    proto.ir_version = 4
    if graph.node[-1].op_type == "Softmax":
        graph.node[-1].CopyFrom(
            onnx.helper.make_node("Identity", graph.node[-1].input, graph.node[-1].output)
        )
    return proto


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem.removeprefix("light_"))
def test_the_classic_image_networks_give_onnxruntimes_logits(path):
    assert len(LIGHT) == 9
    proto = with_random_weights(path)
    with wb.load(proto) as model:
        ((name, declared),) = model.inputs.items()
        feeds = {name: floats(*declared.shape)}
        (logits,), (expected,) = model.run(feeds).values(), run_onnxruntime(proto, feeds).values()
        (other,) = model.run({name: -feeds[name]}).values()
    error = abs(logits - expected).max()
    assert error < 1e-4 * abs(expected).max()
    assert error < 0.01 * abs(logits - other).max(), "the logits hardly depend on the image"


def sentences(batch, length):
    random = np.random.default_rng(length)
    mask = np.arange(length) < random.integers(1 + length // 2, length + 1, (batch, 1))
    ids = random.integers(1000, 30_000, (batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}


@pytest.mark.download
def test_minilm_matches_onnxruntime_wholly_on_the_executable():
    path = download("onnx/model.onnx")
    model = wb.load(path)
    for batch, length in [(1, 1), (1, 128), (3, 17), (8, 40)]:
        feeds = sentences(batch, length)
        (ours,), (theirs,) = model.run(feeds).values(), run_onnxruntime(path, feeds).values()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)
        assert model.profile(feeds).numpy_steps == []


@pytest.mark.download
def test_quantised_minilm_gives_nearly_onnxruntimes_embeddings():
    path = download("onnx/model_quantized.onnx")
    model = wb.load(path)
    for batch, length in [(1, 64), (3, 17)]:
        feeds = sentences(batch, length)
        results = (*model.run(feeds).values(), *run_onnxruntime(path, feeds).values())
        ours, theirs = ((y * feeds["attention_mask"][..., None]).sum(1) for y in results)
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        assert ((ours * theirs).sum(1) / lengths).min() >= 0.98


@pytest.mark.download
def test_quantised_minilm_agrees_node_by_node_on_equal_inputs():
    proto, feeds = onnx.load(download("onnx/model_quantized.onnx")), sentences(2, 9)
    graph = proto.graph
    inner = {name for node in graph.node for name in node.output} - {y.name for y in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    values = {**feeds, **run_onnxruntime(proto, feeds)}
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        inputs = {name: values[name] for name in node.input if name in values}
        constants = {name: weights[name] for name in node.input if name in weights}
        expected = {name: values[name] for name in node.output}
        outputs = [(name, y.dtype) for name, y in expected.items()]
        alone = make_proto([node], inputs, outputs, constants, opset=proto.opset_import[0].version)
        assert_close(wb.load(alone).run(inputs), expected)
