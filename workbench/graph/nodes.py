"""What a node reads: its attributes, and values from outside its subgraphs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array

_Type = ir.AttributeType
_OF_GRAPHS = _Type.GRAPH, _Type.GRAPHS


def array_of(tensor: ir.TensorProtocol) -> Array:
    """Strings come as Python's, in an array of objects."""
    if tensor.dtype != ir.DataType.STRING:
        return tensor.numpy()
    assert isinstance(tensor, ir.StringTensor)
    texts = [text.decode(errors="surrogateescape") for text in tensor.string_data()]
    return np.array(texts, object).reshape(tensor.shape.numpy())


def stored_array(initializer: ir.Value) -> Array:
    assert initializer.const_value is not None
    return array_of(initializer.const_value)


def plain_value(attribute: ir.Attr) -> Any:
    """A number, string, array or list of them. A graph or a type stays as `onnx_ir` has it."""
    if attribute.type == _Type.TENSOR:
        return array_of(attribute.value)
    if attribute.type == _Type.TENSORS:
        return [array_of(tensor) for tensor in attribute.value]
    return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value


def constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """As `ir.convenience.get_const_tensor`, whose check of a Constant's tensor is very slow."""
    node = value.producer()
    if node is not None and (node.domain, node.op_type) == ("", "Constant"):
        attribute = node.attributes.get("value")
        if attribute is not None and attribute.type == _Type.TENSOR:
            tensor: ir.TensorProtocol | None = attribute.value
            return tensor
    return ir.convenience.get_const_tensor(value)


def subgraphs_of(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.data.values():  # several times as quick as their own view
        if attribute.type in _OF_GRAPHS and not attribute.is_ref():
            yield from [attribute.value] if attribute.type == _Type.GRAPH else attribute.value


def values_read(node: ir.Node) -> Iterator[ir.Value]:
    """Its inputs, and all that its subgraphs use, their own values included."""
    yield from filter(None, node.inputs)
    for graph in subgraphs_of(node):
        yield from graph.outputs
        for inner in graph:
            yield from values_read(inner)
