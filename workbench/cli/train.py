"""`workbench train`"""

import shlex
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from tqdm import tqdm

from workbench.arrays import Array
from workbench.cli import arguments as a
from workbench.cli.reporting import ExitCode, Json, fail, note, print_json, reported
from workbench.cli.texts import with_tokenizer
from workbench.data.alignment import with_classes_aligned
from workbench.data.dataset import Dataset
from workbench.data.loading import first_input, read, read_by_input, read_like
from workbench.data.options import Options
from workbench.data.owners import expected_schema, graph_of
from workbench.data.pictures import may_expect_imagenet
from workbench.data.schema import Schema
from workbench.data.sources import open_source
from workbench.data.text.texts import has_words
from workbench.engine.support import require_support
from workbench.errors import ArgumentError, FeedError, FileError
from workbench.file_kinds import Kind
from workbench.files import kind_at, require_replaceable
from workbench.model.model import Model, load
from workbench.training.history import scores_of
from workbench.training.io.loading import load_into, schema_in
from workbench.training.loop.callbacks import Callback
from workbench.training.loop.fitting import saved_run
from workbench.training.losses.choice import fitting_loss, fitting_rate, scores_per_sample
from workbench.training.optimizers import OPTIMIZERS
from workbench.training.session import TrainingSession
from workbench.training.step.objective import LABELS
from workbench.training.step.trainer import trainer_of

_OPTIMIZERS = {name.lower(): kind for name, kind in OPTIMIZERS.items()}
OptimizerName = StrEnum("OptimizerName", list(_OPTIMIZERS))  # type: ignore[misc]
LossName = StrEnum("LossName", "cross_entropy bce_with_logits next_token mse l1 huber")

_OF_AMOUNTS = "mse", "l1", "huber"

_DATA = "A table such as CSV or xlsx, a .npy, .npz or IDX file, or a folder of images by class."
_VALIDATION = "Data to score after each epoch, or the fraction of --data to hold out for that."
_BATCH_SIZE = "Samples per step: 64, or 16 texts, unless the model is fixed at another number."
_RESUME = "Go on from this checkpoint, and keep saving to it. --epochs is then the total."
_CHECKPOINT = "Saved after each epoch and on Ctrl-C.  [default: beside --out]"
_SCALE = "Standardize the features. The scaling goes into the model, which takes raw ones."
_CLASSES = "Labels that are numbers, such as 1 to 3, are names of classes."
_RATE = "Learning rate.  [default: 0.001, or 0.0001 for all weights of a text model]"
_LORA = "Train only low-rank adapters, and any new last layer. They are merged into --out."
_AUGMENT = "Flip, crop and recolour the training images at random."
Samples = Dataset | Mapping[str, Array]


