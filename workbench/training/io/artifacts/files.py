"""Finds the four files in a folder, and binds a graph to its checkpoint's parameters."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array
from workbench.checkpoints.aside import is_kept_aside
from workbench.checkpoints.matching import Mismatch
from workbench.checkpoints.ort_format import OrtCheckpoint
from workbench.checkpoints.outline import outline_of
from workbench.engine.support import check_support
from workbench.errors import CheckpointError, FileError, ModelError, quoted
from workbench.graph.graph import Graph
from workbench.graph.io.reading import Source, read_graph
from workbench.graph.io.tensors import stored
from workbench.graph.types import TensorType
from workbench.operators.ort.losses import DEFAULT_IGNORE_INDEX

BUFFER, RESET = "_grad.accumulation.buffer", "lazy_reset_grad"
_HIDDEN_ENDINGS = (BUFFER, "_grad.accumulation.out", "_grad")

# The first pattern that matches decides. `generate_artifacts` may put a prefix before each name.
_PATTERNS = {
    "checkpoint": ["checkpoint", "checkpoint.ckpt", "*checkpoint", "*.ckpt"],
    "training graph": ["training_model.onnx", "*training_model.onnx"],
    "eval graph": ["eval_model.onnx", "*eval_model.onnx"],
    "optimizer graph": ["optimizer_model.onnx", "*optimizer_model.onnx", "adamw.onnx", "sgd.onnx"],
}
_SAVED = ("*checkpoint", "*.ckpt", "*.safetensors")


def is_users(name: str) -> bool:
    """Whether an input or output is the user's, and not part of the gradient machinery."""
    return name != RESET and not name.endswith(_HIDDEN_ENDINGS)


def find_artifacts(folder: Path) -> tuple[Path, Path, Path | None, Path | None]:
    def find(role: str) -> Path | None:
        for pattern in _PATTERNS[role]:
            found = sorted(
                p for p in folder.glob(pattern) if "nominal_" not in p.name and not is_kept_aside(p)
            )
            if len(found) > 1:
                raise FileError(
                    f"'{folder}' holds more than one {role}: {quoted(p.name for p in found)}. "
                    "Pass the files one by one."
                )
            if found:
                return found[0]
        return None

    checkpoint, training, evaluation, optimizer = map(find, _PATTERNS)
    if checkpoint and training:
        return checkpoint, training, evaluation, optimizer
    if not training and any(folder.glob("*.ort")):
        raise FileError(
            f"'{folder}' holds graphs in .ort format only. Use training_model.onnx, "
            "eval_model.onnx and optimizer_model.onnx, which generate_artifacts wrote beside them."
        )
    lacking = "training_model.onnx" if checkpoint else "checkpoint"
    raise FileError(f"There is no file {lacking!r} in '{folder}'. Pass the files one by one.")


def newest_checkpoint(first: Path) -> Path:
    """Of those beside it with the same parameters, the one with the most steps."""
    if (newest := outline_of(first)) is None:
        return first
    shapes, folder = newest.shapes, first.parent
    for path in sorted({path for pattern in _SAVED for path in folder.glob(pattern)}):
        other = None if is_kept_aside(path) else outline_of(path)
        if other and other.fits_artifacts and other.shapes == shapes and other.step > newest.step:
            first, newest = path, other
    return first


def read_training_graph(source: Source, checkpoint: OrtCheckpoint) -> Graph:
    """Its parameters are in the order of its inputs. Those of a nominal checkpoint are NaN."""
    graph, given = read_graph(source), {**checkpoint.trainable, **checkpoint.frozen}
    if RESET not in graph.inputs:
        raise ModelError(
            f"The training graph has no input {RESET!r}, so generate_artifacts did not write it. "
            "A plain model trains with TrainingSession(workbench.load(path))."
        )
    shapes = {
        name: declared.shape
        for name, declared in graph.inputs.items()
        if isinstance(declared, TensorType) and (name in given or name + BUFFER in graph.inputs)
    }
    wanted = {name: _blank(shape, given.get(name)) for name, shape in shapes.items()}
    if checkpoint.nominal:
        given = {name: wanted.get(name, array) for name, array in given.items()}
    if mismatch := Mismatch.between(given, wanted):
        raise CheckpointError(
            f"The checkpoint does not fit the training graph ({mismatch}). Use the files that were "
            "generated together."
        )
    if others := [name for name, array in given.items() if array.dtype != FLOAT32]:
        raise CheckpointError(f"Parameters must be float32, but {quoted(others)} are not.")
    return _bound(graph, {name: given[name] for name in wanted})


def _blank(shape: tuple[int | str | None, ...] | None, given: Array | None) -> Array:
    sizes = [size for size in shape or () if isinstance(size, int)]
    if given is not None and (shape is None or len(sizes) < len(shape)):
        return given
    return np.broadcast_to(np.float32("nan"), sizes)


def read_eval_graph(source: Source, parameters: Mapping[str, Array]) -> Graph:
    graph = read_graph(source)
    shapes = {name: getattr(kind, "shape", None) for name, kind in graph.inputs.items()}
    used = {name: array for name, array in parameters.items() if name in shapes}
    mismatch = Mismatch.between(used, {name: _blank(shapes[name], x) for name, x in used.items()})
    if mismatch or not used or RESET in shapes:
        raise ModelError(
            "The eval graph does not belong to this training graph and checkpoint. Use the files "
            "that were generated together."
        )
    return _bound(graph, used)


def _bound(graph: Graph, parameters: Mapping[str, Array]) -> Graph:
    """Turns the parameters, which are inputs in these graphs, into initializers."""
    model = graph.ir
    for name, array in parameters.items():
        value = graph.values[name]
        model.graph.inputs.remove(value)
        value.const_value = stored(array, name)
        model.graph.register_initializer(value)
    for node in model.graph:
        if node.op_type == "SoftmaxCrossEntropyLoss":
            node.attributes.setdefault(
                "ignore_index", ir.AttrInt64("ignore_index", DEFAULT_IGNORE_INDEX)
            )
    check_support(model)
    return Graph(model, only_parameters=list(parameters))
