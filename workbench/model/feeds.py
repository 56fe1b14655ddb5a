"""Checks and converts what users feed to a model."""

from collections.abc import Collection, Mapping
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, INT64, Array, DType, Shape, as_array, convert, is_integer
from workbench.errors import FeedError, quoted
from workbench.graph.types import (
    Dimension,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    format_shape,
    shape_fits,
)
from workbench.primitives.tensor import Tensor

Feeds: TypeAlias = Mapping[str, Any] | npt.ArrayLike


class Numbers:
    """The type of a feed that may be integers, taken as int64, or other numbers, as float32."""

    def __repr__(self) -> str:
        return "numbers"


class ClassLabels(NamedTuple):
    """The type of labels for a model that names its classes. A name becomes its class number."""

    classes: tuple[int, ...] | tuple[str, ...]

    def __repr__(self) -> str:
        return f"labels among {quoted(self.classes)}"

    def converted(self, feed: Any, what: str) -> Array:
        labels, are_names = as_array(feed, what), isinstance(self.classes[0], str)
        if are_names and labels.dtype.kind not in "OSUT":
            return convert(labels, INT64, what)
        labels = convert(labels, np.dtype(object) if are_names else INT64, what)
        numbers = {label: number for number, label in enumerate(self.classes)}
        if unknown := [
            label for label in dict.fromkeys(labels.ravel().tolist()) if label not in numbers
        ]:
            raise FeedError(
                f"{what} holds {quoted(unknown)}, but the model's classes are "
                f"{quoted(self.classes)}. For other classes, use model.replace_head."
            )
        return np.vectorize(numbers.get, [INT64])(labels) if are_names else labels


FeedType: TypeAlias = ValueType | Numbers | ClassLabels


class Signature:
    """The feeds that a computation takes.

    Names and types are checked at every call. Shapes are checked while tracing, which happens
    for every new shape anyway.
    """

    def __init__(
        self,
        required: Mapping[str, FeedType],
        optional: Mapping[str, ValueType],
        ignored: Collection[str] = (),
    ) -> None:
        self.required = dict(required)
        self._types = {**required, **optional}
        self._ignored = set(ignored) - self._types.keys()
        self._absent = {n: None for n, t in optional.items() if isinstance(t, OptionalType)}
        self._dtypes = [(name, _ready_dtype(t)) for name, t in required.items()]

    def convert(self, feeds: Feeds) -> dict[str, Any]:
        if type(feeds) is dict and len(feeds) == len(self._dtypes) and not self._absent:
            # The usual case, kept short.
            for name, dtype in self._dtypes:
                feed = feeds.get(name)
                if type(feed) is not np.ndarray or feed.dtype is not dtype:
                    break
            else:
                return feeds
        return {
            name: self.convert_one(name, feed)
            for name, feed in {**self._absent, **self.named(feeds)}.items()
        }

    def convert_one(self, name: str, feed: Any) -> Any:
        return _converted(feed, self._types[name], f"Input {name!r}")

    def named(self, feeds: Feeds) -> dict[str, Any]:
        """The feeds by name, with none missing and none unknown."""
        if not isinstance(feeds, Mapping):
            if len(self.required) != 1:
                raise FeedError(
                    f"Expected a dict with the inputs {quoted(self.required)}, but got a "
                    f"{type(feeds).__name__}."
                )
            return dict.fromkeys(self.required, feeds)
        unknown = [name for name in feeds if name not in self._types and name not in self._ignored]
        missing = [name for name in self.required if name not in feeds]
        if unknown or missing:
            faults = [f"there is no input {quoted(unknown)}"] if unknown else []
            faults += [f"{quoted(missing)} must be given"] if missing else []
            expected = ", ".join(f"{name!r}: {type_}" for name, type_ in self.required.items())
            raise FeedError(f"The feeds do not fit: {', and '.join(faults)}. Pass {{{expected}}}.")
        return {name: feeds[name] for name in self._types if name in feeds}

    def check_shapes(self, feeds: Mapping[str, Tensor], why_fixed: str = "") -> None:
        for name, feed in feeds.items():
            declared = getattr(self._types[name], "shape", None)
            if declared is not None and not shape_fits(feed.shape, declared):
                raise FeedError(
                    f"Input {name!r} has shape {feed.shape}, but the model takes "
                    f"{format_shape(declared)}. {_advice(feed.shape, declared, why_fixed)}"
                )


def _ready_dtype(declared: FeedType) -> DType | None:
    """That of an array which needs no conversion. One of objects may hold anything."""
    if isinstance(declared, TensorType) and not declared.dtype.hasobject:
        return declared.dtype
    return None


def _converted(feed: Any, declared: FeedType, what: str) -> Any:
    match declared:
        case TensorType():
            return convert(feed, declared.dtype, what)
        case ClassLabels():
            return declared.converted(feed, what)
        case Numbers():
            array = as_array(feed, what)
            return convert(array, INT64 if is_integer(array.dtype) else FLOAT32, what)
        case OptionalType():
            return None if feed is None else _converted(feed, declared.element, what)
        case SequenceType() if isinstance(feed, list | tuple):
            return [_converted(item, declared.element, what) for item in feed]
        case MapType() if isinstance(feed, Mapping):
            keys = convert(list(feed), declared.key, f"A key of {what.lower()}").tolist()
            values = (_converted(item, declared.value, what)[()] for item in feed.values())
            return dict(zip(keys, values, strict=True))
    kind = "dict" if isinstance(declared, MapType) else "list"
    raise FeedError(f"{what} is a {declared}. Pass a {kind}, not a {type(feed).__name__}.")


def _advice(shape: Shape, declared: tuple[Dimension, ...], why_fixed: str) -> str:
    sample = [size for size in declared[1:] if isinstance(size, int)]
    if shape_fits((1, *shape), declared):
        return "Add the batch axis: x[None]."
    if shape and declared and shape_fits(shape[1:], declared[1:]):
        way_out = why_fixed or "Feed that many samples, or use model.with_dynamic_batch()."
        return f"Its batch size is fixed at {declared[0]}. {way_out}"
    if shape_fits((*shape[:1], 1, *shape[1:]), declared):
        return "Add the channel axis: x[:, None]."
    if len(shape) == 4 and shape_fits((shape[0], shape[3], *shape[1:3]), declared):
        return "Move the channels forward: x.transpose(0, 3, 1, 2)."
    if sample and len(sample) == len(declared) - 1 and prod(shape[1:]) == prod(sample):
        return f"Reshape it: x.reshape({', '.join(map(str, [-1, *sample]))})."
    return "Check that the data is meant for this model."