@a.reads_data
def train(
    path: a.ModelPath,
    data: Annotated[Path, a.option("FILE", _DATA, "--data", "-d")],
    out: Annotated[Path, a.option("MODEL", "The trained model, a plain .onnx.", "--out", "-o")],
    label: a.Label = None,
    epochs: Annotated[int, a.option("N", "Passes over the data.", min=1)] = 1,
    batch_size: Annotated[int | None, a.option("N", _BATCH_SIZE, min=1)] = None,
    lr: Annotated[float | None, a.option("RATE", _RATE)] = None,
    optimizer: Annotated[
        OptimizerName, typer.Option(case_sensitive=False, help="With PyTorch's defaults.")
    ] = OptimizerName["adamw"],
    loss: Annotated[
        LossName | None, typer.Option(help="[default: what suits the labels and the output]")
    ] = None,
    validation: Annotated[str | None, a.option("FILE|FRACTION", _VALIDATION)] = None,
    scale: Annotated[bool, typer.Option("--scale", help=_SCALE)] = False,
    augment: Annotated[bool, typer.Option("--augment", help=_AUGMENT)] = False,
    new_head: Annotated[
        bool, typer.Option("--new-head", help="Start a fresh last layer for the data's classes.")
    ] = False,
    trainable: Annotated[
        list[str] | None, a.option("PATTERN", "Train only the parameters that match. Repeatable.")
    ] = None,
    lora: Annotated[int | None, a.option("RANK", _LORA, min=1)] = None,
    seed: Annotated[
        int, a.option("N", "For shuffling, the split, dropout and --augment.", min=0)
    ] = 0,
    checkpoint: Annotated[Path | None, a.option("FILE", _CHECKPOINT)] = None,
    resume: Annotated[Path | None, a.option("CHECKPOINT", _RESUME)] = None,
    device: a.Device = "cpu",
    as_json: Json = False,
    classes: Annotated[bool, typer.Option("--classes", help=_CLASSES)] = False,
    class_names: Annotated[
        list[str] | None, a.option("NAME", "Repeat it to list the classes in order.", "--class")
    ] = None,
    **reading: Any,
) -> None:
    """Train a model on a file, and save the result.

    The saved model knows its features' and classes' names. Ctrl-C leaves a checkpoint; the same
    command with --resume then finishes the run, exactly as if it had not been interrupted.

    \b
    Example:
      workbench train start.onnx --data iris.csv --label species --scale \\
          --validation 0.2 --epochs 50 --lr 0.01 --out iris.onnx
      workbench train resnet18.onnx --data photos --preset imagenet --augment \\
          --new-head --validation 0.2 --epochs 3 --lr 0.0001 --out mine.onnx
      workbench train hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx --data reviews.csv \\
          --text review --label stars --new-head --epochs 3 --out classifier.onnx
    """
    with reported(as_json):
        options = a.data_options(label=label, classes=class_names or classes or None, **reading)
        checkpoint = checkpoint or resume or out.parent / f"{out.stem}.checkpoint.safetensors"
        a.require_writable(out, "--out", [data, checkpoint, resume, Path(validation or data)])
        a.require_writable(checkpoint, "--checkpoint", [Path(path), data])
        if resume and kind_at(resume) is not Kind.CHECKPOINT:
            raise FileError(f"There is no checkpoint '{resume}'. Check the path, or start afresh.")
        require_replaceable(out, Kind.MODEL)
        require_replaceable(checkpoint, Kind.CHECKPOINT)

        model = load(path, device=device)
        require_support(graph_of(model), next(iter(model.outputs)))
        saved = saved_run(resume, resume=True)
        former = expected_schema(model)
        known = schema_in(saved) or (former.with_answers_of(Schema()) if new_head else former)
        options = with_tokenizer(options, path, known)
        if (options.text or known.text) and options.classes is None and loss in _OF_AMOUNTS:
            options.classes = False  # or else whole numbers would be classes
        samples, held_out = read_parts(data, validation, model, known, options, scale, seed)
        if new_head and not (saved or class_names):
            samples = _in_former_order(samples, former)
        if augment:
            if not isinstance(samples, Dataset):
                raise ArgumentError("--augment is for a model whose one input is an image.")
            samples = samples.augmented()
        if not saved and may_expect_imagenet(samples, former, scores_per_sample(graph_of(model))):
            note("If this model was pretrained on ImageNet, it probably needs --preset imagenet.")
        if scale and known.knows_scaling and not known.scaling:
            note("These weights were trained on raw features, so --scale is not applied.")
        if new_head:
            per_token = isinstance(samples, Dataset) and has_words(samples)
            model = model.replace_head(_class_count(samples), per_token=per_token, seed=seed)
        chosen_loss = str(loss or fitting_loss(graph_of(model), samples))
        model = model.with_lora(lora, seed=seed) if lora else model
        usual_rate = (not trainable and fitting_rate(graph_of(model), samples)) or 1e-3
        session = TrainingSession(
            model,
            loss=chosen_loss,
            optimizer=_OPTIMIZERS[optimizer](lr=usual_rate if lr is None else lr),
            trainable=trainable or None,
            seed=seed,
        )
        if saved is not None:
            load_into(trainer_of(session), saved, f"'{resume}'", strict=True)
            if lr is not None and lr != session.learning_rate:
                session.learning_rate = lr
        if isinstance(samples, Dataset):
            note(f"{samples}; loss {chosen_loss}")

        with _Watch(epochs).catching_signals() as watch, warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: tqdm.write(str(message), sys.stderr)
            if (remaining := epochs - len(session.history.metrics)) > 0:
                session.fit(
                    samples,
                    epochs=remaining,
                    batch_size=batch_size,
                    validation=held_out,
                    callbacks=[watch],
                    checkpoint=checkpoint,
                    progress=sys.stderr.isatty(),
                )
        history = session.history.metrics
        if len(history) < epochs:
            message = (
                f"Interrupted after step {session.step_count:,}. To finish, run the same command "
                f"with --resume {shlex.quote(str(checkpoint))}"
            )
            fail(ExitCode.INTERRUPTED, "Interrupted", message, as_json, checkpoint=checkpoint)
        session.export(out, data=samples if isinstance(samples, Dataset) else None)
        if as_json:
            last = {name: value for name, value in history[-1].items() if name != "epoch"}
            files = {"out": out, "checkpoint": checkpoint}
            print_json({**files, "epochs": len(history), **last, "history": history})
        else:
            typer.echo(f"Saved '{out}' after epoch {len(history)}: {_scores(history[-1])}")


