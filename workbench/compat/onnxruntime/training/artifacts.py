"""Writes the files that on-device training needs, for this package and ONNX Runtime 1.19."""

from array import array
from collections.abc import Iterable
from contextlib import ExitStack
from enum import Enum

import onnx
import onnx_ir as ir

from workbench.checkpoints.aside import keep_aside
from workbench.checkpoints.ort_format import OrtCheckpoint, write_ort_checkpoint
from workbench.compat.onnxruntime.training import onnxblock
from workbench.compat.onnxruntime.training.generation.graphs import training_graph, with_loss
from workbench.compat.onnxruntime.training.generation.source import read_forward
from workbench.compat.onnxruntime.training.onnxblock.block import Block, base
from workbench.compat.onnxruntime.training.onnxblock.loss import Loss
from workbench.compat.onnxruntime.training.onnxblock.models import set_outputs
from workbench.compat.onnxruntime.training.onnxblock.optim import Optimizer
from workbench.errors import ArgumentError, FileError
from workbench.file_kinds import Kind
from workbench.files import PathLike, as_path, replacing, require_replaceable
from workbench.graph.io.reading import read_graph
from workbench.transforms.export import in_inference_mode

__all__ = ["LossType", "OptimType", "generate_artifacts"]


class LossType(Enum):
    """The losses that `generate_artifacts` can add."""

    MSELoss = 1
    CrossEntropyLoss = 2
    BCEWithLogitsLoss = 3
    L1Loss = 4


class OptimType(Enum):
    """The optimizers that `generate_artifacts` can write."""

    AdamW = 1
    SGD = 2


def generate_artifacts(
    model: onnx.ModelProto | PathLike,
    requires_grad: Iterable[str] | None = None,
    frozen_params: Iterable[str] | None = None,
    loss: LossType | Block | None = None,
    optimizer: OptimType | Optimizer | None = None,
    artifact_directory: PathLike | None = None,
    prefix: str = "",
    ort_format: bool = False,
    custom_op_library: PathLike | None = None,
    additional_output_names: Iterable[str] | None = None,
    nominal_checkpoint: bool = False,
    loss_input_names: Iterable[str] | None = None,
) -> None:
    """Writes `training_model.onnx`, `eval_model.onnx` and `checkpoint`, and if asked for,
    `optimizer_model.onnx` and `nominal_checkpoint`, each with `prefix` before its name.

    Initializers in neither `requires_grad` nor `frozen_params` stay constants of the graphs. The
    loss takes the model's outputs, or `loss_input_names`: a prediction and perhaps a target, or the
    arguments of your own block's `build`. Without `loss`, the first of these is the loss.
    """
    if ort_format:
        raise ArgumentError(
            "The .ort format cannot be written. Leave ort_format out, and use the .onnx files."
        )
    if custom_op_library is not None:
        raise ArgumentError(
            "A custom_op_library cannot be loaded. Supply its operators with "
            "workbench.register_operator, and train the model with workbench.TrainingSession."
        )
    if isinstance(loss, LossType):
        loss = getattr(onnxblock.loss, loss.name)()
    if isinstance(optimizer, OptimType):
        optimizer = getattr(onnxblock.optim, optimizer.name)()
    if not isinstance(loss, Block | None):
        raise ArgumentError(
            f"loss must be a LossType or an onnxblock.Block of workbench.compat.onnxruntime, not "
            f"{loss!r}."
        )
    if not isinstance(optimizer, Optimizer | None):
        raise ArgumentError(
            f"optimizer must be an OptimType or a block from onnxblock.optim, not {optimizer!r}."
        )
    folder = as_path("." if artifact_directory is None else artifact_directory)
    if not folder.is_dir():
        raise FileError(f"There is no folder '{folder.absolute()}'. Create it first.")

    loss_inputs = _names("loss_input_names", loss_input_names)
    # Our own losses are added after the opset is converted, so they work for old models too.
    if loss and type(loss).__module__ != Loss.__module__:
        model, loss, loss_inputs = _with_block(model, loss, loss_inputs), None, []
    assert isinstance(loss, Loss | None)
    forward = read_forward(
        model, _names("requires_grad", requires_grad), _names("frozen_params", frozen_params)
    )
    objective = with_loss(
        forward, loss, loss_inputs, _names("additional_output_names", additional_output_names)
    )
    graphs = {"training": training_graph(objective, forward), "eval": in_inference_mode(objective)}
    if optimizer:
        graphs["optimizer"] = optimizer.model(objective.opset_imports[""])

    # No old graph is replaced before all files are written.
    with ExitStack() as stack:
        for kind, graph in graphs.items():
            file = stack.enter_context(replacing(folder / f"{prefix}{kind}_model.onnx", Kind.MODEL))
            file.write(ir.serde.serialize_model(graph).SerializeToString())
            file.flush()
        require_replaceable(folder / f"{prefix}checkpoint", Kind.ORT_CHECKPOINT)
        keep_aside(folder / f"{prefix}checkpoint", array("f"))
        if nominal_checkpoint:
            nominal = OrtCheckpoint(forward.trainable, forward.frozen, nominal=True)
            write_ort_checkpoint(nominal, folder / f"{prefix}nominal_checkpoint")
        checkpoint = OrtCheckpoint(forward.trainable, forward.frozen)
        write_ort_checkpoint(checkpoint, folder / f"{prefix}checkpoint")


def _with_block(
    source: onnx.ModelProto | PathLike, loss: Block, inputs: list[str]
) -> onnx.ModelProto:
    """The block sees the model as the file has it, with its opset and its initializers."""
    read_graph(source)  # for its refusals
    with base(source if isinstance(source, onnx.ModelProto) else onnx.load(source)) as model:
        set_outputs(model, loss(*inputs or [y.name for y in model.graph.output]))
    return model


def _names(argument: str, names: Iterable[str] | None) -> list[str]:
    if names is None:
        return []
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else None
    if listed is None or not all(isinstance(name, str) for name in listed):
        raise ArgumentError(f"{argument} must be a list of names, such as ['fc1.weight'].")
    return listed
