"""From the files to a trainer."""

import os

from workbench.backends.cpu.backend import CPU
from workbench.backends.interface import FlatBuffer
from workbench.checkpoints.ort_format import OrtCheckpoint, read_ort_checkpoint
from workbench.checkpoints.snapshot import Snapshot
from workbench.checkpoints.sources import read_any
from workbench.errors import ArgumentError
from workbench.file_kinds import Kind
from workbench.files import PathLike, as_path, kind_at
from workbench.graph.io.reading import Source
from workbench.training.io.artifacts.files import (
    BUFFER,
    find_artifacts,
    newest_checkpoint,
    read_eval_graph,
    read_training_graph,
)
from workbench.training.io.artifacts.objective import Supplied
from workbench.training.io.artifacts.optimizer import SuppliedOptimizer
from workbench.training.io.loading import with_ort_progress
from workbench.training.step.recipe import Recipe
from workbench.training.step.state import State
from workbench.training.step.trainer import Trainer


def open_artifacts(
    checkpoint: PathLike | bytes | OrtCheckpoint,
    train_model: Source | None,
    eval_model: Source | None,
    optimizer_model: Source | None,
) -> Trainer:
    later = None
    if train_model is None:
        if isinstance(checkpoint, bytes | OrtCheckpoint) or not as_path(checkpoint).is_dir():
            raise ArgumentError(
                "Pass a folder of artifacts, or a checkpoint followed by its training graph."
            )
        checkpoint, train_model, *found = find_artifacts(as_path(checkpoint))
        eval_model, optimizer_model = eval_model or found[0], optimizer_model or found[1]
        if kind_at(newest := newest_checkpoint(checkpoint)) is Kind.CHECKPOINT:
            later = read_any(newest)
        else:
            checkpoint = newest
    folder = as_path(checkpoint).parent if isinstance(checkpoint, str | os.PathLike) else None
    if not isinstance(checkpoint, OrtCheckpoint):
        checkpoint = read_ort_checkpoint(checkpoint)

    training = read_training_graph(train_model, checkpoint)
    evaluation = None if eval_model is None else read_eval_graph(eval_model, training.parameters)
    optimizer = (
        SuppliedOptimizer() if optimizer_model is None else SuppliedOptimizer.read(optimizer_model)
    )
    trainable = [name for name in checkpoint.trainable if name + BUFFER in training.inputs]
    state = State(FlatBuffer.of(CPU, training.parameters), trainable, Recipe(optimizer), seed=0)
    state = with_ort_progress(state, checkpoint, "The checkpoint")
    state.awaits_parameters = checkpoint.nominal
    if isinstance(later, Snapshot):
        state = state.restored(later, f"'{newest}'")
    is_whole = evaluation and evaluation.parameters.keys() == training.parameters.keys()
    graph = evaluation if evaluation and is_whole else training
    return Trainer(None, graph, Supplied(training, evaluation, folder), state)
