"""A model's values and metadata, as ONNX Runtime describes them."""

from dataclasses import dataclass

import onnx_ir as ir

from workbench.arrays import DType
from workbench.graph.types import (
    Dimension,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
)


@dataclass(frozen=True)
class NodeArg:
    """The name, type and shape of an input or output."""

    name: str
    type: str
    shape: list[Dimension]


def node_arg(name: str, declared: ValueType) -> NodeArg:
    held = declared.element if isinstance(declared, OptionalType) else declared
    shape = held.shape if isinstance(held, TensorType) else None
    return NodeArg(name, _type_name(declared), list(shape or ()))


def _type_name(declared: ValueType) -> str:
    match declared:
        case TensorType():
            return f"tensor({element_name(declared.dtype)})"
        case SequenceType():
            return f"seq({_type_name(declared.element)})"
        case OptionalType():
            return f"optional({_type_name(declared.element)})"
        case MapType():
            return f"map({element_name(declared.key)},{_type_name(declared.value)})"
    return "undefined"


def element_name(dtype: DType) -> str:
    return ir.DataType.from_numpy(dtype).name.lower()


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says about it, from `InferenceSession.get_modelmeta`."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(model: ir.Model) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name or "",
        graph_name=model.graph.name or "",
        domain=model.domain or "",
        description=model.doc_string or "",
        graph_description=model.graph.doc_string or "",
        version=model.model_version or 0,
        custom_metadata_map=dict(model.metadata_props),
    )
