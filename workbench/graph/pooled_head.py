"""Turns an encoder or a backbone into a classifier."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array, is_float
from workbench.errors import ModelError
from workbench.graph.building import Builder, discard, fresh_weight
from workbench.graph.contents import values_by_name
from workbench.graph.flows import Flows
from workbench.graph.graph import Graph
from workbench.graph.heads import record_head
from workbench.graph.types import shape_of

_OUTPUT = "logits"
_CHANNELS_FIRST = {"AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "MaxPool"}
_CHANNELS_LAST = {"Gather", "LayerNormalization", "MatMul", "RMSNormalization"}
_CHANGE_RANK = {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}


def with_pooled_head(
    graph: Graph, classes: int, seed: int, example: Mapping[str, Array]
) -> ir.Model:
    """A dense layer on the first output. `example` holds the feeds and that output of one run."""
    copy = graph.ir.clone()
    outputs, builder = list(copy.graph.outputs), Builder(copy)
    features = outputs[0]
    sample = example[features.name or ""]
    if not isinstance(sample, np.ndarray) or not is_float(sample.dtype) or sample.ndim < 2:
        raise ModelError(
            f"The first output, {features.name!r}, holds no float features for each sample. Cut "
            "the model at its features with cut(name), then call replace_head."
        )
    channels = _channel_axis(features, sample.ndim, Flows(copy))
    batch = _batch_axis(copy.graph, example, channels)
    pooled, others = features, [a for a in range(sample.ndim) if a not in (batch, channels)]
    if (others, channels) == ([1], 2) and (mask := _token_mask(copy.graph, example)):
        pooled = _masked_mean(builder, features, mask, sample)
    elif others:
        pooled = builder.node("head", "ReduceMean", features, axes=others, keepdims=0)

    width = sample.shape[channels]
    fresh = fresh_weight(np.random.default_rng(seed), (classes, width), width, sample.dtype)
    weight = builder.initializer("head.weight", fresh)
    bias = builder.initializer("head.bias", np.zeros(classes, sample.dtype))
    logits = builder.node("head", "Gemm", pooled, weight, bias, transB=1)
    if _OUTPUT in graph.values:
        values = values_by_name(copy.graph)
        values[_OUTPUT].name = builder.fresh(_OUTPUT)
    logits.name, logits.type = _OUTPUT, ir.TensorType(ir.DataType.from_numpy(sample.dtype))
    declared = shape_of(features)
    logits.shape = ir.Shape([declared[batch] if declared else None, classes])
    copy.graph.outputs[:] = [logits]
    discard(outputs)
    record_head(copy, graph, [weight.name or "", bias.name or ""])
    return copy


def _channel_axis(features: ir.Value, rank: int, flows: Flows) -> int:
    """Where the last layer put its channels, after any transposition since."""
    axes, node = list(range(rank)), features.producer()
    while rank > 2 and node is not None and node.op_type not in _CHANGE_RANK:
        if node.op_type in _CHANNELS_FIRST:
            return axes.index(1)
        if node.op_type in _CHANNELS_LAST:
            return axes.index(rank - 1)
        if node.op_type == "Transpose":
            order = node.attributes.get_ints("perm", range(rank)[::-1])
            if len(order) != rank:
                break
            axes = [order[axis] for axis in axes]
        source = next(filter(flows.carries_data, node.inputs), None)
        node = source.producer() if source else None
    return 2 if rank == 3 else 1


def _batch_axis(graph: ir.Graph, example: Mapping[str, Array], channels: int) -> int:
    """The second, if the model has put time first."""
    feeds = (example[x.name or ""] for x in graph.inputs if x.name in example)
    size = next((len(feed) for feed in feeds if np.ndim(feed)), None)
    shape = example[graph.outputs[0].name or ""].shape
    return int(channels != 1 and shape[0] != size and shape[1] == size)


def _token_mask(graph: ir.Graph, example: Mapping[str, Array]) -> ir.Value | None:
    tokens = example[graph.outputs[0].name or ""].shape[:2]
    masks = (x for x in graph.inputs if "mask" in (x.name or "").lower() and x.name in example)
    fitting = [x for x in masks if example[x.name or ""].shape == tokens]
    return min(fitting, key=lambda x: x.name != "attention_mask", default=None)


def _masked_mean(builder: Builder, tokens: ir.Value, mask: ir.Value, sample: Array) -> ir.Value:
    # PyTorch's key_padding_mask marks the padding; all other masks mark the tokens.
    if mask.dtype == ir.DataType.BOOL and "pad" in (mask.name or "").lower():
        mask = builder.node("head", "Not", mask)
    present = builder.node("head", "Cast", mask, to=int(ir.DataType.from_numpy(sample.dtype)))
    count = builder.node("head", "ReduceSum", present, axes=[1], keepdims=1)
    one = builder.initializer("head/fewest_tokens", np.ones((), sample.dtype))
    shares = builder.node("head", "Div", present, builder.node("head", "Max", count, one))
    parts = builder.node("head", "Mul", tokens, builder.node("head", "Unsqueeze", shares, axes=[2]))
    return builder.node("head", "ReduceSum", parts, axes=[1], keepdims=0)
