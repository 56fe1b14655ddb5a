"""The forms that training data may take, whether it suits a model, and the batches from each."""

import copy
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from workbench.arrays import Array, convert, is_float
from workbench.data.alignment import (
    as_two_classes,
    frame_with_labels,
    has_raw_samples,
    labels_for,
    require_known_classes,
    with_classes_aligned,
    with_input_aligned,
    with_inputs_aligned,
    with_numbers_as_scored,
)
from workbench.data.augmentation import Augmenter
from workbench.data.classes import holds_text
from workbench.data.dataset import Dataset, is_frame, is_labelled, require_numbers
from workbench.data.loading import read
from workbench.data.options import Options
from workbench.data.rows import as_samples, chunks
from workbench.data.schema import Schema
from workbench.data.shapes import arranged, sample_fits
from workbench.data.text.feeding import text_feeds
from workbench.data.text.texts import has_words
from workbench.errors import ArgumentError, FeedError, LabelRangeError, quoted, whole_number
from workbench.graph.types import TensorType, format_shape
from workbench.model.feeds import ClassLabels, Feeds
from workbench.training.step.objective import LABELS, Objective

Batches: TypeAlias = Iterable[Feeds | tuple[Any, Any]]
Data: TypeAlias = Dataset | tuple[Any, Any] | Mapping[str, Any] | Batches | Callable[[], Batches]

EXHAUSTED = (
    "The data gave no batch. A generator can be used only once; pass a list of feeds, or the "
    "function that makes the generator."
)
_TRAINING_BATCH, _EVALUATION_BATCH = 64, 256
_TEXT_BATCH = 16  # a language model's logits take 200 kB for each token


class Columns:
    """One array per feed, with a row per sample. All of it is checked, a chunk at a time."""

    def __init__(
        self,
        feeds: Mapping[str, Any],
        objective: Objective,
        batch_size: int,
        schema: Schema | None = None,
        augmenter: Augmenter | None = None,
    ) -> None:
        """`schema` is that of the `Dataset` which the arrays came from, if any. Only training
        applies the `augmenter`.
        """
        leader, axis = next(iter(objective.batch_axes.by_input.items()), ("", None))
        if axis and 0 not in objective.batch_axes.by_input.values():
            raise FeedError(
                f"The samples of {leader!r} lie along the second axis, and time along the first, "
                "so they cannot be batched by rows. Pass a list of feeds, one per batch."
            )
        named = objective.signature.named(feeds)
        self.arrays = {name: as_samples(x, f"Input {name!r}") for name, x in named.items()}
        for name, declared in objective.signature.required.items():
            if isinstance(declared, ClassLabels):
                self.arrays[name] = objective.signature.convert_one(name, self.arrays[name])
        lengths = objective.batch_axes.lengths(self.arrays)
        self.samples = max(lengths.values(), default=0)
        if len(set(lengths.values())) > 1:
            axes = {
                name: axis for name in lengths if (axis := objective.batch_axes.by_input.get(name))
            }
            where = f" The model has the samples of these inputs on another axis: {axes}." * bool(
                axes
            )
            raise FeedError(
                f"All arrays must have one row per sample, but have {lengths} rows.{where}"
            )
        if not self.samples:
            raise FeedError("The data has no samples.")
        self._objective, self.schema, self.augmenter = objective, schema, augmenter
        self._check_values(schema.features if schema else None)
        self.resize(batch_size)

    def _check_values(self, feature_names: Sequence[str] | None) -> None:
        objective = self._objective
        inputs = _inputs_of(objective)
        for name, x in self.arrays.items():
            what, declared = f"Input {name!r}", objective.signature.required.get(name)
            x = x if x.ndim else x[None]
            if name not in inputs:
                _require_labels(x, declared, what)
                continue
            if not objective.takes_nan:
                # Beside other inputs it may be a mask, where infinity is usual.
                require_numbers(x, what, feature_names, allow_infinity=len(inputs) > 1)
            _require_convertible(x, declared, what)

    def resize(self, batch_size: int) -> None:
        fixed = self._objective.batch_axes.size
        if batch_size == fixed and (rest := self.samples % batch_size):
            raise FeedError(
                f"The model's batch size is fixed at {fixed}, and the data has {self.samples:,} "
                f"samples. Leave out {rest}, or export the model with a dynamic batch axis."
            )
        for size in {min(batch_size, self.samples), self.samples % batch_size} - {0}:
            self._objective.check(self.arrays, size)
        self.batch_size = batch_size

    def resized(self, batch_size: int) -> Self:
        """Without reading the data again."""
        other = copy.copy(self)
        other.resize(batch_size)
        return other

    def rows(self, selection: Array | slice) -> dict[str, Array]:
        batch = self._objective.batch_axes.take(self.arrays, selection)
        return {name: np.asarray(array) for name, array in batch.items()}

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for start in range(0, self.samples, self.batch_size):
            yield self.rows(slice(start, start + self.batch_size))