def _scores(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in scores_of(metrics).items())


class _Watch(Callback):
    """Reports each epoch, and stops between two steps once a signal has come."""

    def __init__(self, epochs: int) -> None:
        self._epochs, self._signalled = epochs, False

    def on_step(self, session: TrainingSession, loss: float) -> bool:
        return self._signalled

    def on_epoch(self, session: TrainingSession, metrics: Mapping[str, float]) -> None:
        tqdm.write(f"Epoch {metrics['epoch']}/{self._epochs}: {_scores(metrics)}", sys.stderr)

    @contextmanager
    def catching_signals(self) -> Iterator["_Watch"]:
        """A second signal does not wait for the step."""

        def handle(*_: object) -> None:
            if self._signalled:
                raise KeyboardInterrupt
            self._signalled = True

        before = {kind: signal.signal(kind, handle) for kind in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield self
        finally:
            for kind, handler in before.items():
                signal.signal(kind, handler)


def read_parts(
    path: Path,
    validation: str | None,
    model: Model,
    schema: Schema,
    options: Options,
    scale: bool,
    seed: int,
) -> tuple[Samples, Samples | None]:
    """`validation` is a file, or the fraction to hold out."""
    if scale and expected_schema(model).scales_itself:
        raise ArgumentError("This model scales its input already. Leave out --scale.")
    if scale and options.preset:
        raise ArgumentError("--preset standardizes the photos already. Leave out --scale.")
    fraction = _fraction(validation)
    if len(model.inputs) > 1 and not (options.names_texts or schema.text):
        if scale or fraction:
            raise ArgumentError("With several inputs, give --validation a file, and no --scale.")
        held_out = _named(Path(validation), model, options) if validation else None
        return _named(path, model, options), held_out
    train = read(open_source(path), options, schema, first_input(graph_of(model)))
    if fraction:
        return train.split(1 - fraction, seed, scale=scale)
    train = train.standardized() if scale else train
    if validation is None:
        return train, None
    source = open_source(validation)
    if source.kind in ("npy", "idx"):  # the labels of one file are not those of another
        options = Options(classes=options.classes)
    return train, read_like(source, options, train)


def _fraction(text: str | None) -> float | None:
    try:
        fraction = float(text or "")
    except ValueError:
        return None
    if not 0 < fraction < 1:
        raise ArgumentError(f"--validation takes a file, or a fraction such as 0.2, not {text}.")
    return fraction


def _named(path: Path, model: Model, options: Options) -> Mapping[str, Array]:
    source, label = open_source(path), str(options.label or LABELS)
    if source.is_table:
        feeds = read_by_input(source, options, graph_of(model))
        if LABELS not in feeds:
            raise FeedError(f"'{path}' has only the model's inputs. Add a column of labels.")
        return feeds
    wanted = {**{name: name for name in model.inputs}, LABELS: label}
    arrays = source.arrays() if source.kind == "npz" else None
    if arrays is None or not set(wanted.values()) <= arrays.keys():
        raise FeedError(
            f"The model has several inputs, so '{path}' must be an .npz file with the arrays "
            f"{', '.join(wanted.values())}."
        )
    return {feed: arrays[name] for feed, name in wanted.items()}


def _in_former_order(samples: Samples, former: Schema) -> Samples:
    """A new head for the old classes and some more keeps the old ones' numbers."""
    if not isinstance(samples, Dataset) or Schema.of(samples).new_among(former.classes):
        return samples
    return with_classes_aligned(samples, former)


def _class_count(samples: Samples) -> int:
    if names := getattr(samples, "class_names", None):
        return len(names)
    labels = samples.y if isinstance(samples, Dataset) else samples[LABELS]
    if labels.size and getattr(samples, "text_format", None):
        return int(labels[0].size)  # amounts
    if not labels.size or labels.dtype.kind not in "biu":
        raise FeedError("--new-head needs labels that are names or whole numbers.")
    return int(labels.max()) + 1
