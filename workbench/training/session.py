"""The public face of training."""

from __future__ import annotations

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import wraps
from math import prod
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from workbench.arrays import Array, Shape
from workbench.checkpoints.matching import Mismatch
from workbench.checkpoints.ort_format import OrtCheckpoint
from workbench.checkpoints.snapshot import Snapshot
from workbench.checkpoints.sources import read_any
from workbench.data.dataset import Dataset
from workbench.data.owners import graph_of
from workbench.errors import ArgumentError, WorkbenchError, whole_number
from workbench.files import PathLike
from workbench.graph.graph import Graph
from workbench.graph.io.reading import Source
from workbench.model.feeds import Feeds
from workbench.model.forward import Outputs
from workbench.model.model import Model, backend_of
from workbench.model.parameters import Parameters, checked_values
from workbench.model.profile import Profile
from workbench.operators.mode import BatchNorm
from workbench.training.groups import GroupChoice, groups_of
from workbench.training.history import History
from workbench.training.io import contiguous
from workbench.training.io.artifacts.opening import open_artifacts
from workbench.training.io.exporting import exported
from workbench.training.io.loading import (
    as_the_file_stores,
    load_into,
    schema_in,
)
from workbench.training.io.saving import Format, PackedTrainer, default_format, lost_by_ort, save
from workbench.training.loop.batches import Data, batch_size_for, batches_of
from workbench.training.loop.callbacks import Callback, OnEpoch
from workbench.training.loop.epochs import Epochs
from workbench.training.loop.evaluation import Metrics, checked_metrics, evaluate
from workbench.training.loop.fitting import fit, prepared_callbacks, saved_run
from workbench.training.losses.terms import LossChoice
from workbench.training.optimizers import AdamW, Optimizer
from workbench.training.parameters import (
    LiveParameter,
    Patterns,
    choose_weights,
    default_weights,
    in_brief,
    set_trainable,
    with_named_constants,
)
from workbench.training.status import Overview
from workbench.training.step.recipe import Recipe
from workbench.training.step.state import State, parameters_of
from workbench.training.step.supervised import Supervised
from workbench.training.step.trainer import Trainer, TrainerOwner
from workbench.transforms.batch_axis.freeing import freed
from workbench.transforms.quantization.rounding import with_float_weights

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Method = Callable[Concatenate["TrainingSession", Arguments], Result]

_DEFAULT_OPTIMIZER = AdamW()


