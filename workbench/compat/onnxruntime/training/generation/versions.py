"""Brings a model to the opsets and IR versions that the rules and ONNX Runtime 1.19 know."""

import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir

from workbench.errors import ModelError
from workbench.graph.types import shape_of

OLDEST_OPSET = 14  # before it, the rank after a Reshape to computed sizes is not inferred
NEWEST_OPSET = 21
_OLDEST_IR, _NEWEST_IR = 7, 10
_RESIZE_MODES_NAMED = 11  # the opset before which Resize has just one way to place its samples
_CONVERSION_ERRORS = (
    RuntimeError,
    onnx.version_converter.ConvertError,
    onnx.shape_inference.InferenceError,
)


def in_supported_version(model: ir.Model) -> ir.Model:
    """Also without local functions, and without sizes that only pretend to be known."""
    if model.functions:
        inlined = onnx.inliner.inline_local_functions(ir.serde.serialize_model(model))
        model = ir.serde.deserialize_model(inlined)
    for value in [*model.graph.inputs, *model.graph.outputs]:
        if dims := shape_of(value):
            value.shape = ir.Shape([None if dim in ("?", "None", "-1") else dim for dim in dims])
    opsets = model.opset_imports
    opset = opsets.setdefault("", opsets.pop("ai.onnx", NEWEST_OPSET))
    for domain in opsets.keys() - {"", *(node.domain for node in model.graph.all_nodes())}:
        del opsets[domain]
    model.ir_version = min(max(model.ir_version, _OLDEST_IR), _NEWEST_IR)
    target = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
    return model if opset == target else _converted(model, opset, target)


def _converted(model: ir.Model, opset: int, target: int) -> ir.Model:
    try:
        proto = onnx.version_converter.convert_version(ir.serde.serialize_model(model), target)
    except _CONVERSION_ERRORS as error:
        reason = str(error).rpartition("failed: ")[2].rstrip(".")
        raise ModelError(
            f"The model has opset {opset} and cannot be converted to {target}: {reason}. Export "
            f"it with an opset from {OLDEST_OPSET} to {NEWEST_OPSET}, or train it with "
            "workbench.TrainingSession."
        ) from error
    converted = ir.serde.deserialize_model(proto)
    for node in converted.graph.all_nodes():
        if node.op_type == "Resize" and opset < _RESIZE_MODES_NAMED:
            _keep_old_sampling(node, may_shrink=opset == _RESIZE_MODES_NAMED - 1)
    return converted


def _keep_old_sampling(node: ir.Node, *, may_shrink: bool) -> None:
    """The old Resize rounds down where it enlarges, and up where it shrinks."""
    rounding = "floor"
    if may_shrink and node.attributes.get_string("mode", "nearest") == "nearest":
        tensor = ir.convenience.get_const_tensor(given) if (given := node.inputs[2]) else None
        if tensor is None or (scales := tensor.numpy()).min() < 1 < scales.max():
            raise ModelError(
                f"The Resize that gives {node.outputs[0].name!r} would pick other pixels after "
                f"opset 10. Export the model with an opset from {OLDEST_OPSET} to {NEWEST_OPSET}."
            )
        rounding = "ceil" if scales.min() < 1 else "floor"
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    node.attributes.update({name: ir.AttrString(name, text) for name, text in old.items()})
