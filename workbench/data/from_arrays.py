"""Finds the features and the labels among arrays."""

import re
from functools import partial

import numpy as np

from workbench.arrays import Array
from workbench.data.array_files import Npz, label_names_for, labels_beside
from workbench.data.classes import as_classes, holds_text
from workbench.data.dataset import Dataset, no_labels
from workbench.data.options import Options
from workbench.data.pictures import Pictures, shades
from workbench.data.rows import derived
from workbench.data.sources import Source, open_source
from workbench.errors import ArgumentError, FileError, quoted, unknown_name
from workbench.files import as_path
from workbench.graph.types import TensorType

_CLASS_NAMES = "class_names"


def from_array(source: Source, options: Options, declared: TensorType | None) -> Dataset:
    """The labels are a column, or a second file."""
    x, label = source.array(), options.label
    if not x.ndim:
        raise FileError(f"'{source.path}' holds one value, but must have a row per sample.")
    if isinstance(label, list) and label:
        raise ArgumentError("For an array, label is a file of labels or the number of a column.")
    y, name = no_labels(len(x)), None
    if re.fullmatch(r"-?\d+", str(label)):
        column = int(str(label))
        if x.ndim != 2 or not -x.shape[1] <= column < x.shape[1]:
            raise ArgumentError(f"'{source.path}' has shape {x.shape}, so no column {column}.")
        y = np.asarray(derived(x, change=partial(np.take, indices=column, axis=1)))
        x = derived(x, change=partial(np.delete, obj=column, axis=1))
    elif label != [] and (file := as_path(str(label)) if label else labels_beside(source.path)):
        if not file.exists() and (source.path.parent / file).exists():
            file = source.path.parent / file
        y, name = open_source(file).array(), file.name
        y = y.astype(np.int64) if source.kind == "idx" and y.dtype.kind in "iu" else y
    if source.kind == "idx" and x.dtype == np.uint8 and x.ndim > 2:
        return _labelled(Pictures, shades(x, declared), y, name, options)
    return _labelled(Dataset, x, y, name, options)


def from_npz(arrays: Npz, options: Options) -> Dataset:
    features, label = _choose(arrays, options)
    x = arrays[features]
    y = no_labels(len(np.atleast_1d(x))) if label is None else arrays[label]
    data = _labelled(Dataset, x, y, label, options)
    if label and data.class_names is None and _CLASS_NAMES in arrays:
        data.class_names = arrays[_CLASS_NAMES].ravel().astype(str).tolist()
    return data


def _choose(arrays: Npz, options: Options) -> tuple[str, str | None]:
    names = [name for name in arrays if name != _CLASS_NAMES]
    label = None if options.label in (None, []) else str(options.label)
    for name in [*options.features, *([label] if label else [])]:
        if name not in arrays:
            raise unknown_name(f"array in '{arrays.path}'", name, names)
    inputs = [str(name) for name in options.features] or [n for n in names if n != label]
    pairs = [(x, y) for x in inputs for y in ([label] if label else names) if x != y]
    if usual := [(x, y) for x, y in pairs if y.lower() in label_names_for(x)]:
        pairs = usual
    elif names == ["arr_0", "arr_1"] or {n.lower() for n in names[1:]} <= {"y", "label", "labels"}:
        pairs = pairs[:1]
    if len(pairs) == 1 and len(options.features) < 2:
        return pairs[0][0], None if options.label == [] else pairs[0][1]
    if len(inputs) == 1 and (options.label == [] or len(names) == 1):
        return inputs[0], None
    example = f", as in features={pairs[0][0]!r} and label={pairs[0][1]!r}" if pairs else ""
    raise FileError(
        f"'{arrays.path}' holds the arrays {quoted(names)}. Say which one has the features and "
        f"which the labels{example}."
    )


def _labelled(
    kind: type[Dataset], x: Array, y: Array, name: str | None, options: Options
) -> Dataset:
    class_names = None
    if y.ndim and y.size and (holds_text(y) or options.classes):
        y, class_names = as_classes(y, options.classes)
    data = kind(x, y, class_names=class_names)
    data.label_name = name
    return data