def batch_size_for(objective: Objective, wish: int | None, data: object = None) -> int:
    if wish is None:
        are_texts = isinstance(data, Dataset) and data.text_format
        return objective.batch_axes.size or (_TEXT_BATCH if are_texts else _TRAINING_BATCH)
    return whole_number("batch_size", wish, minimum=1)


def batches_of(
    data: Any,
    objective: Objective,
    known: Schema,
    batch_size: int | None = None,
    *,
    learning: bool = False,
) -> Iterable[Feeds]:
    """`Columns` for arrays, checked against the model; other feeds as they are.

    A dataset or a table is brought into line with the `known` schema. Only one for `learning` may
    have further classes.
    """
    data, schema = _suited(data, objective, known)
    usual = _TEXT_BATCH if schema and schema.text else _EVALUATION_BATCH
    batch_size = batch_size or objective.batch_axes.size or usual
    augmenter = None
    if isinstance(data, Dataset):
        if changes := data.provenance.augmentation:
            augmenter = Augmenter(_only_input(objective)[0], changes, data.scaling)
        if not learning:
            require_known_classes(data, known)
        declared = objective.signature.required.get(LABELS)
        classes = declared.classes if isinstance(declared, ClassLabels) else None
        data = (
            _named_texts(data, objective, known)
            if data.text_format
            else (data.x, labels_for(classes, data) if objective.label_names else {})
        )
    if _is_pair(data, objective):
        data = _named_pair(*data, objective=objective)
    if isinstance(data, Mapping):
        try:
            return Columns(data, objective, batch_size, schema, augmenter)
        except LabelRangeError:
            if not (schema and known.classes and (new := known.new_among(schema.classes))):
                raise
            count = len(known.classes) + len(new)
            raise FeedError(
                f"The model's classes are {quoted(known.classes)}, and it has no output left for "
                f"{quoted(new)}. Correct the labels, or give it a new last layer, as with "
                f"model.replace_head({count}) for all of these."
            ) from None
    if callable(data) and not isinstance(data, Iterable):
        data = _Made(data)
    if isinstance(data, str | bytes | np.ndarray) or not isinstance(data, Iterable):
        is_path = isinstance(data, str | os.PathLike)
        raise ArgumentError(
            "Data must be a Dataset, a pair (x, y), a dict of arrays, an iterable of batches or a "
            f"function that makes one, not a {type(data).__name__}."
            f"{' Open a file with workbench.data.load.' * is_path}"
        )
    return _as_feeds(data, objective, known)


def _as_feeds(batches: Iterable[Any], objective: Objective, known: Schema) -> Iterable[Any]:
    """A list stays a list and a generator a generator, since they resume differently."""
    name, declared = _only_input(objective)

    def aligned(batch: Any) -> Any:
        if objective.label_names and isinstance(batch, tuple | list) and len(batch) == 2:
            batch = _named_pair(*batch, objective=objective)
        if declared and (known.features or known.feed_scaling) and has_raw_samples(batch):
            return with_input_aligned(batch, name, known, declared)
        return batch

    if isinstance(batches, Iterator):
        return map(aligned, batches)
    return (_AlignedList if isinstance(batches, Sequence) else _Aligned)(batches, aligned)


