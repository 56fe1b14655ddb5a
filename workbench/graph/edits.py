"""Changes to an `onnx_ir` model. Those that return a model leave their argument as it is."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, ShapeInferencePass

from workbench.arrays import Array, convert, frozen_copy
from workbench.errors import ModelError
from workbench.graph.building import discard
from workbench.graph.contents import values_by_name
from workbench.graph.facts import KNOWN_PARAMETERS
from workbench.graph.tensors import notes_of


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
    copy.graph.meta[KNOWN_PARAMETERS] = {*copy.graph.meta.get(KNOWN_PARAMETERS, ()), *arrays}
    return copy


def with_inferred_types(model: ir.Model) -> ir.Model:
    """With the types and shapes of inner values, as far as ONNX's own inference finds them."""
    log = logging.getLogger("onnx_ir.passes.common.shape_inference")
    log.addFilter(quiet := lambda _: False)  # a failure only leaves types unknown
    try:
        copy = ShapeInferencePass(strict_mode=False, check_type=False)(model.clone()).model
    finally:
        log.removeFilter(quiet)
    # The pass moves large initializers to the end, and their order is that of the parameters.
    for name in model.graph.initializers:
        copy.graph.register_initializer(copy.graph.initializers.pop(name))
    return copy


def with_functions_inlined(model: ir.Model) -> ir.Model:
    return InlinePass()(model.clone()).model


def with_outputs(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """Only what computes these values."""
    copy = model.clone()
    graph = copy.graph
    values = values_by_name(graph)
    inferred = values_by_name(with_inferred_types(model).graph)
    for name in names:
        values[name].type, values[name].shape = inferred[name].type, inferred[name].shape
        if values[name].type is None:
            raise ModelError(f"The type of {name!r} is not known, so it cannot be an output.")
    graph.outputs[:] = [values[name] for name in names]
    discard([*graph.initializers.values(), *(y for node in graph for y in node.outputs)])
    for value in list(graph.inputs):
        if not value.uses() and not value.is_graph_output():
            graph.inputs.remove(value)
    return copy
