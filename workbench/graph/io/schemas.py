"""Holds nodes to the kinds of attributes and inputs that the specification gives their operators.

Only kinds are compared: an operator that is defined for float32 takes float64 too.
"""

from functools import lru_cache
from typing import Any

import onnx
import onnx_ir as ir

from workbench.arrays import DType, is_float, is_integer
from workbench.errors import ModelError
from workbench.graph.contents import all_graphs, opset_of

_Type = ir.AttributeType
_SERVES_AS = {_Type.INT: _Type.FLOAT, _Type.INTS: _Type.FLOATS}

# How the specification's types begin, for each kind of input.
_SPELLINGS = {
    "absent": ("optional(",),
    "a sequence": ("seq(",),
    "a map": ("map(",),
    "floating-point": ("tensor(float", "tensor(double", "tensor(bfloat"),
    "integer": ("tensor(int", "tensor(uint"),
    "boolean": ("tensor(bool",),
    "text": ("tensor(string",),
    "complex": ("tensor(complex",),
}
_CONTAINERS = {type(None): "absent", list: "a sequence", dict: "a map"}


@lru_cache(1024)
def find_schema(domain: str, name: str, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def check_attributes(model: ir.Model) -> None:
    for graph in all_graphs(model):
        opsets = {**model.opset_imports, **graph.opset_imports}
        for node in graph:
            if node.attributes and node.op_identifier() not in model.functions:
                _check_attributes(node, opset_of(opsets, node.domain))


def _check_attributes(node: ir.Node, opset: int) -> None:
    declared = _attribute_types(node.domain, node.op_type, opset)
    for name, attribute in node.attributes.items():
        found = attribute.type
        fits = declared.get(name, found) in (found, _SERVES_AS.get(found))
        if not fits and not attribute.is_ref() and attribute.value not in ((), []):
            raise ModelError(
                f"Node {node.name or node.op_type!r} ({node.op_type}) has an attribute {name!r} of "
                f"type {found.name}, which must be {declared[name].name}. Export the model again."
            )


@lru_cache(1024)
def _attribute_types(domain: str, name: str, opset: int) -> dict[str, ir.AttributeType]:
    schema = find_schema(domain, name, opset)
    declared = schema.attributes if schema else {}
    return {key: _Type(int(attribute.type)) for key, attribute in declared.items()}


@lru_cache(4096)
def input_fault(domain: str, name: str, opset: int, inputs: tuple[DType | type, ...]) -> str | None:
    """Describes the first input of a wrong kind. Each is a tensor's dtype, or else a Python type.

    Operators work on lists and on arrays of any type, where `a + b` or `-a` means something else.
    """
    # What a later version allows does no harm in an earlier one.
    schemas = [find_schema(domain, name, version) for version in (opset, 2**31 - 1)]
    signatures = [schema.inputs for schema in schemas if schema and schema.inputs]
    for index, kind in enumerate(map(_kind, inputs)):
        formals = [signature[min(index, len(signature) - 1)] for signature in signatures]
        if formals and not any(_takes(formal, kind) for formal in formals):
            allowed = [other for other in _SPELLINGS if _takes(formals[0], other)]
            return f"an operand is {kind}, but {formals[0].name} must be {' or '.join(allowed)}"
    return None


def _kind(value: DType | type) -> str:
    if isinstance(value, type):
        return _CONTAINERS[list if issubclass(value, list) else value]
    if is_float(value) or is_integer(value):
        return "floating-point" if is_float(value) else "integer"
    return {"b": "boolean", "c": "complex"}.get(value.kind, "text")


def _takes(formal: Any, kind: str) -> bool:
    if kind == "absent" and formal.option.name == "Optional":
        return True
    types = [*formal.types, *(spelled.removeprefix("optional(") for spelled in formal.types)]
    return any(spelled.startswith(_SPELLINGS[kind]) for spelled in types)