class _Made:
    """The batches of a function, which is called for each pass."""

    def __init__(self, make: Callable[[], Any]) -> None:
        try:
            inspect.signature(make).bind()
        except (TypeError, ValueError):
            raise ArgumentError(
                "A function that makes the batches must take no arguments. Wrap it, as in "
                "lambda: batches(32)."
            ) from None
        self._make = make

    def __iter__(self) -> Iterator[Any]:
        batches = self._make()
        if isinstance(batches, tuple | Mapping | str) or not isinstance(batches, Iterable):
            raise ArgumentError(
                f"The function returned a {type(batches).__name__}. It must yield the batches, "
                "each a pair (x, y) or a dict of feeds."
            )
        return iter(batches)


class _Aligned:
    def __init__(self, batches: Any, align: Callable[[Any], Any]) -> None:
        self._batches, self._align = batches, align

    def __iter__(self) -> Iterator[Any]:
        return map(self._align, self._batches)


class _AlignedList(_Aligned, Sequence[Any]):
    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: Any) -> Any:
        return self._align(self._batches[index])


def _only_input(objective: Objective) -> tuple[str, TensorType | None]:
    name, *others = _inputs_of(objective) or [""]
    declared = objective.signature.required.get(name)
    return name, declared if isinstance(declared, TensorType) and not others else None


def _suited(data: Any, objective: Objective, known: Schema) -> tuple[Any, Schema | None]:
    """Whatever names its columns or classes becomes a dataset that is in line with `known`."""
    inputs, declared = _inputs_of(objective), _only_input(objective)[1]
    is_raw, targets = True, list(objective.label_names.values())
    if _is_pair(data, objective) and any(isinstance(part, Mapping) for part in data):
        data = _named_pair(*data, objective=objective)
    if declared and isinstance(data, Mapping) and is_frame(x := data.get(inputs[0])):
        if len(targets) != 1 or data.keys() != {*inputs, *targets}:
            return with_input_aligned(data, inputs[0], known, declared), None
        data = x, data[targets[0]]
    if is_frame(data):
        data = read(data, Options(), known, declared)
    elif _is_pair(data, objective):
        x, y = data
        if is_frame(x) and len(inputs) > 1 and set(inputs) <= set(x):
            return ({name: x[[name]].to_numpy() for name in inputs}, y), None  # one for each column
        if is_raw := is_frame(x):
            data = frame_with_labels(x, y, known, declared)
        elif holds_text(as_samples(y, "y")):
            data = Dataset(x, y)
    if not isinstance(data, Dataset):
        return data, None
    if data.text_format and not known.classes:
        data = with_numbers_as_scored(data, objective.eval_graph, objective.scored_output)
    if targets and not is_labelled(data) and not data.text_format:
        raise FeedError(
            "The dataset has no labels. Say where they are with label=..., or give each class of "
            "images a sub-folder."
        )
    data = with_inputs_aligned(data, known, declared) if is_raw else data
    if declared is not None and not data.text_format and not isinstance(data.x, Mapping):
        require_features(data.x, declared, data.feature_names)
    if not targets:
        return data, Schema.of(data).with_answers_of(Schema()) if is_raw else None
    data = with_classes_aligned(data, known)
    data = as_two_classes(data) if objective.is_binary and not known.classes else data
    return data, Schema.of(data) if is_raw else Schema().with_answers_of(Schema.of(data))


def _named_texts(data: Dataset, objective: Objective, known: Schema) -> dict[str, Array]:
    graph, labels = objective.eval_graph, list(objective.label_names.values())
    feeds, by_token = text_feeds(data, graph, objective.reads or graph.outputs, known)
    if has_words(data) or not set(labels) & objective.signature.required.keys():
        return feeds | dict.fromkeys(labels, by_token)
    if not is_labelled(data):
        raise FeedError(
            "The texts have no labels. Say where they are with label=..., or train a language "
            "model on them with loss='next_token'."
        )
    return _named_pair(feeds, data.y, objective=objective)


