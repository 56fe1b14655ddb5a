"""Finds what runs a node: a local function, a registered operator, or the specification's body."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

import workbench.operators  # noqa: F401 - registers them
from workbench.graph.contents import Opsets, opset_of
from workbench.graph.io.schemas import find_schema
from workbench.operators.registry import Operator, find_operator
from workbench.primitives.tensor import Tensor


def resolve(
    model: ir.Model, node: ir.Node, opsets: Opsets
) -> ir.Function | Operator | onnx.defs.OpSchema | None:
    opset = opset_of(opsets, node.domain)
    if (function := model.functions.get(node.op_identifier())) is not None:
        return function
    return find_operator(node.domain, node.op_type, opset) or schema_with_body(
        node.domain, node.op_type, opset
    )


def schema_with_body(domain: str, name: str, opset: int) -> onnx.defs.OpSchema | None:
    schema = find_schema(domain, name, opset)
    has_body = schema and (schema.has_function or schema.has_context_dependent_function)
    return schema if has_body else None


def specified_body(
    schema: Any, node: ir.Node, attributes: Mapping[str, ir.Attr], inputs: Sequence[Any]
) -> ir.Function:
    """The function by which the specification defines this use of an operator."""
    if schema.has_context_dependent_function:
        ins, outs = ([(v and v.name) or "" for v in side] for side in (node.inputs, node.outputs))
        call = onnx.helper.make_node(node.op_type, ins, outs, domain=node.domain)
        for name, attribute in attributes.items():
            call.attribute.append(ir.serde.serialize_attribute(attribute))
            call.attribute[-1].name = name
        content = schema.get_context_dependent_function_with_opset_version(
            max(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [_type_proto(value).SerializeToString() for value in inputs],
        )
    else:
        content = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    body = onnx.FunctionProto.FromString(content)
    if not body.node:
        raise ValueError("the specification does not define it for them")
    del body.attribute[:]
    for name, declared in schema.attributes.items():
        if declared.default_value.type:
            body.attribute_proto.append(declared.default_value)
            body.attribute_proto[-1].name = name
    return ir.serde.deserialize_function(body)


def _type_proto(value: Any) -> onnx.TypeProto:
    if isinstance(value, Tensor):
        return onnx.helper.make_tensor_type_proto(ir.DataType.from_numpy(value.dtype), value.shape)
    if isinstance(value, list) and value:
        return onnx.helper.make_sequence_type_proto(_type_proto(value[0]))
    return onnx.TypeProto()
