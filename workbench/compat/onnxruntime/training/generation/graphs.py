"""Assembles the training and eval graphs, with inputs and outputs in ONNX Runtime's order."""

from collections.abc import Sequence
from copy import deepcopy

import onnx
import onnx_ir as ir
from onnx import TensorProto, helper

from workbench.compat.onnxruntime.training.generation.backward import (
    Obstacles,
    differentiate,
    simplify_path,
)
from workbench.compat.onnxruntime.training.generation.builder import MICROSOFT, Builder, Value
from workbench.compat.onnxruntime.training.generation.source import Forward
from workbench.compat.onnxruntime.training.generation.statistics import (
    move_statistics,
    spell_out_fixed_norms,
)
from workbench.compat.onnxruntime.training.generation.structure import (
    prune,
    set_outputs,
    with_types,
)
from workbench.compat.onnxruntime.training.onnxblock.loss import Loss
from workbench.errors import ArgumentError, quoted, unknown_name
from workbench.transforms.export import in_inference_mode


def with_loss(
    forward: Forward, loss: Loss | None, loss_inputs: Sequence[str], more_outputs: Sequence[str]
) -> onnx.ModelProto:
    """The forward model, whose first output is now the loss."""
    declared = {value.name: value for value in forward.model.graph.output}
    model = with_types(deepcopy(forward.model))
    graph = model.graph
    for value in graph.value_info:  # what the target is modelled on
        if value.name in declared and not value.type.tensor_type.HasField("shape"):
            value.CopyFrom(declared[value.name])
    outputs = list(loss_inputs or declared)
    known = [*(name for node in graph.node for name in node.output), *(x.name for x in graph.input)]
    for name in [*outputs[: 1 if loss else None], *more_outputs]:
        if name not in known:
            raise unknown_name("value in the graph", name, known)
    if loss:
        if len(outputs) > 2:
            raise ArgumentError(
                f"The loss takes a prediction and a target, but was given {quoted(outputs)}. "
                "Name the prediction in loss_input_names."
            )
        outputs = [loss._add_to(Builder(model), *outputs).name]
    parameters = {*forward.trainable, *forward.frozen}
    graph.input.sort(key=lambda value: value.name in parameters)
    model = with_types(model)
    set_outputs(model, dict.fromkeys([*outputs, *more_outputs]))
    if loss and loss._reduction != "none":
        model.graph.output[0].CopyFrom(
            helper.make_tensor_value_info(outputs[0], TensorProto.FLOAT, [])
        )
    return model


def eval_graph(objective: onnx.ModelProto) -> onnx.ModelProto:
    return ir.serde.serialize_model(in_inference_mode(ir.serde.deserialize_model(objective)))


def training_graph(objective: onnx.ModelProto, forward: Forward) -> onnx.ModelProto:
    loss, trainable = objective.graph.output[0].name, list(forward.trainable)
    model, obstacles = deepcopy(objective), Obstacles()
    spell_out_fixed_norms(Builder(model), forward.frozen, obstacles)
    simplify_path(Builder(model), trainable, loss, obstacles)
    # Shapes are inferred while all operators are still standard ones.
    model = with_types(model)
    builder = Builder(model)
    move_statistics(builder)
    gradients = differentiate(builder, trainable, loss, obstacles)
    if not gradients:
        raise ArgumentError(
            f"The loss {loss!r} depends on nothing in requires_grad, which lists "
            f"{quoted(trainable)}. List the weights to train there."
        )
    del model.graph.output[:]
    model.graph.output.extend(objective.graph.output)
    _accumulate(
        builder, {name: gradients.get(name) or builder[name].filled(0.0) for name in trainable}
    )
    prune(model.graph)
    del model.graph.value_info[:]
    if all(entry.domain != MICROSOFT for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return model


def _accumulate(builder: Builder, gradients: dict[str, Value]) -> None:
    builder.scope = "accumulation"
    for name, gradient in gradients.items():
        buffer = builder.add_input(
            f"{name}_grad.accumulation.buffer", TensorProto.FLOAT, builder[name].dims
        )
        done = helper.make_tensor_value_info(f"{name}_grad.accumulation.out", TensorProto.BOOL, [1])
        inputs = [buffer, gradient, builder["lazy_reset_grad"]]
        builder.ops("InPlaceAccumulatorV2", inputs, [done.name], domain=MICROSOFT)
        builder.graph.output.append(done)
    builder.add_input("lazy_reset_grad", TensorProto.BOOL, (1,))
