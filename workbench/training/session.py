"""The public face of training."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Self, TypeVar, cast

from workbench.arrays import FLOAT32, Array
from workbench.checkpoints.safetensors_format import read_checkpoint, write_checkpoint
from workbench.checkpoints.snapshot import Snapshot
from workbench.engine.program import Bank
from workbench.errors import ArgumentError, whole_number
from workbench.files import PathLike
from workbench.graph.edits import with_initializers, with_outputs
from workbench.graph.graph import Graph
from workbench.model.feeds import Feeds
from workbench.model.forward import Forward, Outputs
from workbench.model.model import Model
from workbench.model.parameters import Parameters, checked_values
from workbench.training import buffer as flat
from workbench.training.batches import Data, batches_of
from workbench.training.epochs import evaluate
from workbench.training.fitting import fit
from workbench.training.history import History
from workbench.training.losses import find_loss
from workbench.training.objective import LABELS, Objective
from workbench.training.optimizers import AdamW, Optimizer
from workbench.training.parameters import LiveParameter, choose_trainable
from workbench.training.state import State
from workbench.training.trainer import Trainer

if TYPE_CHECKING:
    from workbench.analysis.profile import Profile

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Method = Callable[Concatenate["TrainingSession", Arguments], Result]

_DEFAULT_OPTIMIZER = AdamW()


def _exclusive(method: Method[Arguments, Result]) -> Method[Arguments, Result]:
    """Runs the method between two steps of any other thread."""

    @wraps(method)
    def locked(self: TrainingSession, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        turns = self._trainer.turns
        with turns.door, turns.room:
            return method(self, *args, **kwargs)

    return cast("Method[Arguments, Result]", locked)


class TrainingSession:
    """Trains a copy of a model's parameters. Several threads may use it at once.

    `loss` is "cross_entropy", "mse", or None if the model's first output is the loss. Its target
    is the feed "labels". `trainable` holds names or glob patterns; the default is every weight.
    `seed` decides the order of the data.

    A call that raises a `WorkbenchError` has changed nothing.
    """

    def __init__(
        self,
        model: Model,
        *,
        loss: str | None = "cross_entropy",
        optimizer: Optimizer = _DEFAULT_OPTIMIZER,
        trainable: str | Iterable[str] | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(model, Model):
            raise ArgumentError(
                f"Expected a Model, not a {type(model).__name__}. Open one with workbench.load."
            )
        if not isinstance(optimizer, Optimizer):
            raise ArgumentError(f"{optimizer!r} is no optimizer. Pass one, as in AdamW(lr=1e-3).")
        self._graph = graph = model._graph
        graph.check_files()
        self._compiled = model._compiled
        parameters = Bank({name: (x.shape, FLOAT32) for name, x in graph.parameters.items()})
        parameters.write(graph.parameters)
        seed = whole_number("seed", seed, minimum=0)
        state = State(parameters, choose_trainable(graph, trainable), optimizer, seed)
        objective = Objective(graph, None if loss is None else find_loss(loss))
        self._trainer = Trainer(objective, state, compiled=self._compiled)
        self._forward = Forward(graph, compiled=self._compiled, ignored=[LABELS])
        self._parameters = Parameters({n: LiveParameter(self._trainer, n) for n in parameters})

    # Steps

    @property
    def training_input_names(self) -> list[str]:
        return list(self._trainer.objective.signature.required)

    @property
    def training_output_names(self) -> list[str]:
        return ["loss"]

    eval_input_names = training_input_names
    eval_output_names = training_output_names

    @_exclusive
    def train_step(self, feeds: Feeds) -> dict[str, Array]:
        """Runs forward and backward, and adds to the gradients. Returns {"loss": array}."""
        return self._trainer.train_step(feeds)

    @_exclusive
    def optimizer_step(self) -> None:
        """Updates the parameters from the gradients, which stay as they are."""
        self._trainer.optimizer_step()

    @_exclusive
    def reset_grad(self) -> None:
        self._trainer.state.gradients.memory[:] = 0

    @_exclusive
    def step(self, feeds: Feeds) -> float:
        """`reset_grad`, `train_step` and `optimizer_step` in one native call. Returns the loss."""
        return self._trainer.step(feeds)

    @_exclusive
    def eval_step(self, feeds: Feeds) -> dict[str, Array]:
        """The loss on one batch, as {"loss": array}."""
        return self._trainer.eval_step(feeds)

    @_exclusive
    def predict(self, feeds: Feeds, outputs: Outputs = None) -> dict[str, Array]:
        """Like `Model.run`, with the current parameters."""
        return self._forward.run(feeds, outputs, self._trainer.state.parameters)

    @_exclusive
    def profile(self, feeds: Feeds) -> Profile:
        """A table of what `step` does for these feeds, timed on a copy of the state."""
        from workbench.analysis.profile import Profile

        return Profile(self._trainer.profile(feeds))

    # Whole datasets

    def fit(
        self,
        data: Data,
        *,
        epochs: int = 1,
        batch_size: int = 64,
        validation: Data | None = None,
        progress: bool = True,
    ) -> History:
        """Trains for further epochs, of which an interrupted one is the first.

        `data` is a `Dataset`, a pair (x, y) or a dict of arrays, shuffled anew for each epoch; or
        an iterable of feeds, taken as it comes. Returns the history of this call.
        """
        return fit(self._trainer, data, epochs, batch_size, validation, progress)

    @_exclusive
    def evaluate(self, data: Data) -> dict[str, float]:
        """The mean "loss" over the data, and the "accuracy" of a classifier."""
        return evaluate(self._trainer, batches_of(data, self._trainer.objective))

    @property
    def learning_rate(self) -> float:
        return self._trainer.state.optimizer.lr

    @learning_rate.setter
    @_exclusive
    def learning_rate(self, rate: float) -> None:
        state = self._trainer.state
        state.optimizer = replace(state.optimizer, lr=rate)

    @property
    def step_count(self) -> int:
        """How many updates have been made."""
        return len(self._trainer.state.losses)

    @property
    @_exclusive
    def history(self) -> History:
        """Of every step so far. Restoring a snapshot or checkpoint restores it too."""
        return History(self._trainer.state.losses, self._trainer.state.metrics)

    # Parameters

    @property
    def parameters(self) -> Mapping[str, LiveParameter]:
        """By name, frozen ones and running statistics included."""
        return self._parameters

    def _live(self, trainable_only: bool) -> Mapping[str, Array]:
        state = self._trainer.state
        names = state.gradients if trainable_only else state.parameters
        return {name: state.parameters[name] for name in names}

    def parameters_size(self, *, trainable_only: bool = False) -> int:
        """The length of the contiguous buffer."""
        return sum(array.size for array in self._live(trainable_only).values())

    @_exclusive
    def get_contiguous_parameters(self, *, trainable_only: bool = False) -> Array:
        """A flat float32 copy, in the order of `parameters`."""
        return flat.join(self._live(trainable_only))

    @_exclusive
    def load_parameters_buffer(self, buffer: Any, *, trainable_only: bool = False) -> None:
        """Swaps in a flat array, or its raw bytes. Gradients and optimizer state stay."""
        other = self.parameters_size(trainable_only=not trainable_only)
        advice = (
            "Take it from get_contiguous_parameters() of the same model."
            if other == self.parameters_size(trainable_only=trainable_only)
            else f"With trainable_only={not trainable_only} there are {other:,}."
        )
        self._trainer.state.parameters.write(flat.split(buffer, self._live(trainable_only), advice))

    @_exclusive
    def get_parameters(self) -> dict[str, Array]:
        """Copies, by name."""
        return self._trainer.state.parameters.copies()

    @_exclusive
    def load_parameters(self, values: Mapping[str, Any]) -> None:
        """Sets any of the parameters, by name. Gradients and optimizer state stay."""
        parameters = self._trainer.state.parameters
        parameters.write(checked_values(values, parameters))

    # Keeping the work

    @_exclusive
    def snapshot(self) -> Snapshot:
        """A copy of all that is needed to continue exactly."""
        return self._trainer.state.snapshot()

    @_exclusive
    def restore(self, snapshot: Snapshot) -> None:
        """Goes back to a snapshot: also to its optimizer, learning rate and history."""
        if not isinstance(snapshot, Snapshot):
            raise ArgumentError(
                f"Expected the result of snapshot(), not a {type(snapshot).__name__}. For a file, "
                "use load_checkpoint."
            )
        self._trainer.adopt(self._trainer.state.restored(snapshot, "The snapshot"))

    def save_checkpoint(
        self, path: PathLike, *, format: Literal["safetensors"] = "safetensors"
    ) -> None:
        """Writes a snapshot to a file, atomically."""
        if format != "safetensors":
            raise ArgumentError(f"format must be 'safetensors', not {format!r}.")
        write_checkpoint(self.snapshot(), path)

    @_exclusive
    def load_checkpoint(self, path: PathLike) -> None:
        """Restores the snapshot in a file."""
        self._trainer.adopt(self._trainer.state.restored(read_checkpoint(path), f"'{path}'"))

    @_exclusive
    def to_model(self, outputs: Outputs = None) -> Model:
        """A model with the current parameters, cut down to `outputs` if they are given."""
        model = with_initializers(self._graph.ir, self._trainer.state.parameters)
        if outputs is not None:
            model = with_outputs(model, self._graph.value_names(outputs))
        return Model(Graph(model), compiled=self._compiled)

    def export(self, path: PathLike, outputs: Outputs = None) -> None:
        """Writes `to_model(outputs)` as a plain .onnx file."""
        self.to_model(outputs).save(path)

    @_exclusive
    def close(self) -> None:
        """Frees the compiled tapes and their memory. A later call compiles again."""
        self._trainer.forget_tapes()
        self._forward.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        trainable, size = self.parameters_size(trainable_only=True), self.parameters_size()
        return (
            f"TrainingSession({trainable:,} of {size:,} parameters trainable, "
            f"{self._trainer.state.optimizer}, step {self.step_count:,})"
        )
