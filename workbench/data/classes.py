"""Turns labels that are names into class numbers."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np

from workbench.arrays import INT64, Array, first_position
from workbench.errors import ArgumentError, FeedError, quoted

Classes: TypeAlias = bool | Sequence[str] | None
"""True makes classes of numbers too. Names give the numbering."""


def name_of(label: object) -> str:
    """The same for 3, 3.0 and " 3 ", and however an accent is stored. Empty for no label."""
    if isinstance(label, float | np.floating):
        return "" if math.isnan(label) else str(int(label) if label.is_integer() else label)
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    return "" if label is None else normalize("NFC", " ".join(str(label).split()))


def loosely(name: str) -> str:
    """The same for names that differ only as typing does: in case, width, zeros or a period.

    Zeros count in a fraction, since 3.1 and 3.10 may be two versions.
    """
    if is_whole(name) and len(name) < 16:
        return name_of(float(name))
    return normalize("NFKC", name).casefold().removesuffix(".")


def is_number(name: str) -> bool:
    return re.fullmatch(r"[-+]?\d+(\.\d+)?", name) is not None


def is_whole(name: str) -> bool:
    return re.fullmatch(r"[-+]?\d+(\.0+)?", name) is not None


def ordered_classes(labels: object) -> list[str] | None:
    """All categories of an ordered Categorical, used or not."""
    dtype: Any = getattr(labels, "dtype", None)
    return [name_of(x) for x in dtype.categories] if getattr(dtype, "ordered", False) else None


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted, with 2 before 10 if all are numbers."""
    distinct = sorted(set(names))
    return sorted(distinct, key=float) if all(map(is_number, distinct)) else distinct


def numbered(
    codes: Array, names: Sequence[str], classes: Classes, place: Callable[[int], str]
) -> tuple[Array, list[str]]:
    """The class numbers and class names of the labels `names[codes]`.

    `place` says where the label with a flat index is, as in "Row 7, column 'kind'".
    """

    def first(name: str) -> str:
        return place(int(np.argmax(np.array([name == other for other in names])[codes])))

    if classes is None or isinstance(classes, bool):
        if all(map(is_whole, names)) and len(set(map(loosely, names))) < len(set(names)):
            names = [name.partition(".")[0] for name in names]  # 1 and 1.0
        known = in_order(names)
        spellings: dict[str, str] = {}
        for name in [] if classes else known:
            if (other := spellings.setdefault(loosely(name), name)) != name:
                by_use = np.array(names)[np.argsort(np.bincount(codes.ravel()))].tolist()
                merged = in_order({loosely(each): each for each in by_use}.values())
                raise FeedError(
                    f"{first(name)} has the label {name!r}, and others have {other!r}. To merge "
                    f"them, pass classes={merged!r}; to "
                    "keep them apart, classes=True."
                )
    else:
        known = _checked(classes)
    exact = {name_of(name): number for number, name in enumerate(known)}
    loose = {loosely(name): number for name, number in exact.items()}
    numbers = [exact.get(name, loose.get(loosely(name))) for name in names]
    if None in numbers:
        unknown = names[numbers.index(None)]
        raise FeedError(
            f"{first(unknown)} has the label {unknown!r}, which is none of the classes "
            f"{quoted(known)}. Correct it, or list all classes with classes=[...]."
        )
    return np.array(numbers, INT64)[codes], known


def _checked(classes: Sequence[str]) -> list[str]:
    names = [str(name) for name in classes] if np.ndim(classes) == 1 else []
    if not names or len(set(names)) != len(names):
        raise ArgumentError(f"classes must be True or a list of different names, not {classes!r}.")
    return names


def holds_text(labels: Array) -> bool:
    if labels.dtype.hasobject:
        return any(isinstance(label, str | bytes) for label in labels.flat)
    return labels.dtype.kind in "SUT"


def as_classes(labels: Array, classes: Classes) -> tuple[Array, list[str]]:
    """For an array of labels. Text in a single column counts as one label per sample."""
    labels = np.asarray(labels)
    labels = labels.ravel() if labels.shape[1:] == (1,) else labels
    if labels.dtype.hasobject:
        labels = np.array([name_of(label) for label in labels.flat]).reshape(labels.shape)
    distinct, codes = np.unique(labels, return_inverse=True)
    names, codes = [name_of(label) for label in distinct], codes.reshape(labels.shape)
    if "" in names:
        row = first_position(codes == names.index(""))[0]
        raise FeedError(f"The label at index {row} is missing. Fill it in, or leave that row out.")
    per_sample = max(labels[:1].size, 1)
    return numbered(codes, names, classes, lambda at: f"The sample at index {at // per_sample}")
