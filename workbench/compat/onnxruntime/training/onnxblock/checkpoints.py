"""Moves parameters between a checkpoint file and a model's initializers."""

from collections.abc import Iterable

import onnx
from onnx import helper, numpy_helper

from workbench.arrays import Array
from workbench.checkpoints.ort_format import (
    OrtCheckpoint,
    read_ort_checkpoint,
    write_ort_checkpoint,
)
from workbench.errors import ArgumentError, CheckpointError, quoted
from workbench.files import PathLike

Tensors = Iterable[onnx.TensorProto]


def save_checkpoint(
    parameters: tuple[Tensors, Tensors],
    path_to_checkpoint: PathLike,
    nominal_checkpoint: bool = False,
) -> None:
    """Writes (trainable, frozen) tensors. A nominal checkpoint has only their names and types."""
    if not isinstance(parameters, tuple | list) or len(parameters) != 2:
        raise ArgumentError("parameters must be two lists of TensorProto: (trainable, frozen).")
    trainable, frozen = map(_arrays, parameters)
    if both := trainable.keys() & frozen.keys():
        raise ArgumentError(f"{quoted(sorted(both))} cannot be both trainable and frozen.")
    checkpoint = OrtCheckpoint(trainable, frozen, nominal=bool(nominal_checkpoint))
    write_ort_checkpoint(checkpoint, path_to_checkpoint)


def load_checkpoint_to_model(path_to_checkpoint: PathLike, model: onnx.ModelProto) -> None:
    """Gives the initializers that the checkpoint names its values. The others stay as they are."""
    if not isinstance(model, onnx.ModelProto):
        raise ArgumentError(f"model must be an onnx.ModelProto, not a {type(model).__name__}.")
    checkpoint = read_ort_checkpoint(path_to_checkpoint)
    if checkpoint.nominal:
        raise CheckpointError("This is a nominal checkpoint, without values. Use the full one.")
    saved = checkpoint.trainable | checkpoint.frozen
    matched = [tensor for tensor in model.graph.initializer if tensor.name in saved]
    if not matched:
        raise CheckpointError(
            f"The checkpoint holds {quoted(saved)}, and the model has no such initializer. Pass "
            "the forward model that it was made from."
        )
    if misfits := [tensor.name for tensor in matched if not _fits(saved[tensor.name], tensor)]:
        raise CheckpointError(
            f"The checkpoint is another model's: the shape or type differs for {quoted(misfits)}."
        )
    for tensor in matched:
        tensor.CopyFrom(numpy_helper.from_array(saved[tensor.name], tensor.name))


def _arrays(tensors: Tensors) -> dict[str, Array]:
    arrays = {}
    for tensor in tensors if isinstance(tensors, Iterable) else [None]:
        if not isinstance(tensor, onnx.TensorProto):
            raise ArgumentError("parameters must be two lists of TensorProto: (trainable, frozen).")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ArgumentError(f"{tensor.name!r} lies in an external file. Load its data first.")
        if tensor.name in arrays:
            raise ArgumentError(f"Two tensors are named {tensor.name!r}.")
        arrays[tensor.name] = numpy_helper.to_array(tensor)
    return arrays


def _fits(array: Array, tensor: onnx.TensorProto) -> bool:
    same_type = helper.np_dtype_to_tensor_dtype(array.dtype) == tensor.data_type
    return same_type and array.shape == tuple(tensor.dims)