def _inputs_of(objective: Objective) -> list[str]:
    targets = objective.label_names.values()
    return [name for name in objective.signature.required if name not in targets]


def _is_pair(data: Data, objective: Objective) -> bool:
    """Two dicts could also be two batches, but then the second would hold inputs."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    if all(map(_is_batch, data)):
        return False
    return not isinstance(data[1], Mapping) or data[1].keys() <= objective.label_names.keys()


def _is_batch(part: Any) -> bool:
    """Two arrays of unlike shapes are a batch and its labels, and cannot be two samples."""
    if not isinstance(part, tuple | list) or len(part) != 2:
        return False
    return bool(getattr(part[0], "shape", None) != getattr(part[1], "shape", None))


def _named_pair(*pair: Any, objective: Objective) -> dict[str, Any]:
    x, y = pair
    targets, inputs = objective.label_names, _inputs_of(objective)
    if not isinstance(x, Mapping) and len(inputs) != 1:
        raise FeedError(f"The model has the inputs {quoted(inputs)}. Pass x as a dict.")
    if not isinstance(y, Mapping) and len(targets) != 1:
        raise FeedError(f"The losses are for the outputs {quoted(targets)}. Pass y as a dict.")
    labels = y if isinstance(y, Mapping) else dict.fromkeys(targets, y)
    feeds = x if isinstance(x, Mapping) else dict.fromkeys(inputs, x)
    return {**feeds, **{targets[output]: values for output, values in labels.items()}}


def require_features(x: Array, declared: TensorType, names: Sequence[str] | None) -> None:
    """For the faults of a whole dataset. The signature words those of a single array."""
    if declared.shape is None or sample_fits(x.shape[1:], declared):
        return
    sample, fitting = x.shape[1:], arranged(x[:1], declared).shape[1:]
    if fitting != sample:
        moved = len(sample) == len(declared.shape) - 1 == 3
        way = f"x.reshape({', '.join(map(str, (-1, *fitting)))})"
        if moved and sample_fits((sample[2], *sample[:2]), declared):
            way = "x.transpose(0, 3, 1, 2), which moves the channels forward"
        elif moved:
            way = "x.transpose(0, 2, 3, 1), which moves the channels to the end"
        raise FeedError(
            f"The data has shape {x.shape}, but the model takes {format_shape(declared.shape)}. "
            f"Pass model= to workbench.data.load, or use {way}."
        )
    if x.ndim == len(declared.shape) == 2 and isinstance(wanted := declared.shape[1], int):
        way_out = (
            "Leave out those that are no features, such as an id, with ignore=[...]"
            if names and x.shape[1] > wanted
            else "Check that the data is meant for this model"
        )
        raise FeedError(
            f"The data has {x.shape[1]} features{f' ({quoted(names)})' if names else ''}, but the "
            f"model takes {wanted}, as {format_shape(declared.shape)}. {way_out}."
        )


def _require_convertible(x: Array, declared: object, what: str) -> None:
    """A value that the input's type cannot hold would otherwise show in mid-epoch."""
    if not isinstance(declared, TensorType) or x.dtype == declared.dtype:
        return
    if x.dtype.kind in "biu" and is_float(declared.dtype) and declared.dtype.itemsize >= 4:
        return
    for start, chunk in chunks(x):
        convert(chunk, declared.dtype, f"{what}, from row {start} on," if start else what)


def _require_labels(y: Array, declared: object, what: str) -> None:
    require_numbers(y, what)
    if y.ndim > 1 and is_float(y.dtype) and getattr(declared, "dtype", None) == np.int64:
        return  # they may be soft labels, which the loss checks
    try:
        _require_convertible(y, declared, what)
    except FeedError as error:
        if is_float(y.dtype) and isinstance(declared, TensorType) and not is_float(declared.dtype):
            raise FeedError(f"{error} If they are amounts, not classes, pass loss='mse'.") from None
        raise
