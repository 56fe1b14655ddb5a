"""Samples with their labels."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, first_position, is_float
from workbench.data.augmentation import USUAL, Change, checked_function, image_change, not_images
from workbench.data.classes import as_classes, holds_text, ordered_classes
from workbench.data.rows import as_samples, chunks, derived
from workbench.data.scaling import Scaling, unevenness
from workbench.data.shapes import ImageFormat
from workbench.data.text.tokenizer import TextFormat
from workbench.errors import ArgumentError, FeedError, whole_number
from workbench.graph.types import TensorType

D = TypeVar("D", bound="Dataset")


class Provenance(NamedTuple):
    """What is known of a dataset, beyond its values."""

    label_names: Sequence[str] = ()
    """Of the columns of `y`."""
    conventions: Mapping[str, Any] = {}
    """How its table's cells were read, where another table could leave that open. JSON."""
    left_out: Sequence[str] = ()
    """What its table has that is no sample or no feature, as in "row 12, which has totals"."""
    table_rows: Any = None
    """Each sample's row in its table, or its place in a DataFrame's index."""
    rows: Array | None = None
    """The number that each sample's row has in its table, if any rows were left out."""
    has_chosen_size: bool = False
    """Whether its images are to keep the size that they have."""
    has_chosen_crop: bool = False
    """Whether they are to stay cropped, or stretched, as they are."""
    augmentation: tuple[Change, ...] = ()
    """What training does to each sample."""

    def part(self, chosen: Array) -> Provenance:
        rows, table_rows = (None if x is None else x[chosen] for x in (self.rows, self.table_rows))
        return self._replace(rows=rows, table_rows=table_rows)


