"""Turns an encoder or a backbone into a classifier."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from workbench.arrays import DType, Shape, is_float, reshaped_axis
from workbench.errors import ModelError
from workbench.graph.building import Builder, discard, fresh_weight
from workbench.graph.contents import values_by_name
from workbench.graph.flows import Flows
from workbench.graph.fused import layer_type
from workbench.graph.graph import Graph
from workbench.graph.types import shape_of
from workbench.transforms.cut import example_values
from workbench.transforms.head.last_layer import record_head

_OUTPUT = "logits"
_CHANNELS_FIRST = {"AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "MaxPool"}
_CHANNELS_LAST = {"Gather", "LayerNormalization", "MatMul", "RMSNormalization"}
_CHANGE_RANK = {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}


def with_pooled_head(graph: Graph, classes: int, seed: int, *, per_token: bool = False) -> ir.Model:
    """A dense layer on the first output: on its mean, or on each of its tokens."""
    traced = example_values(graph, list(graph.outputs)[:1])
    copy = graph.ir.clone()
    outputs, builder = list(copy.graph.outputs), Builder(copy)
    example = {name: x.shape for name, x in traced.items()}
    features, name = outputs[0], outputs[0].name or ""
    if name not in traced or not is_float(dtype := traced[name].dtype) or len(example[name]) < 2:
        raise ModelError(
            f"The first output, {features.name!r}, holds no float features for each sample. Cut "
            "the model at its features with cut(name), then call replace_head."
        )
    shape = example[name]
    channels = _channel_axis(features, example, Flows(copy))
    batch = _batch_axis(copy.graph, example, channels)
    pooled, others = features, [a for a in range(len(shape)) if a not in (batch, channels)]
    others = [] if per_token else others
    if (others, channels) == ([1], 2) and (mask := _token_mask(copy.graph, example)):
        pooled = _masked_mean(builder, features, mask, dtype)
    elif others:
        pooled = builder.node("head", "ReduceMean", features, axes=others, keepdims=0)

    width = shape[channels]
    fresh = fresh_weight(np.random.default_rng(seed), (classes, width), width, dtype)
    weight = builder.initializer("head.weight", fresh.T.copy() if per_token else fresh)
    bias = builder.initializer("head.bias", np.zeros(classes, dtype))
    if per_token:
        logits = builder.node("head", "Add", builder.node("head", "MatMul", pooled, weight), bias)
    else:
        logits = builder.node("head", "Gemm", pooled, weight, bias, transB=1)
    if _OUTPUT in graph.values:
        values = values_by_name(copy.graph)
        values[_OUTPUT].name = builder.fresh(_OUTPUT)
    logits.name, logits.type = _OUTPUT, ir.TensorType(ir.DataType.from_numpy(dtype))
    declared = shape_of(features)
    sizes = [declared[axis] if declared else None for axis in ((0, 1) if per_token else [batch])]
    logits.shape = ir.Shape([*sizes, classes])
    copy.graph.outputs[:] = [logits]
    discard(outputs)
    record_head(copy, graph, [weight.name or "", bias.name or ""])
    return copy


def _channel_axis(features: ir.Value, example: Mapping[str, Shape], flows: Flows) -> int:
    """Where the last layer put its channels, after any transposing and reshaping since."""
    shape = example[features.name or ""]
    axes, value = {axis: axis for axis in range(1, len(shape))}, features  # by their earlier place
    while len(shape) > 2 and (node := value.producer()) is not None:
        after = example.get(value.name or "", ())
        if (kind := layer_type(node)) in _CHANNELS_FIRST | _CHANNELS_LAST:
            channels = 1 if kind in _CHANNELS_FIRST else len(after) - 1
            if channels in axes:
                return axes[channels]
            break
        if (source := next(filter(flows.carries_data, node.inputs), None)) is None:
            break
        before, value = example.get(source.name or "", ()), source
        if node.op_type == "Transpose":
            order = node.attributes.get_ints("perm", range(len(after))[::-1])
            axes = {order[axis]: final for axis, final in axes.items()}
        elif node.op_type in _CHANGE_RANK:
            moved = ((reshaped_axis(after, before, axis), final) for axis, final in axes.items())
            axes = {axis: final for axis, final in moved if axis is not None}
        elif len(before) != len(after):
            break
    wide = [axis for axis in range(1, len(shape)) if shape[axis] > 1]
    return wide[0] if len(wide) == 1 else 2 if len(shape) == 3 else 1


def _batch_axis(graph: ir.Graph, example: Mapping[str, Shape], channels: int) -> int:
    """The second, if the model has put time first."""
    feeds = (example[x.name or ""] for x in graph.inputs if x.name in example)
    size = next((feed[0] for feed in feeds if feed), None)
    shape = example[graph.outputs[0].name or ""]
    return int(channels != 1 and shape[0] != size and shape[1] == size)


def _token_mask(graph: ir.Graph, example: Mapping[str, Shape]) -> ir.Value | None:
    tokens = example[graph.outputs[0].name or ""][:2]
    masks = (x for x in graph.inputs if "mask" in (x.name or "").lower())
    fitting = [x for x in masks if example.get(x.name or "") == tokens]
    return min(fitting, key=lambda x: x.name != "attention_mask", default=None)


def _masked_mean(builder: Builder, tokens: ir.Value, mask: ir.Value, dtype: DType) -> ir.Value:
    # PyTorch's key_padding_mask marks the padding; all other masks mark the tokens.
    if mask.dtype == ir.DataType.BOOL and "pad" in (mask.name or "").lower():
        mask = builder.node("head", "Not", mask)
    present = builder.node("head", "Cast", mask, to=int(ir.DataType.from_numpy(dtype)))
    count = builder.node("head", "ReduceSum", present, axes=[1], keepdims=1)
    one = builder.initializer("head/fewest_tokens", np.ones((), dtype))
    shares = builder.node("head", "Div", present, builder.node("head", "Max", count, one))
    parts = builder.node("head", "Mul", tokens, builder.node("head", "Unsqueeze", shares, axes=[2]))
    return builder.node("head", "ReduceSum", parts, axes=[1], keepdims=0)
