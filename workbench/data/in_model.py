"""A schema in an .onnx file: the scaling as nodes, and the rest as metadata."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array, is_float
from workbench.data.scaling import Scaling
from workbench.data.schema import KEEP_GAPS, Schema, are_places, names_in
from workbench.errors import FeedError, ModelError
from workbench.graph.building import Builder
from workbench.graph.graph import Graph
from workbench.graph.io.training_info import drop_if_it_computes_with
from workbench.graph.metadata import CLASS_NAMES, DATA_SCHEMA, FEATURE_NAMES, STANDARDIZES_INPUT
from workbench.graph.nodes import values_read
from workbench.graph.types import TensorType, format_shape

_KEEP_FEATURES = ("Cast", "Identity", "Imputer")


def schema_of(graph: Graph) -> Schema:
    schema = Schema()
    with suppress(ValueError):
        schema = Schema.from_data(_stored(graph, DATA_SCHEMA, dict) or {})
    labels = names_in(graph.classifier.labels)
    schema = replace(
        schema,
        features=names_in(_stored(graph, FEATURE_NAMES, list)),
        classes=names_in(_stored(graph, CLASS_NAMES, list))
        or (None if are_places(labels or ()) else labels),
    )
    if takes_nan(graph):
        schema = replace(schema, conventions={"missing": KEEP_GAPS, **schema.conventions})
    scaling = _scaling_in(graph)
    if scaling or STANDARDIZES_INPUT in graph.ir.metadata_props:
        return replace(schema, scaling=scaling, knows_scaling=True, scales_itself=True)
    return schema


def takes_nan(graph: Graph) -> bool:
    """Whether the model fills in missing values by itself."""
    return any(node.op_type in ("Imputer", "IsNaN") for node in graph.nodes)


def _stored(graph: Graph, key: str, kind: type) -> Any:
    """None also where another tool uses the same key."""
    try:
        value = json.loads(graph.ir.metadata_props.get(key, "null"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, kind) else None


def input_of(graph: Graph) -> tuple[str, TensorType] | None:
    """The one input that the prediction is made from, if there is just one."""
    names = [
        name for name in graph.needed_for([graph.classifier.scores])[1] if name in graph.inputs
    ]
    declared = graph.inputs[names[0]] if len(names) == 1 else None
    return (names[0], declared) if isinstance(declared, TensorType) else None


def _scaling_in(graph: Graph) -> Scaling | None:
    """scikit-learn's Scaler, or a Sub and a Div by fixed numbers.

    Before images, another tool's Sub and Div may expect shades up to 255, so they do not count.
    """
    if (found := input_of(graph)) is None:
        return None
    rank, node = len(found[1].shape or ()), _only_reader(graph.values[found[0]])
    while node and node.op_type in _KEEP_FEATURES:
        node = _only_reader(node.outputs[0])
    if node and node.op_type == "Scaler":
        offset, scale = (node.attributes.get_floats(name) for name in ("offset", "scale"))
        with np.errstate(divide="ignore"):
            return Scaling(np.array(offset or [0], FLOAT32), 1 / np.array(scale or [1], FLOAT32))
    if node is None or (rank != 2 and STANDARDIZES_INPUT not in graph.ir.metadata_props):
        return None
    mean = _operand(graph, node, "Sub", rank)
    std = _operand(graph, _only_reader(node.outputs[0]), "Div", rank)
    return None if mean is None or std is None else Scaling(mean, std)


def _only_reader(value: ir.Value) -> ir.Node | None:
    uses = [use for use in value.uses() if use.node.op_type != "Shape"]
    return uses[0].node if len(uses) == 1 and uses[0].idx == 0 and uses[0].node.outputs else None


def _operand(graph: Graph, node: ir.Node | None, operator: str, rank: int) -> Array | None:
    value = node.inputs[1] if node and node.op_type == operator and len(node.inputs) == 2 else None
    tensor = ir.convenience.get_const_tensor(value) if value else None
    if not node or not value or tensor is None or value.name in graph.trained_by_default:
        return None
    array = np.array(tensor.numpy(), np.float64 if tensor.dtype.itemsize > 4 else FLOAT32, ndmin=1)
    if (axis := node.attributes.get_int("axis")) is not None:  # before opset 7
        return array.reshape(-1, *[1] * (rank - axis - 1))
    return array[0] if array.ndim == rank > 1 and len(array) == 1 else array


def with_schema(graph: Graph, schema: Schema, *, takes_raw: bool = True) -> ir.Model:
    """Unless it `takes_raw` features, the scaling is only described, for readers to apply."""
    model, scaling = graph.ir.clone(), schema.feed_scaling
    if scaling and takes_raw:
        _prepend(model, _scalable_input(graph, scaling), scaling)
        model.metadata_props[STANDARDIZES_INPUT] = "true"
    rest = schema.as_data()
    if (takes_raw and schema.scaling) or schema.scales_itself:
        rest.pop("scaling", None)
    parts = {FEATURE_NAMES: rest.pop("features", None), CLASS_NAMES: rest.pop("classes", None)}
    for key, part in {**parts, DATA_SCHEMA: rest}.items():
        if part:
            model.metadata_props[key] = json.dumps(part)
        elif _stored(graph, key, list if key in parts else dict):
            del model.metadata_props[key]
    return model


def _scalable_input(graph: Graph, scaling: Scaling) -> str:
    if (found := input_of(graph)) is None or not is_float(found[1].dtype):
        raise ModelError("Scaling can only go into a model that has one input, of floats.")
    name, declared = found
    if declared.shape is not None and not scaling.fits(declared.shape):
        raise FeedError(
            f"The data's scaling does not fit the model's input, {format_shape(declared.shape)}. "
            "Pass the dataset that it was trained on."
        )
    return name


def _prepend(model: ir.Model, name: str, scaling: Scaling) -> None:
    raw = next(value for value in model.graph.inputs if value.name == name)
    own, readers = raw.dtype, list(raw.uses())
    assert own is not None
    rank = len(raw.shape) if raw.shape else scaling.mean.ndim + 1
    drop_if_it_computes_with(model, name)
    builder = Builder(model)
    builder.before = next(iter(model.graph), None)
    if scaling.mean.dtype == np.float64:  # the digits would be lost on the way in
        raw.type = ir.TensorType(ir.DataType.DOUBLE)
    elif own.itemsize < 4 and _blurs(own, scaling):
        raw.type = ir.TensorType(ir.DataType.FLOAT)
    wide = ir.DataType.DOUBLE if raw.dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    x = raw if wide == raw.dtype else builder.node("scaling", "Cast", raw, to=wide)
    for operator, numbers in [("Sub", scaling.mean), ("Div", scaling.std)]:
        x = builder.with_constant("scaling", operator, x, numbers.astype(wide.numpy()), rank)
    x = x if wide == own else builder.node("scaling", "Cast", x, to=own)
    for node, index in readers:
        node.replace_input_with(index, x)


def _blurs(dtype: ir.DataType, scaling: Scaling) -> bool:
    """Whether a 16-bit float rounds a raw feature by a hundredth of its deviation, or overflows."""
    limits = ml_dtypes.finfo(dtype.numpy())  # type: ignore[no-untyped-call]
    largest = np.abs(scaling.mean) + 4 * scaling.std
    error = largest * float(limits.eps) / 2
    return bool((error > scaling.std / 100).any() or (4 * largest > float(limits.max)).any())


def with_classes_if_scored(source: Graph, cut: ir.Model, scores: str) -> ir.Model:
    """A model that was cut before its last layer gives features, which are no classes."""
    if CLASS_NAMES in cut.metadata_props and (first := cut.graph.outputs[0].name) in source.values:
        before, after = (
            {value.name for node in source.needed_for([name])[0] for value in values_read(node)}
            for name in (scores, first)
        )
        if not before.intersection(source.trained_by_default) <= after:
            del cut.metadata_props[CLASS_NAMES]
    return cut
