"""Changes to an `onnx_ir` model. Those that return a model leave their argument as it is."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass, ShapeInferencePass

from workbench.arrays import Array
from workbench.errors import ModelError
from workbench.graph.tensors import stored

# Before this IR version, every initializer had to be an input too.
_IR_WITH_PLAIN_INITIALIZERS = 4


def add_initializer(model: ir.Model, replaced: ir.Node, array: Array) -> None:
    """Puts an initializer of the same name in place of a node with one output."""
    (old,) = replaced.outputs
    tensor = stored(array, old.name)
    new = ir.val(old.name, tensor.dtype, array.shape, const_value=tensor)
    old.replace_all_uses_with(new)
    model.graph.remove(replaced, safe=True)
    model.graph.register_initializer(new)
    if model.ir_version < _IR_WITH_PLAIN_INITIALIZERS:
        model.graph.inputs.append(new)


def with_initializers(model: ir.Model, arrays: Mapping[str, Array]) -> ir.Model:
    """Each array is stored in the type that its initializer has."""
    copy = model.clone()
    for name, array in arrays.items():
        value = copy.graph.initializers[name]
        assert value.const_value is not None
        value.const_value = stored(array.astype(value.const_value.dtype.numpy(), copy=False), name)
    return copy


def with_inferred_types(model: ir.Model) -> ir.Model:
    """With the types and shapes of inner values, as far as ONNX's own inference finds them."""
    return ShapeInferencePass(strict_mode=False, check_type=False)(model.clone()).model


def with_outputs(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """Only what computes these values."""
    copy = with_inferred_types(model)
    graph = copy.graph
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    for name in names:
        if values[name].type is None:
            raise ModelError(f"The type of {name!r} is not known, so it cannot be an output.")
    graph.outputs[:] = [values[name] for name in names]
    RemoveUnusedNodesPass()(copy)
    for value in list(graph.inputs):
        if not value.uses() and not value.is_graph_output():
            graph.inputs.remove(value)
            graph.initializers.pop(value.name or "", None)
    return copy
