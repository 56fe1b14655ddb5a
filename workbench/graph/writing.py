"""Writes a model as one plain .onnx file."""

import onnx
import onnx_ir as ir

from workbench.errors import ModelError
from workbench.files import PathLike, replacing
from workbench.graph.types import MAP_TYPES


def write_model(model: ir.Model, path: PathLike) -> None:
    tensors = (value.const_value for value in model.graph.initializers.values())
    if sum(tensor.nbytes for tensor in tensors if tensor) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise ModelError("The model's weights exceed 2 GiB, the most that one .onnx file can hold.")
    proto = ir.serde.serialize_model(model)
    map_types = model.graph.meta.get(MAP_TYPES, {})
    for value in [*proto.graph.input, *proto.graph.output]:
        if value.name in map_types:
            value.type.CopyFrom(map_types[value.name])
    content = proto.SerializeToString()
    with replacing(path) as file:
        file.write(content)
