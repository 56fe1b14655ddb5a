"""Writes a trainer's state: as a checkpoint in either format, or for a pickle."""

from collections.abc import Iterator
from copy import copy
from typing import Literal, NamedTuple, Self, TypeAlias

from workbench.backends.interface import Backend, FlatBuffer
from workbench.checkpoints.left_out import without_frozen
from workbench.checkpoints.ort_format import write_ort_checkpoint
from workbench.checkpoints.safetensors_format import write_checkpoint
from workbench.checkpoints.snapshot import Snapshot
from workbench.errors import ArgumentError
from workbench.file_kinds import Kind
from workbench.files import PathLike, as_path, kind_at
from workbench.graph.graph import Graph
from workbench.training.io.loading import as_ort_checkpoint, ort_holds
from workbench.training.step.objective import Objective
from workbench.training.step.recipe import Recipe
from workbench.training.step.state import State
from workbench.training.step.trainer import Trainer

Format: TypeAlias = Literal["safetensors", "ort"]

KINDS = {"safetensors": Kind.CHECKPOINT, "ort": Kind.ORT_CHECKPOINT}


def default_format(trainer: Trainer, path: PathLike) -> Format:
    """That of the artifacts, if the session came from some and the path does not say otherwise."""
    is_own = as_path(path).suffix == ".safetensors" or kind_at(path) is Kind.CHECKPOINT
    return "ort" if trainer.objective.from_artifacts and not is_own else "safetensors"


def save(trainer: Trainer, path: PathLike, format: Format, *, include_frozen: bool = True) -> None:
    """Without a copy, and so only with the lock held."""
    if not isinstance(include_frozen, bool):
        raise ArgumentError(f"include_frozen must be True or False, not {include_frozen!r}.")
    if not include_frozen and trainer.objective.from_artifacts:
        raise ArgumentError(
            "ONNX Runtime's training graphs hold no weights, so a session from artifacts cannot "
            "leave any out. Drop include_frozen."
        )
    if not include_frozen and format == "ort":
        raise ArgumentError("include_frozen=False needs format='safetensors'.")
    if format == "safetensors":
        snapshot = trainer.state.snapshot(copy=False)
        snapshot = snapshot if include_frozen else without_frozen(snapshot, trainer.graph)
        write_checkpoint(snapshot, path, of_artifacts=trainer.objective.from_artifacts)
    elif format == "ort":
        write_ort_checkpoint(as_ort_checkpoint(trainer.state), path)
    else:
        raise ArgumentError(f"format must be 'safetensors' or 'ort', not {format!r}.")


def lost_by_ort(state: State) -> Iterator[str]:
    """A warning for each loss that would change how training goes on."""
    advice = "format='safetensors' holds everything."
    if not ort_holds(optimizer := state.recipe.optimizer):
        yield (
            f"ONNX Runtime's format cannot hold the state of {optimizer}, so only the parameters "
            f"are saved. {advice}"
        )
    if state.masks:
        yield (
            "ONNX Runtime's format cannot hold pruning masks, so a run that goes on from this "
            f"file moves the zeros again. {advice}"
        )


def left_out_by_ort(state: State) -> str:
    """A sentence on what ONNX Runtime's format cannot hold of this state."""
    optimizer = state.recipe.optimizer
    parts = {
        f"the state of {type(optimizer).__name__}": not ort_holds(optimizer),
        "the step count": not ort_holds(optimizer),
        "the learning rate": True,
        "its schedule": state.recipe.schedule is not None,
        "the accumulated gradients": bool(state.pending),
        "the best epoch's parameters": bool(state.best_parameters),
        "the parameter groups": bool(state.recipe.groups),
        "the pruning masks": bool(state.masks),
        "the history": True,
    }
    lost = ", ".join(part for part, is_lost in parts.items() if is_lost)
    return f"ONNX Runtime's format leaves out {lost} and the place in the data."


class PackedTrainer(NamedTuple):
    source: Graph | None
    graph: Graph
    objective: Objective
    backend: Backend
    snapshot: Snapshot
    recipe: Recipe
    """With the user's schedule function or optimizer graph, which a snapshot cannot hold."""
    awaits_parameters: bool

    @classmethod
    def of(cls, trainer: Trainer) -> Self:
        state = copy(trainer.state)
        awaits, state.awaits_parameters = state.awaits_parameters, False
        model = trainer.source, trainer.graph, copy(trainer.objective), trainer.backend
        return cls(*model, state.snapshot(), state.recipe, awaits)

    def unpacked(self) -> Trainer:
        parameters = FlatBuffer.of(self.backend, self.snapshot.parameters)
        blank = State(parameters, (), self.recipe, self.snapshot.seed)
        state = blank.restored(self.snapshot, "The pickled session")
        state.awaits_parameters = self.awaits_parameters
        return Trainer(self.source, self.graph, self.objective, state)
