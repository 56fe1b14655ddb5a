"""Brings a model to the opsets and IR versions that the rules and ONNX Runtime 1.19 know."""

import onnx
import onnx.inliner
import onnx.version_converter
from onnx import helper

from workbench.compat.onnxruntime.training.generation.builder import Builder
from workbench.compat.onnxruntime.training.generation.rules.table import Step
from workbench.errors import ModelError
from workbench.graph.io.preparing import graphs_in

OLDEST_OPSET = 14  # before it, the rank after a Reshape to computed sizes is not inferred
NEWEST_OPSET = 21
_OLDEST_IR, _NEWEST_IR = 7, 10
_RESIZE_MODES_NAMED = 11  # the opset before which Resize has just one way to place its samples
_CONVERSION_ERRORS = (
    RuntimeError,
    onnx.version_converter.ConvertError,
    onnx.shape_inference.InferenceError,
)


def in_supported_version(model: onnx.ModelProto) -> onnx.ModelProto:
    """Also without local functions, and without sizes that only pretend to be known."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    for value in [*model.graph.input, *model.graph.output]:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value < 0 or dim.dim_param in ("?", "None", "-1"):
                dim.Clear()
    used = {node.domain for graph in graphs_in(model.graph) for node in graph.node}
    opsets = {
        "" if entry.domain == "ai.onnx" else entry.domain: entry.version
        for entry in model.opset_import
    }
    opset = opsets.pop("", NEWEST_OPSET)
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", opset))
    model.opset_import.extend(helper.make_opsetid(*x) for x in opsets.items() if x[0] in used)
    model.ir_version = min(max(model.ir_version, _OLDEST_IR), _NEWEST_IR)
    target = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
    return model if opset == target else _converted(model, opset, target)


def _converted(model: onnx.ModelProto, opset: int, target: int) -> onnx.ModelProto:
    try:
        converted = onnx.version_converter.convert_version(model, target)
    except _CONVERSION_ERRORS as error:
        reason = str(error).rpartition("failed: ")[2].rstrip(".")
        raise ModelError(
            f"The model has opset {opset} and cannot be converted to {target}: {reason}. Export "
            f"it with an opset from {OLDEST_OPSET} to {NEWEST_OPSET}, or train it with "
            "workbench.TrainingSession."
        ) from error
    if opset < _RESIZE_MODES_NAMED:
        builder = Builder(converted)
        for node in (node for graph in graphs_in(converted.graph) for node in graph.node):
            if node.op_type == "Resize":
                _keep_old_sampling(Step(builder, node), may_shrink=opset == _RESIZE_MODES_NAMED - 1)
    return converted


def _keep_old_sampling(step: Step, *, may_shrink: bool) -> None:
    """The old Resize rounds down where it enlarges, and up where it shrinks."""
    rounding = "floor"
    if may_shrink and step.attributes.get("mode", "nearest") == "nearest":
        scales = step.builder[step.node.input[2]].fixed
        if scales is None or scales.min() < 1 < scales.max():
            raise ModelError(
                f"The Resize that gives {step.y.name!r} would pick other pixels after opset 10. "
                f"Export the model with an opset from {OLDEST_OPSET} to {NEWEST_OPSET}."
            )
        rounding = "ceil" if scales.min() < 1 else "floor"
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    del step.node.attribute[:]
    step.node.attribute.extend(helper.make_attribute(*x) for x in (step.attributes | old).items())
