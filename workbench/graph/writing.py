"""Writes a model as one plain .onnx file."""

import onnx
import onnx_ir as ir

from workbench.errors import ModelError
from workbench.files import PathLike, replacing


def write_model(model: ir.Model, path: PathLike) -> None:
    tensors = (value.const_value for value in model.graph.initializers.values())
    if sum(tensor.nbytes for tensor in tensors if tensor) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise ModelError("The model's weights exceed 2 GiB, the most that one .onnx file can hold.")
    content = ir.serde.serialize_model(model).SerializeToString()
    with replacing(path) as file:
        file.write(content)
