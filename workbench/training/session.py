"""The public face of training."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, cast

from workbench.arrays import FLOAT32, Array
from workbench.checkpoints.matching import Mismatch
from workbench.checkpoints.regrouping import parted_ties
from workbench.checkpoints.snapshot import Snapshot
from workbench.checkpoints.sources import read_any
from workbench.compiler.program import Bank
from workbench.data.dataset import Dataset
from workbench.data.frames import as_feeds, has_raw_samples
from workbench.data.schema import Schema
from workbench.errors import ArgumentError, CheckpointError, WorkbenchError, quoted, whole_number
from workbench.files import PathLike
from workbench.graph.graph import Graph
from workbench.graph.io.reading import Source
from workbench.graph.parameters.sharing import untied
from workbench.model.feeds import Feeds
from workbench.model.forward import Outputs
from workbench.model.model import Model
from workbench.model.parameters import Parameters, checked_values
from workbench.operators.mode import BatchNorm
from workbench.training.history import History
from workbench.training.io import contiguous
from workbench.training.io.artifacts.opening import Artifacts, open_artifacts
from workbench.training.io.exporting import exported
from workbench.training.io.loading import (
    Saved,
    as_the_file_stores,
    loaded,
    schema_in,
    schema_of_part,
    weights_in,
)
from workbench.training.io.pickling import PackedState
from workbench.training.io.saving import Format, save_or_warn
from workbench.training.loop.batches import Data, batch_size_for, batches_of
from workbench.training.loop.callbacks import Callback, OnEpoch
from workbench.training.loop.epochs import Epochs
from workbench.training.loop.evaluation import Metrics, checked_metrics, evaluate
from workbench.training.loop.fitting import fit, prepared_callbacks, saved_run
from workbench.training.optimizers import AdamW, Optimizer
from workbench.training.parameters import (
    LiveParameter,
    Patterns,
    choose_weights,
    default_weights,
    in_brief,
    set_trainable,
)
from workbench.training.step.objective import Objective
from workbench.training.step.recipe import Recipe
from workbench.training.step.state import State
from workbench.training.step.supervised import LossChoice, Supervised
from workbench.training.step.trainer import Trainer

if TYPE_CHECKING:
    from workbench.model.profile import Profile

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Method = Callable[Concatenate["TrainingSession", Arguments], Result]

_DEFAULT_OPTIMIZER = AdamW()


def _bank_of(graph: Graph) -> Bank:
    bank = Bank({name: (x.shape, FLOAT32) for name, x in graph.parameters.items()})
    bank.write(graph.parameters)
    return bank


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

    `loss` is a name, one of `workbench.losses`, a function of (output, labels) on tensors, a dict
    of these by output, or None if the model's first output is the loss. Its target is the feed
    "labels", or "labels/<output>" for a dict. `trainable` holds names or glob patterns.
    `schedule` scales the learning rate, `clip_norm` limits the gradients' joint norm, and
    `accumulate` batches make one update. `batch_norm` says which statistics a train step uses.
    `seed` decides the order of the data, dropout and all other random operators.

    A call that raises a `WorkbenchError` has changed nothing.
    """

    def __init__(
        self,
        model: Model,
        *,
        loss: LossChoice = "cross_entropy",
        optimizer: Optimizer = _DEFAULT_OPTIMIZER,
        trainable: Patterns | None = None,
        schedule: Callable[[int], float] | None = None,
        clip_norm: float | None = None,
        accumulate: int = 1,
        batch_norm: BatchNorm = "as_exported",
        seed: int = 0,
    ) -> None:
        if not isinstance(model, Model):
            raise ArgumentError(
                f"Expected a Model, not a {type(model).__name__}. Open one with workbench.load."
            )
        recipe = Recipe(optimizer, schedule, clip_norm, accumulate, batch_norm)
        seed = whole_number("seed", seed, minimum=0)
        model._graph.check_files()
        if trainable is not None:
            trainable = [trainable] if isinstance(trainable, str) else list(trainable)
            model = model._with_chosen(trainable)
        try:
            graph, why_fixed = model._rebatched()._graph, ""
        except WorkbenchError as error:  # it can still train at its own batch size
            graph, why_fixed = model._graph, str(error)
        objective = Supervised(graph, loss, batch_norm, why_fixed)
        weights = (
            default_weights(graph, objective.reads)
            if trainable is None
            else choose_weights(graph, trainable)
        )
        recipe = replace(recipe, loss_parts=objective.loss_parts)
        state = State(_bank_of(graph), weights, recipe, seed)
        self._assemble(model._graph, graph, objective, state, model._compiled)

    @classmethod
    def from_artifacts(
        cls,
        checkpoint: PathLike | bytes,
        train_model: Source | None = None,
        eval_model: Source | None = None,
        optimizer_model: Source | None = None,
    ) -> Self:
        """A session that runs ONNX Runtime's training artifacts: paths, bytes, or one folder.

        A folder opens at its checkpoint with the most steps. Names and formulas are those
        of the files. The learning rate starts at 0.001.
        """
        return cls._of(open_artifacts(checkpoint, train_model, eval_model, optimizer_model))

    @classmethod
    def _of(cls, artifacts: Artifacts) -> Self:
        training, evaluation, objective, state = artifacts
        whole = evaluation and evaluation.parameters.keys() == training.parameters.keys()
        session = cls.__new__(cls)
        session._assemble(
            None, evaluation if evaluation and whole else training, objective, state, True
        )
        return session

    def _assemble(
        self, source: Graph | None, graph: Graph, objective: Objective, state: State, compiled: bool
    ) -> None:
        """Exports are made of `source`, or else of the objective's eval graph."""
        self._trainer, self._compiled = Trainer(objective, state, compiled), compiled
        self._show(source, graph)

    def _show(self, source: Graph | None, graph: Graph) -> None:
        self._source, self._graph, trainer = source, graph, self._trainer
        live = {
            name: LiveParameter(trainer, name, name in graph.running_statistics)
            for name in trainer.state.parameters
        }
        self._parameters = Parameters(live, graph.aliases)

    @property
    def feature_names(self) -> list[str] | None:
        """The input's columns, as the training data, a checkpoint or the model names them."""
        return list(self._schema.features or ()) or None

    @property
    def class_names(self) -> list[str] | None:
        """In the output's order, which a later dataset does not change."""
        return list(self._schema.classes or ()) or None

    @property
    def _schema(self) -> Schema:
        return self._trainer.schema

    def _fed(self, feeds: Feeds) -> Feeds:
        return as_feeds(feeds, self._graph, self._schema) if has_raw_samples(feeds) else feeds

    # Steps

    @property
    def training_input_names(self) -> list[str]:
        return list(self._trainer.objective.signature.required)

    @property
    def training_output_names(self) -> list[str]:
        return list(self._trainer.objective.output_names)

    @property
    def eval_input_names(self) -> list[str]:
        return list(self._trainer.objective.eval_signature.required)

    @property
    def eval_output_names(self) -> list[str]:
        return list(self._trainer.objective.eval_output_names)

    @_exclusive
    def train_step(self, feeds: Feeds) -> dict[str, Array]:
        """Runs forward and backward, and adds to the gradients. Returns {"loss": array}."""
        return self._trainer.train_step(self._fed(feeds))

    @_exclusive
    def optimizer_step(self) -> None:
        """Updates the parameters from the gradients, which stay as they are."""
        self._trainer.optimizer_step()

    @_exclusive
    def reset_grad(self) -> None:
        self._trainer.reset_grad()

    @_exclusive
    def step(self, feeds: Feeds) -> float:
        """`reset_grad`, `train_step` and `optimizer_step` in one native call. Returns the loss.

        With `accumulate=n`, every nth call updates, by the mean gradient of those batches.
        """
        return self._trainer.step(self._fed(feeds))

    @_exclusive
    def eval_step(self, feeds: Feeds) -> dict[str, Array]:
        """The loss on one batch, as {"loss": array}."""
        return self._trainer.eval_step(self._fed(feeds))

    @_exclusive
    def predict(self, feeds: Feeds, outputs: Outputs = None) -> dict[str, Array]:
        """Like `Model.run`, with the current parameters.

        Arrays are fed as they are. A DataFrame or a `Dataset` is scaled as the training data was.
        """
        return self._trainer.predict(self._fed(feeds), outputs)

    @_exclusive
    def profile(self, feeds: Feeds) -> Profile:
        """A table of what `step` does for these feeds, timed on a copy of the state."""
        from workbench.model.profile import Profile

        return Profile(self._trainer.profile(self._fed(feeds)))

    # Whole datasets

    def fit(
        self,
        data: Data,
        *,
        epochs: int = 1,
        batch_size: int | None = None,
        validation: Data | None = None,
        metrics: Metrics | None = None,
        callbacks: Iterable[Callback | OnEpoch] = (),
        shuffle: bool = True,
        checkpoint: PathLike | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        progress: bool = True,
    ) -> History:
        """Trains for further epochs, of which an interrupted one is the first.

        `data` is a `Dataset`, a pair (x, y) or a dict of arrays, shuffled anew for each epoch; or
        an iterable of feeds, taken as it comes. A batch has 64 samples by default, or as many
        as the model is fixed at. `metrics` are as in `evaluate`. A callback is a
        `Callback`, or a function of (session, metrics) for after each epoch. Returns the history
        of this call.

        `checkpoint` is a file that is saved after each epoch, every `checkpoint_every` updates,
        and on Ctrl-C. With `resume`, it is loaded first if it exists, and `epochs` is the total:
        the same call finishes an interrupted run.
        """
        if whole_number("epochs", epochs, minimum=1) > 1 and isinstance(data, Iterator):
            raise ArgumentError(
                f"A generator can be used only once, but epochs is {epochs}. Pass a list of feeds."
            )
        watchers = prepared_callbacks(
            self._trainer, callbacks, validation is not None, checkpoint, checkpoint_every, resume
        )
        saved = saved_run(checkpoint, resume)
        loop = Epochs(
            self._trainer,
            data,
            batch_size,
            validation,
            metrics=metrics,
            shuffle=shuffle,
            resuming=schema_in(saved),
        )
        if saved is not None:
            self._load(saved, f"'{checkpoint}'", strict=True)
        return fit(self, loop, epochs, watchers, resumed=resume, shown=progress)

    @_exclusive
    def evaluate(
        self, data: Data, *, metrics: Metrics | None = None, batch_size: int | None = None
    ) -> dict[str, float]:
        """The mean "loss" over the data, and the "accuracy" of a classifier.

        `metrics` adds functions of (outputs, labels), which get NumPy arrays of all samples.
        They go through the model 256 at a time, unless `batch_size` says otherwise.
        """
        trainer = self._trainer
        size = None if batch_size is None else batch_size_for(trainer.objective, batch_size)
        batches = batches_of(data, trainer.objective, trainer.schema, size)
        return evaluate(trainer, batches, checked_metrics(metrics, trainer))

    @property
    def learning_rate(self) -> float:
        """That of the next update. Assigning one ends the schedule."""
        return self._trainer.state.recipe.rate_at(self.step_count)

    @learning_rate.setter
    @_exclusive
    def learning_rate(self, rate: float) -> None:
        state = self._trainer.state
        old, state.recipe = state.recipe, state.recipe.at_rate(rate)
        if state.recipe != old:
            state.mark("learning rate", f"lr {self.learning_rate:.3g}")

    @property
    def optimizer(self) -> Optimizer:
        """Assign another to go on with it. One of the same kind keeps the moments."""
        return self._trainer.state.recipe.optimizer

    @optimizer.setter
    @_exclusive
    def optimizer(self, optimizer: Optimizer) -> None:
        trainer = self._trainer
        recipe = replace(trainer.state.recipe, optimizer=optimizer)
        if recipe != trainer.state.recipe:
            trainer.adopt(trainer.state.changed(trainer.state.gradients, recipe))
            trainer.state.mark("optimizer", type(optimizer).__name__)

    @property
    def step_count(self) -> int:
        """How many updates have been made."""
        return len(self._trainer.state.losses)

    @property
    @_exclusive
    def history(self) -> History:
        """Of every step so far. Restoring a snapshot or checkpoint restores it too."""
        return History(self._trainer.state.record)

    # Parameters

    @property
    def parameters(self) -> Mapping[str, LiveParameter]:
        """By name, frozen ones and running statistics included."""
        return self._parameters

    @_exclusive
    def freeze(self, patterns: Patterns) -> None:
        """Stops training these parameters, and drops their gradients and optimizer state."""
        set_trainable(self._trainer, self._graph.match_parameters(patterns), False)

    @_exclusive
    def unfreeze(self, patterns: Patterns) -> None:
        """Trains these parameters too. The optimizer starts afresh for them."""
        set_trainable(self._trainer, choose_weights(self._graph, patterns), True)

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
        values = self._trainer.state.values
        return contiguous.join({name: values[name] for name in self._live(trainable_only)})

    @_exclusive
    def load_parameters_buffer(self, buffer: Any, *, trainable_only: bool = False) -> None:
        """Swaps in a flat array, or its raw bytes. Gradients and optimizer state stay."""
        other = self.parameters_size(trainable_only=not trainable_only)
        advice = (
            "Take it from get_contiguous_parameters() of the same model."
            if other == self.parameters_size(trainable_only=trainable_only)
            else f"With trainable_only={not trainable_only} there are {other:,}."
        )
        state = self._trainer.state
        bank = state.values if trainable_only else state.parameters
        shapes = {name: bank[name].shape for name in self._live(trainable_only)}
        try:
            values = contiguous.split(buffer, shapes, advice)
        except ArgumentError:
            if (weights := as_the_file_stores(buffer, self._graph, trainable_only)) is None:
                raise
            self._load(weights, "The buffer", strict=True)
        else:
            self._trainer.write(values, "loaded a buffer")

    @_exclusive
    def get_parameters(self) -> dict[str, Array]:
        """Copies, by name."""
        return self._trainer.state.values.copies()

    @_exclusive
    def load_parameters(self, values: Mapping[str, Any]) -> None:
        """Sets any of the parameters, by name. Gradients and optimizer state stay."""
        parameters = self._trainer.state.parameters
        if checked := checked_values(values, parameters, self._graph.aliases):
            self._trainer.write(checked, f"set {in_brief(checked)}")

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
        self._trainer.restore(snapshot)

    @_exclusive
    def save_checkpoint(self, path: PathLike, *, format: Format | None = None) -> None:
        """Writes a snapshot atomically, as "safetensors" or "ort".

        ONNX Runtime's format holds only parameters and moments. It is the default of a session
        from artifacts, unless the path is that of a safetensors file.
        """
        save_or_warn(self._trainer, path, format)

    @_exclusive
    def load_checkpoint(self, path: PathLike, *, strict: bool = True) -> Mismatch:
        """Restores a checkpoint, or takes the weights of a safetensors, .npz or .onnx file.

        They may have the names and the layout of the source's `state_dict`.
        With `strict=False`, a file that does not fit as a whole gives the weights that do. The
        result lists the others as `.missing`, `.unexpected` and `.misshapen`.
        """
        return self._load(read_any(path), f"'{path}'", strict)

    @_exclusive
    def _load(self, content: Saved, source: str, strict: bool) -> Mismatch:
        trainer, saved, before = self._trainer, schema_in(content), self._trainer.state.schema
        trainer.expecting(saved, source)
        if (parted := parted_ties(weights_in(content), self._graph)) and (
            trainer.witness or not isinstance(trainer.objective, Supervised)
        ):
            raise CheckpointError(
                f"In {source}, {quoted(parted)} trained apart from the weight that this model ties "
                "it to. Load it into a new session, before that has a timeline or a dashboard."
            )
        with trainer.changing("loaded a file"):
            if parted:
                mismatch = self._load_untied(parted, content, source, strict)
            else:
                state, mismatch = loaded(trainer.state, self._graph, content, source, strict)
                trainer.adopt(state)
            if saved and mismatch:
                saved = schema_of_part(saved, before or Schema(), self._graph, mismatch)
            trainer.follow(saved)
        return mismatch

    def _load_untied(self, names: list[str], content: Saved, source: str, strict: bool) -> Mismatch:
        """Weights in which tied tensors have trained apart need a parameter for each."""
        trainer, objective = self._trainer, self._trainer.objective
        assert isinstance(objective, Supervised)
        assert self._source is not None
        file, graph = (Graph(untied(each.ir, names)) for each in (self._source, self._graph))
        old = trainer.state
        blank = State(_bank_of(graph), {*old.gradients, *names}, old.recipe, old.seed)
        state, mismatch = loaded(blank, graph, content, source, strict)
        trainer.objective, trainer.state = objective.of_graph(graph), state
        trainer.forget_tapes()
        self._show(file, graph)
        return mismatch

    @_exclusive
    def to_model(self, outputs: Outputs = None, *, data: Dataset | None = None) -> Model:
        """An inference model with the current parameters, cut down to `outputs` if given.

        It takes raw features, which it scales as the training data was, and it has the names of
        the features and classes. After training on bare arrays, `data` is the `Dataset` that they
        came from.
        """
        model = exported(self._trainer, self._source, outputs, data)
        return Model(Graph(model), compiled=self._compiled)

    @_exclusive
    def _as_fed(self) -> Model:
        """Like `to_model`, but it takes the same arrays as the session."""
        model = exported(self._trainer, self._source, None, None, takes_raw=False)
        return Model(Graph(model), compiled=self._compiled)

    def export(
        self, path: PathLike, outputs: Outputs = None, *, data: Dataset | None = None
    ) -> None:
        """Writes `to_model(outputs, data=data)` as a plain .onnx file."""
        self.to_model(outputs, data=data).save(path)

    @_exclusive
    def close(self) -> None:
        """Frees the compiled tapes and their memory. A later call compiles again."""
        self._trainer.forget_tapes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @_exclusive
    def __getstate__(self) -> tuple[Any, ...]:
        """Without the tapes, and without a timeline or a runner."""
        state = PackedState.of(self._trainer.state)
        return self._source, self._graph, copy(self._trainer.objective), state, self._compiled

    def __setstate__(self, parts: tuple[Any, ...]) -> None:
        source, graph, objective, state, compiled = parts
        self._assemble(source, graph, objective, state.unpacked(), compiled)

    def _repr_html_(self) -> str:
        from workbench.training.status import Overview

        table = Overview(self)._repr_html_()
        if (picture := self.history._repr_png_()) is None:
            return table
        source, width = b64encode(picture[0]).decode(), picture[1]["width"]
        return f'{table}<img alt="Curves" width="{width}" src="data:image/png;base64,{source}">'

    def __repr__(self) -> str:
        trainable, size = self.parameters_size(trainable_only=True), self.parameters_size()
        return (
            f"TrainingSession({trainable:,} of {size:,} parameters trainable, "
            f"{self._trainer.state.recipe.optimizer}, step {self.step_count:,})"
        )
