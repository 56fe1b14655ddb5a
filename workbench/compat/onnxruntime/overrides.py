"""What a session's options change in a model, before it is loaded."""

from dataclasses import dataclass, field
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from workbench.arrays import Array
from workbench.errors import ArgumentError, unknown_name
from workbench.files import PathLike, as_path, read_bytes
from workbench.graph.io.reading import Source
from workbench.model.model import Model, load


@dataclass
class Overrides:
    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    """The keys are in lower case."""
    initializers: dict[str, Array] = field(default_factory=dict)
    """Several models may share these, so each takes only those that it has."""
    external_initializers: dict[str, Array] = field(default_factory=dict)
    external_files: dict[str, memoryview] = field(default_factory=dict)

    def load(self, source: Source, data_dir: PathLike | None) -> Model:
        """Edits the proto: loading ties equal weights, and needs all external files."""
        if not any(vars(self).values()) or not (proto := _parsed(source)):
            return load(source, data_dir=data_dir)
        self._fix_sizes(proto.graph)
        self._replace_tensors({tensor.name: tensor for tensor in proto.graph.initializer})
        if data_dir is None and isinstance(source, str | Path):
            data_dir = as_path(source).absolute().parent
        return load(proto, data_dir=data_dir)

    def _fix_sizes(self, graph: onnx.GraphProto) -> None:
        by_name = dict(self.sizes_by_name)
        for value in *graph.input, *graph.output, *graph.value_info:
            for dim in value.type.tensor_type.shape.dim:
                denoted = self.sizes_by_denotation.get(dim.denotation.lower())
                if (size := by_name.get(dim.dim_param, denoted)) is None:
                    continue
                fixed = dim.dim_value if dim.HasField("dim_value") else size
                if fixed != size or denoted not in (None, size):
                    raise ArgumentError(
                        f"An axis of {value.name!r} cannot have both {denoted} and {fixed} "
                        f"entries. Drop the override of {dim.denotation!r}."
                    )
                if dim.dim_param:
                    by_name[dim.dim_param] = size
                dim.dim_value = size

    def _replace_tensors(self, tensors: dict[str, onnx.TensorProto]) -> None:
        external = {n: x for n, x in tensors.items() if x.data_location == x.EXTERNAL}
        for name in self.external_initializers.keys() - external.keys():
            raise unknown_name("initializer with external data", name, external)
        for tensor in external.values():
            where = {entry.key: entry.value for entry in tensor.external_data}
            if (file := self.external_files.get(str(Path(where.get("location", ""))))) is not None:
                rest = file[int(where.get("offset", 0)) :]
                tensor.raw_data = bytes(rest[: int(where.get("length", len(rest)))])
                tensor.ClearField("data_location")
                tensor.ClearField("external_data")
        for name, array in (self.external_initializers | self.initializers).items():
            if name in tensors:
                _overwrite(tensors[name], array)


def _overwrite(tensor: onnx.TensorProto, array: Array) -> None:
    dtype, shape = helper.tensor_dtype_to_np_dtype(tensor.data_type), tuple(tensor.dims)
    if (dtype, shape) != (array.dtype, array.shape):
        raise ArgumentError(
            f"The initializer {tensor.name!r} is {dtype} of shape {shape}, but the options hold "
            f"{array.dtype} of shape {array.shape} for it."
        )
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _parsed(source: Source) -> onnx.ModelProto | None:
    """None for what is no model, so that `load` says what it is."""
    proto = onnx.ModelProto()
    if isinstance(source, onnx.ModelProto):
        proto.CopyFrom(source)
        return proto
    is_content = isinstance(source, bytes | bytearray | memoryview)
    try:
        proto.ParseFromString(bytes(source) if is_content else read_bytes(source))  # type: ignore[arg-type]
    except DecodeError:
        return None
    return proto if proto.HasField("graph") else None