def _exclusive(method: Method[Arguments, Result]) -> Method[Arguments, Result]:
    """Runs the method between two steps of any other thread."""

    @wraps(method)
    def locked(self: TrainingSession, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with self._trainer.lock:
            return method(self, *args, **kwargs)

    return cast("Method[Arguments, Result]", locked)


class TrainingSession(TrainerOwner):
    """Trains a copy of a model's parameters. Several threads may use it at once.

    `loss` is a name, one of `workbench.losses`, a function on tensors, a dict of these by output,
    or None if the model's first output is the loss. Its target is the feed "labels", or
    "labels/<output>" for a dict. A function takes the output, the labels if it wants them, and
    other values and feeds by keyword. `trainable` holds names or glob patterns.
    `parameter_groups` gives such patterns an "lr_scale" or a "weight_decay" of their own.
    `schedule` scales the learning rate, `clip_norm` limits the gradients' joint norm, and
    `accumulate` batches make one update. `batch_norm` says which statistics a train step uses.
    `seed` decides the order of the data, dropout and all other random operators.

    A call that raises a `WorkbenchError` has changed nothing.

    >>> session = wb.TrainingSession(model, optimizer=wb.AdamW(lr=0.01))
    >>> session.fit(data, epochs=3)
    >>> session.export("trained.onnx")
    """

    _listed: tuple[Graph, Mapping[str, LiveParameter]] | None = None

    def __init__(
        self,
        model: Model,
        *,
        loss: LossChoice = "cross_entropy",
        optimizer: Optimizer = _DEFAULT_OPTIMIZER,
        trainable: Patterns | None = None,
        parameter_groups: GroupChoice | None = None,
        schedule: Callable[[int], float] | None = None,
        clip_norm: float | None = None,
        accumulate: int = 1,
        batch_norm: BatchNorm = "as_exported",
        seed: int = 0,
    ) -> None:
        backend, source = backend_of(model), graph_of(model)
        recipe = Recipe(optimizer, schedule, clip_norm, accumulate, batch_norm)
        seed = whole_number("seed", seed, minimum=0)
        source.check_files()
        if trainable is not None:
            trainable = [trainable] if isinstance(trainable, str) else list(trainable)
            source = with_named_constants(source, trainable)
        source = with_float_weights(source)
        try:
            graph, why_fixed = freed(source), ""
        except WorkbenchError as error:  # it can still train at its own batch size
            graph, why_fixed = source, str(error)
        objective = Supervised(graph, loss, batch_norm, why_fixed)
        weights = (
            default_weights(graph, objective.reads)
            if trainable is None
            else choose_weights(graph, trainable)
        )
        recipe = replace(
            recipe, loss_parts=objective.loss_parts, groups=groups_of(graph, parameter_groups)
        )
        state = State(parameters_of(graph, backend), weights, recipe, seed)
        super().__init__(Trainer(source, graph, objective, state))

    @classmethod
    def from_artifacts(
        cls,
        checkpoint: PathLike | bytes | OrtCheckpoint,
        train_model: Source | None = None,
        eval_model: Source | None = None,
        optimizer_model: Source | None = None,
    ) -> Self:
        """Makes a session from ONNX Runtime's training artifacts: paths, bytes, or one folder.

        A folder opens at its checkpoint with the most steps. Names and formulas are those
        of the files. The learning rate starts at 0.001.
        """
        trainer = open_artifacts(checkpoint, train_model, eval_model, optimizer_model)
        TrainerOwner.__init__(session := cls.__new__(cls), trainer)
        return session

    # Steps

    @property
    def training_input_names(self) -> list[str]:
        """The feeds that `train_step` takes."""
        return list(self._trainer.objective.signature.required)

    @property
    def training_output_names(self) -> list[str]:
        """What `train_step` returns."""
        return list(self._trainer.objective.output_names)

    @property
    def eval_input_names(self) -> list[str]:
        """The feeds that `eval_step` takes."""
        return list(self._trainer.objective.eval_signature.required)

    @property
    def eval_output_names(self) -> list[str]:
        """What `eval_step` returns."""
        return list(self._trainer.objective.eval_output_names)

    @_exclusive
    def train_step(self, feeds: Feeds) -> dict[str, Array]:
        """Runs forward and backward, and adds to the gradients. Returns {"loss": array}.

        >>> session.reset_grad()
        >>> session.train_step(feeds)
        >>> session.optimizer_step()
        """
        return self._trainer.train_step(self._fed(feeds))

    @_exclusive
    def optimizer_step(self) -> None:
        """Updates the parameters from the gradients. Those stay as they are."""
        self._trainer.optimizer_step()

    @_exclusive
    def reset_grad(self) -> None:
        """Clears the gradients."""
        self._trainer.reset_grad()

    @_exclusive
    def step(self, feeds: Feeds) -> float:
        """Trains on one batch, and returns the loss.

        It is `reset_grad`, `train_step` and `optimizer_step` in one native call.

        With `accumulate=n`, every nth call updates, by the mean gradient of those batches.

        >>> loss = session.step(feeds)
        """
        return self._trainer.step(self._fed(feeds))

    @_exclusive
    def eval_step(self, feeds: Feeds) -> dict[str, Array]:
        """The loss on one batch. It comes as {"loss": array}."""
        return self._trainer.eval_step(self._fed(feeds))

    @_exclusive
    def predict(self, feeds: Feeds, outputs: Outputs = None) -> dict[str, Array]:
        """Like `Model.run`, with the current parameters.

        Arrays are fed as they are. A DataFrame or a `Dataset` is scaled as the training data was,
        and texts are tokenised as they were.

        >>> session.predict(data.x)["output"].argmax(axis=1)
        """
        return self._predicted(lambda fed: self._trainer.predict(fed, outputs), feeds)

    @_exclusive
    def profile(self, feeds: Feeds) -> Profile:
        """A table of what `step` does, with times. It runs on a copy of the state."""
        return Profile(self._trainer.profile(self._fed(feeds)), self._trainer.backend)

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
        """Trains for more epochs, and returns their `History`. An interrupted epoch is the first.

        `data` is a `Dataset`, a pair (x, y) or a dict of arrays, shuffled anew for each epoch; or
        batches, taken as they come: an iterable of feeds or of pairs, such as a DataLoader, or a
        function that makes one for each epoch. A batch has 64 samples or 16 texts, or as many
        as the model is fixed at. `metrics` are as in `evaluate`. A callback is a
        `Callback`, or a function of (session, metrics) for after each epoch. Returns the history
        of this call.

        `checkpoint` is a file that is saved after each epoch, every `checkpoint_every` updates,
        and on Ctrl-C. With `resume`, it is loaded first if it exists, and `epochs` is the total:
        the same call finishes an interrupted run.

        >>> train, test = data.split(0.8)
        >>> history = session.fit(train, epochs=3, validation=test)
        """
        if whole_number("epochs", epochs, minimum=1) > 1 and isinstance(data, Iterator):
            raise ArgumentError(
                f"A generator can be used only once, but epochs is {epochs}. Pass a list of feeds, "
                "or the function that makes the generator."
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
            load_into(self._trainer, saved, f"'{checkpoint}'", strict=True)
        return fit(self, loop, epochs, watchers, resumed=resume, shown=progress)

    @_exclusive
    def evaluate(
        self, data: Data, *, metrics: Metrics | None = None, batch_size: int | None = None
    ) -> dict[str, float]:
        """The mean "loss" over the data, and the "accuracy" of a classifier.

        `metrics` adds "precision", "recall" or "f1". As a dict by name, it may also hold functions
        of (outputs, labels), which get NumPy arrays of all samples.
        The samples go through the model 256 at a time, unless `batch_size` says otherwise.

        >>> session.evaluate(data, metrics=["f1"])
        """
        trainer = self._trainer
        size = None if batch_size is None else batch_size_for(trainer.objective, batch_size)
        batches = batches_of(data, trainer.objective, trainer.schema, size)
        return evaluate(trainer, batches, checked_metrics(metrics, trainer))

    @property
    def learning_rate(self) -> float:
        """The next update's learning rate, which can be assigned. That ends the schedule."""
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
        """The optimizer, which can be assigned. One of the same kind keeps the moments."""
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
        """The `History` of all steps so far. Restoring a snapshot or checkpoint restores it too."""
        return History(self._trainer.state.record)

    # Parameters

    @property
    def parameters(self) -> Mapping[str, LiveParameter]:
        """The parameters by name, each with `.value`, `.grad`, `.shape` and `.trainable`.

        Frozen ones and running statistics are included.
        """
        trainer = self._trainer
        if self._listed is None or self._listed[0] is not trainer.graph:  # a load can untie some
            live = {name: LiveParameter(trainer, name) for name in trainer.state.parameters}
            self._listed = trainer.graph, Parameters(live, trainer.graph.aliases)
        return self._listed[1]

    @_exclusive
    def freeze(self, patterns: Patterns) -> None:
        """Stops training these parameters. Their gradients and optimizer state are dropped.

        >>> session.freeze(["*.bias"])
        """
        set_trainable(self._trainer, self._graph.match_parameters(patterns), False)

    @_exclusive
    def unfreeze(self, patterns: Patterns) -> None:
        """Trains these parameters too. The optimizer starts afresh for them."""
        set_trainable(self._trainer, choose_weights(self._graph, patterns), True)

    def _shapes(self, trainable_only: bool) -> dict[str, Shape]:
        state = self._trainer.state
        specs = (state.gradients if trainable_only else state.parameters).specs
        return {name: spec.shape for name, spec in specs.items()}

    def parameters_size(self, *, trainable_only: bool = False) -> int:
        """The length of the flat buffer."""
        return sum(map(prod, self._shapes(trainable_only).values()))

    @_exclusive
    def get_contiguous_parameters(self, *, trainable_only: bool = False) -> Array:
        """A copy of the parameters as one flat float32 buffer. They lie in the order of
        `parameters`.
        """
        values = self._trainer.state.values
        return contiguous.join(map(values.download, self._shapes(trainable_only)))

    @_exclusive
    def load_parameters_buffer(self, buffer: Any, *, trainable_only: bool = False) -> None:
        """Sets the parameters from a flat buffer, or its raw bytes.

        Gradients and optimizer state stay.
        """
        other = self.parameters_size(trainable_only=not trainable_only)
        advice = (
            "Take it from get_contiguous_parameters() of the same model."
            if other == self.parameters_size(trainable_only=trainable_only)
            else f"With trainable_only={not trainable_only} there are {other:,}."
        )
        if trainable_only:
            self._trainer.state.require_values()
        try:
            values = contiguous.split(buffer, self._shapes(trainable_only), advice)
        except ArgumentError:
            if (weights := as_the_file_stores(buffer, self._graph, trainable_only)) is None:
                raise
            load_into(self._trainer, weights, "The buffer", strict=True)
        else:
            self._trainer.write(values, "loaded a buffer")

    @_exclusive
    def get_parameters(self) -> dict[str, Array]:
        """Copies of the parameters, by name."""
        return self._trainer.state.values.copies()

    @_exclusive
    def load_parameters(self, values: Mapping[str, Any]) -> None:
        """Sets any of the parameters, by name. Gradients and optimizer state stay."""
        parameters = self._trainer.state.parameters.specs
        if checked := checked_values(values, parameters, self._graph.aliases):
            self._trainer.write(checked, f"set {in_brief(checked)}")

    # Keeping the work

    @_exclusive
    def snapshot(self) -> Snapshot:
        """A copy in memory of all that is needed to continue exactly.

        >>> before = session.snapshot()
        >>> session.step(feeds)
        >>> session.restore(before)
        """
        return self._trainer.state.snapshot()

    @_exclusive
    def restore(self, snapshot: Snapshot) -> None:
        """Goes back to a snapshot. That includes its optimizer, learning rate and history."""
        if not isinstance(snapshot, Snapshot):
            raise ArgumentError(
                f"Expected the result of snapshot(), not a {type(snapshot).__name__}. For a file, "
                "use load_checkpoint."
            )
        self._trainer.restore(snapshot)

    @_exclusive
    def save_checkpoint(
        self, path: PathLike, *, format: Format | None = None, include_frozen: bool = True
    ) -> None:
        """Writes the state to a file, in the format "safetensors" or "ort". It does so atomically.

        ONNX Runtime's format holds only parameters and moments. It is the default of a session
        from artifacts, unless the path is that of a safetensors file.

        With `include_frozen=False`, a frozen parameter that still has the model's bits is stored
        as a hash. Such a checkpoint needs that model's weights to open.

        >>> session.save_checkpoint("run.safetensors")
        >>> session.load_checkpoint("run.safetensors")
        """
        format = format or default_format(self._trainer, path)
        save(self._trainer, path, format, include_frozen=include_frozen)
        if format == "ort":
            for lost in lost_by_ort(self._trainer.state):
                warnings.warn(lost, stacklevel=3)

    @_exclusive
    def load_checkpoint(self, path: PathLike, *, strict: bool = True) -> Mismatch:
        """Restores a checkpoint, or takes the weights of a safetensors, .npz or .onnx file.

        They may have the names and the layout of the source's `state_dict`.
        With `strict=False`, a file that does not fit as a whole gives the weights that do. The
        result lists the others as `.missing`, `.unexpected` and `.misshapen`.
        """
        return load_into(self._trainer, read_any(path), f"'{path}'", strict)

    @_exclusive
    def to_model(self, outputs: Outputs = None, *, data: Dataset | None = None) -> Model:
        """The trained `Model`, cut down to `outputs` if given.

        It takes raw features, which it scales as the training data was, and it has the names of
        the features and classes. After training on bare arrays, `data` is the `Dataset` that they
        came from.

        >>> session.to_model().run(data.x)
        """
        return exported(self._trainer, outputs, data)

    def export(
        self, path: PathLike, outputs: Outputs = None, *, data: Dataset | None = None
    ) -> None:
        """Writes the trained model as a plain .onnx file. The arguments are as in `to_model`.

        >>> session.export("trained.onnx")
        """
        self.to_model(outputs, data=data).save(path)

    @_exclusive
    def close(self) -> None:
        """Frees the executables and their memory. A later call compiles again."""
        self._trainer.forget_executables()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @_exclusive
    def __getstate__(self) -> PackedTrainer:
        """Without a timeline or a runner."""
        return PackedTrainer.of(self._trainer)

    def __setstate__(self, packed: PackedTrainer) -> None:
        self._trainer = packed.unpacked()

    def _repr_html_(self) -> str:
        table = Overview(self._trainer)._repr_html_()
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
