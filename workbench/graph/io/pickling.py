"""A model in a form that pickles. `onnx_ir` links its nodes, so pickle would overflow the stack."""

from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from workbench.arrays import Array, frozen_copy
from workbench.graph.io.mapped import MAPPED_FILES
from workbench.graph.io.tensors import all_tensors, notes_of, stored_at


class Packed(NamedTuple):
    structure: bytes
    """A proto without the tensors' data, since protobuf stops at 2 GiB."""
    arrays: list[Array]
    facts: dict[str, Any]
    node_facts: dict[int, dict[str, Any]]
    """By the node's position."""


def packed(model: ir.Model) -> Packed:
    copy, arrays = model.clone(), list[Array]()
    for tensor, replace in all_tensors(copy):
        if tensor.dtype != ir.DataType.STRING:
            replace(stored_at(str(len(arrays)), 0, tensor))
            arrays.append(tensor.numpy())
    nodes = enumerate(model.graph.all_nodes())
    return Packed(
        ir.serde.serialize_model(copy).SerializeToString(),
        arrays,
        {key: fact for key, fact in model.graph.meta.items() if key != MAPPED_FILES},
        {position: dict(node.meta) for position, node in nodes if node.meta},
    )


def unpacked(parts: Packed) -> ir.Model:
    model = ir.serde.deserialize_model(onnx.ModelProto.FromString(parts.structure))
    for tensor, replace in all_tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            array = frozen_copy(parts.arrays[int(str(tensor.location))])
            replace(ir.Tensor(array, tensor.dtype, **notes_of(tensor)))
    model.graph.meta.update(parts.facts)
    for position, node in enumerate(model.graph.all_nodes()):
        if position in parts.node_facts:
            node.meta.update(parts.node_facts[position])
    return model
