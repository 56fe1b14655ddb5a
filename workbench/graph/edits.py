"""Changes to an `onnx_ir` model. Those that return a model leave their argument as it is."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedFunctionsPass, ShapeInferencePass

from workbench.arrays import Array, convert, frozen_copy
from workbench.errors import ModelError
from workbench.graph.building import prune
from workbench.graph.contents import values_by_name
from workbench.graph.io.tensors import notes_of
from workbench.graph.types import MAP_TYPES

_ML = "ai.onnx.ml"


def renamed(tensor: ir.TensorProtocol, name: str | None, array: Array) -> ir.TensorProtocol:
    """A tensor with the notes of `tensor`, around a read-only `array`."""
    notes = notes_of(tensor)
    notes["name"] = name
    return ir.Tensor(array, **notes)


def overwrite(initializer: ir.Value, array: Array) -> None:
    """The array is stored in the type that the initializer has."""
    old = initializer.const_value
    assert old is not None
    if old.dtype.itemsize > array.itemsize and np.array_equal(
        array, old.numpy().astype(array.dtype)
    ):
        return  # it has not moved, so it keeps the digits that its float32 copy lacks
    stored = convert(array, old.dtype.numpy(), f"In the file, {initializer.name!r}")
    initializer.const_value = renamed(old, initializer.name, frozen_copy(stored))


def with_initializers(model: ir.Model, arrays: Mapping[str, Array]) -> ir.Model:
    """With new values for these parameters."""
    copy = model.clone()
    for name, array in arrays.items():
        overwrite(copy.graph.initializers[name], array)
    return copy


def with_inferred_types(model: ir.Model) -> ir.Model:
    """With the types and shapes of inner values, as far as ONNX's own inference finds them."""
    copy = model.clone()
    # `onnx_ir` could not read a map type back, so inference must not recognise what makes one.
    mappers = [n for n in copy.graph.all_nodes() if (n.domain, n.op_type) == (_ML, "ZipMap")]
    for node in mappers:
        node.domain = "unknown"
    # Inference gives up on the whole model at a node whose domain is not imported.
    lacking = {node.domain for node in copy.graph.all_nodes()} - {"", *copy.opset_imports}
    copy.opset_imports.update(dict.fromkeys(lacking, 1))
    log = logging.getLogger("onnx_ir.passes.common.shape_inference")
    log.addFilter(quiet := lambda _: False)  # a failure only leaves types unknown
    try:
        ShapeInferencePass(strict_mode=False, check_type=False)(copy)
    finally:
        log.removeFilter(quiet)
    for node in mappers:
        node.domain = _ML
    # The pass moves large initializers to the end, and their order is that of the parameters.
    for name in model.graph.initializers:
        copy.graph.register_initializer(copy.graph.initializers.pop(name))
    return copy


def with_functions_inlined(model: ir.Model) -> ir.Model:
    return InlinePass()(model.clone()).model


def with_outputs(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """Only what computes these values."""
    copy = pruned(model, names)
    require_output_types(copy)
    return copy


def pruned(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """As `with_outputs`, but an output's type may be unknown."""
    copy = model.clone()
    graph = copy.graph
    values = values_by_name(graph)
    graph.outputs[:] = [values[name] for name in names]
    prune(graph)
    for value in list(graph.inputs):
        if not value.uses() and not value.is_graph_output():
            graph.inputs.remove(value)
    RemoveUnusedFunctionsPass()(copy)  # type: ignore[no-untyped-call]
    # Only now, so that inference cannot stumble over a node that is not needed.
    inferred = with_inferred_types(copy).graph.outputs
    for value, typed in zip(graph.outputs, inferred, strict=True):
        value.type, value.shape = typed.type, typed.shape
    return copy


def require_output_types(model: ir.Model) -> None:
    for value in model.graph.outputs:
        if value.type is None and value.name not in model.graph.meta.get(MAP_TYPES, ()):
            raise ModelError(f"The type of {value.name!r} is not known, so it cannot be an output.")