class Dataset:
    """Inputs `x` and labels `y`, with one row per sample. Both may be arrays or come from pandas.

    For a model with several inputs, `x` is a dict of arrays by input name.
    Labels that are text become class numbers, in the order of `class_names` or else sorted.

    >>> wb.data.Dataset([[0.1, 2.0], [0.4, 1.5]], ["cat", "dog"])
    """

    def __init__(
        self,
        x: npt.ArrayLike | Mapping[str, npt.ArrayLike],
        y: npt.ArrayLike,
        *,
        feature_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        conventions: Mapping[str, Any] = {}
        if is_frame(x):
            from workbench.data.schema import Schema
            from workbench.data.tables.columns import features_of_frame

            table: Any = features_of_frame(x, Schema(), None)
            x, conventions = table.x, table.provenance.conventions
            feature_names = table.feature_names if feature_names is None else feature_names
        label_names = list(map(str, y.columns)) if is_frame(y) else []  # type: ignore[union-attr]
        self.provenance = Provenance(label_names, conventions)
        self.x: Any = _each(x, lambda part: as_samples(part, "x"))
        self.y = as_samples(_without_pandas(y), "y")
        parts = self.x.values() if isinstance(x, Mapping) else [self.x]
        if not self.y.ndim or {part.shape[:1] for part in parts} != {self.y.shape[:1]}:
            raise FeedError(
                f"x has shape {_each(self.x, np.shape)} and y has shape {self.y.shape}, but both "
                "must have one row per sample."
            )
        order = ordered_classes(y) if class_names is None else None
        if order or holds_text(self.y):
            self.y, class_names = as_classes(self.y, order or class_names)
        self.feature_names = None if feature_names is None else list(feature_names)
        self.class_names = None if class_names is None else list(class_names)
        self.label_name: str | None = None
        """The column or array that `y` came from."""
        self.scaling: Scaling | None = None
        """What `standardized` did to `x`. Call it on raw features to do the same to them."""

    def __len__(self) -> int:
        return len(self.y)

    def split(self, fraction: float, seed: int = 0, *, scale: bool = False) -> tuple[Self, Self]:
        """Two random parts, of which the first has `fraction` of the samples, and of each class.

        With `scale`, both are standardized by the mean and deviation of the first alone.

        >>> train, test = data.split(0.8, scale=True)
        """
        if not 0 < fraction < 1 or not 0 < (count := round(fraction * len(self))) < len(self):
            raise ArgumentError(
                f"A fraction of {fraction} leaves one part of {len(self)} samples empty. Choose "
                "one between 0 and 1, such as 0.8."
            )
        order = np.random.default_rng(whole_number("seed", seed, minimum=0)).permutation(len(self))
        is_first = np.arange(len(self)) < count
        if self.y.size == len(self) and (self.class_names or self.y.dtype.kind in "biu"):
            is_first = _stratified(np.ravel(self.y[order]), count)
        first, second = self._part(order[is_first]), self._part(order[~is_first])
        if not scale:
            return first, second
        first = first.standardized()
        return first, second.standardized(like=first)

    def standardized(
        self,
        *,
        like: Dataset | None = None,
        mean: npt.ArrayLike | None = None,
        std: npt.ArrayLike | None = None,
        axis: int | None = None,
    ) -> Self:
        """A copy with mean 0 and deviation 1 in each feature or channel.

        Its `scaling` is the function that does this to raw features.

        For test data, `like` is the standardized training data. For a pretrained model, give the
        `mean` and `std` that it was trained with. `axis` is that of the features in `x`.
        """
        self._require_one_array("standardized")
        if self.scaling is not None:
            raise ArgumentError("This dataset is standardized already. Start from the raw one.")
        if axis is not None and whole_number("axis", axis, minimum=-self.x.ndim) not in (
            *range(1 - self.x.ndim, 0),
            *range(1, self.x.ndim),
        ):
            raise ArgumentError(f"axis must be that of the features in the shape {self.x.shape}.")
        axis = axis and axis % self.x.ndim
        if like is not None:
            scaling = getattr(like, "scaling", None)
            if scaling is None or mean is not None or std is not None:
                raise ArgumentError("like must be a standardized Dataset, without mean or std.")
            if like.feature_names and self.feature_names not in (None, like.feature_names):
                raise FeedError("The two datasets have other columns. Load this one with like=.")
        elif mean is None and std is None:
            if not self.x.size:
                raise FeedError("The data has no samples.")
            require_numbers(self.x, "x", self.feature_names)
            scaling = Scaling.fitted(self.x, axis or self._feature_axis())
        else:
            mean, std = 0 if mean is None else mean, 1 if std is None else std
            scaling = Scaling.given(
                mean,
                std,
                self.x.shape,
                axis or self._feature_axis(max(np.size(mean), np.size(std))),
            )
        return with_fields(self, x=derived(self.x, change=scaling), scaling=scaling)

    def augmented(
        self,
        function: Change | None = None,
        *,
        flip: bool = False,
        crop: float | None = None,
        jitter: float = 0.0,
    ) -> Self:
        """A copy whose samples training changes at random, anew in each epoch.

        Nothing but training sees the changes.

        For images: `flip` mirrors half of them, `crop` zooms in on at least that share of the
        area, and `jitter` changes brightness, contrast and saturation by up to that share. Without
        arguments, these are True, 0.6 and 0.2. Then `function(sample, random)` returns the changed
        sample. It gets a row of `x` before any scaling, and a NumPy generator to draw from.
        """
        self._require_one_array("augmented")
        is_for_images = (flip, crop, jitter) != (False, None, 0)
        if function is None and not is_for_images:
            return self.augmented(**USUAL)
        changes = list(self.provenance.augmentation)
        if is_for_images:
            if self.feature_names:
                raise not_images(self.x.shape[1:])
            if self.y.ndim > 2 and (flip or crop):
                raise FeedError(
                    f"Labels of shape {self.y.shape[1:]} would not move with a flipped or cropped "
                    "image. Use jitter alone."
                )
            changes.append(
                image_change(self.x.shape[1:], flip, 1 if crop is None else crop, jitter)
            )
        changes += [] if function is None else [checked_function(function)]
        return with_fields(self, provenance=self.provenance._replace(augmentation=tuple(changes)))

    def _require_one_array(self, what: str) -> None:
        if self.text_format or isinstance(self.x, Mapping):
            raise ArgumentError(
                f"Only one array of numbers can be {what}, not texts or several inputs."
            )

    def _feature_axis(self, count: int = 1) -> int | None:
        """The last or the first of a sample's axes. It has `count` entries, if that is known."""
        shape, last = self.x.shape, self.x.ndim - 1
        count = count if count > 1 else len(self.feature_names or ())
        if not last:
            return None
        if shape[1] >= shape[last] or count in (shape[1], shape[last]):
            return 1 if count == shape[1] != shape[last] else last
        if last > 2 or shape[1] == 1:  # channels are fewer than the pixels along a side
            return 1
        # Either (steps, features) or (channels, steps). Features differ more than steps do.
        batch = next(chunks(self.x))[1]
        return 1 if unevenness(batch, 1) > unevenness(batch, 2) else last

    @property
    def image_format(self) -> ImageFormat | None:
        return None

    @property
    def text_format(self) -> TextFormat | None:
        return None

    def _summary(self) -> str:
        return f"{len(self):,} samples of shape {_each(self.x, lambda part: part.shape[1:])}"

    def _part(self, rows: Array) -> Self:
        # One number per sample is no more than `rows` itself takes, so such labels are read.
        y = self.y[rows] if self.y.ndim == 1 else derived(self.y, index=rows)
        return with_fields(
            self,
            x=_each(self.x, partial(derived, index=rows)),
            y=y,
            provenance=self.provenance.part(rows),
        )

    def for_input(self, declared: TensorType, trained: ImageFormat | None) -> Self:
        """As training should see it. Only images adapt by themselves."""
        return self

    def __repr__(self) -> str:
        notes = [self._summary()]
        notes += ["standardized"] if self.scaling else []
        notes += ["cropped"] if self.image_format and self.image_format.crop else []
        notes += ["augmented"] if self.provenance.augmentation else []
        notes += [f"labels from {self.label_name!r}"] if self.label_name else []
        notes += [f"{len(self.class_names)} classes"] if self.class_names else []
        notes += [] if is_labelled(self) or self.text_format else ["no labels"]
        left_out = "".join(f"; without {what}" for what in self.provenance.left_out)
        return f"Dataset({', '.join(notes)}{left_out})"


def _each(x: Any, function: Callable[[Any], Any]) -> Any:
    """Of an array, or of each in a dict."""
    return (
        {name: function(part) for name, part in x.items()}
        if isinstance(x, Mapping)
        else function(x)
    )


def _stratified(labels: Array, count: int) -> Array:
    """Marks `count` of these shuffled labels: the first of each class, by that class's share."""
    _, firsts, classes = np.unique(labels, return_index=True, return_inverse=True)
    # Classes go by their first appearance, so that their numbers do not change the split.
    keys = firsts[classes]
    sizes = np.bincount(keys)
    ends = np.cumsum(sizes)
    quotas = np.diff(np.rint(ends * count / len(labels)), prepend=0)
    ranks = np.argsort(np.argsort(keys, kind="stable")) - (ends - sizes)[keys]
    marks: Array = ranks < quotas[keys]
    return marks


def with_fields(data: D, **changes: Any) -> D:
    other = copy.copy(data)
    vars(other).update(changes)
    return other


def is_labelled(data: Dataset) -> bool:
    return data.y.shape[1:] != (0,)


def no_labels(samples: int) -> Array:
    return np.empty((samples, 0), np.float32)


def is_frame(data: object) -> bool:
    pandas = sys.modules.get("pandas")  # nobody has a DataFrame without it
    return hasattr(pandas, "DataFrame") and isinstance(data, sys.modules["pandas"].DataFrame)


def _without_pandas(labels: Any) -> Any:
    """pandas has marks of its own for a missing value."""
    if hasattr(labels, "isna") and np.asarray(labels).dtype.hasobject:
        return labels.astype(object).to_numpy(na_value=None)
    return labels


def require_numbers(
    x: Array, what: str, columns: Sequence[str] | None = None, *, allow_infinity: bool = False
) -> None:
    """Refuses NaN, with its place."""
    if getattr(x, "are_shades", False):  # reading them all would hold up the first step
        return
    for start, chunk in chunks(x) if is_float(x.dtype) else ():
        if (bad := np.isnan(chunk) if allow_infinity else ~np.isfinite(chunk)).any():
            row, *within = position = first_position(bad)
            place = f", at {within}" if within else ""
            if len(within) == 1:
                named = columns and len(columns) == x.shape[1]
                place = f", column {columns[within[0]] if columns and named else within[0]!r}"
            raise FeedError(
                f"{what} holds {'NaN' if np.isnan(chunk[position]) else 'infinity'} in row "
                f"{start + row}{place} (counting from 0). Leave that row out, or fill in a number."
            )
