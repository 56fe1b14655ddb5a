"""A dataset of texts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from workbench.arrays import INT64, Array
from workbench.data.classes import Classes, as_classes
from workbench.data.dataset import Dataset, no_labels
from workbench.data.text.opening import TokenizerSource, open_tokenizer
from workbench.data.text.tokenizer import TextFormat
from workbench.errors import ArgumentError, FeedError, whole_number

IGNORED = -100
"""The label of padding, of a prompt, and of a word's later tokens."""


class Texts(Dataset):
    """A `Dataset` of texts or pairs of texts `x`, with any labels `y`.

    They are tokenised for the model at hand. `standardized`, `augmented` and `scaling` are for
    numbers only.

    `tokenizer` is a name on the Hub, a path, or a `tokenizers.Tokenizer`. With `answers`, each text
    is a prompt, which the loss "next_token" leaves out. To label each word, give each sample as a
    list of words, with a list of labels. Whole numbers are classes; for amounts, give floats.

    >>> wb.data.Texts(["a good film", "a bad film"], [1, 0], tokenizer="tokenizer.json")
    """

    def __init__(
        self,
        x: Sequence[Any] | npt.ArrayLike,
        y: Any = None,
        *,
        tokenizer: TokenizerSource,
        answers: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
        max_length: int | None = None,
    ) -> None:
        if y is not None and answers is not None:
            raise ArgumentError("Texts have labels or answers, not both.")
        samples = _listed(x, "x")
        labels = None if y is None else _listed(y, "y")
        if labels and _are_words(samples, labels):
            texts, y, class_names = _by_word(samples, labels, class_names)
        else:
            texts = _texts(samples if answers is None else _with_answers(samples, answers))
        super().__init__(texts, no_labels(len(texts)) if y is None else y, class_names=class_names)
        if self.class_names is None and self.y.ndim == 1 and self.y.dtype.kind in "biu":
            self.y, self.class_names = as_classes(self.y.astype(INT64), True)
        if max_length is not None:
            max_length = whole_number("max_length", max_length, minimum=2)
        self._format = TextFormat(open_tokenizer(tokenizer), (), answers is not None, max_length)

    @property
    def text_format(self) -> TextFormat:
        return self._format

    def _summary(self) -> str:
        if has_words(self):
            return f"{len(self):,} lists of words"
        pairs = "prompts with answers" if self._format.has_answers else "pairs of texts"
        return f"{len(self):,} {'texts' if self.x.ndim == 1 else pairs}"


def has_words(data: Dataset) -> bool:
    """Then `y` has a label for each word, and `IGNORED` after the last."""
    return data.text_format is not None and data.x.ndim == 1 and isinstance(data.x[0], tuple)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _are_words(samples: list[Any], labels: list[Any]) -> bool:
    """Pairs of texts may have a list of numbers each."""
    if not all(map(_is_list, [*samples, *labels])):
        return False
    return {*map(len, samples)} != {2} or any(isinstance(label, str) for label in labels[0])


def _listed(values: Any, what: str) -> list[Any]:
    values = values.to_numpy() if hasattr(values, "to_numpy") else values
    if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
        raise ArgumentError(
            f"{what} must be a list with an entry for each sample, and at least one."
        )
    return list(values)


def _with_answers(prompts: list[Any], answers: Any) -> list[Any]:
    if len(answers := _listed(answers, "answers")) != len(prompts):
        raise FeedError(f"There are {len(prompts):,} prompts, but {len(answers):,} answers.")
    return list(zip(prompts, answers, strict=True))


def _texts(samples: list[Any]) -> Array:
    in_pairs = _is_list(samples[0])
    for row, sample in enumerate(samples):
        parts = sample if in_pairs and _is_list(sample) else [sample]
        if len(parts) != 1 + in_pairs or not all(isinstance(part, str) for part in parts):
            raise FeedError(
                f"Each sample must be a text, or each a pair of texts, but that at index {row} is "
                f"{sample!r:.60}. Lists of words need a list of labels each."
            )
    return np.array([[*map(str, x)] if in_pairs else str(x) for x in samples], object)


def _by_word(
    samples: list[Any], labels: list[Any], classes: Classes
) -> tuple[Array, Array, list[str]]:
    if len(samples) != len(labels):
        raise FeedError(
            f"There are {len(samples):,} lists of words, but {len(labels):,} of labels."
        )
    for row, (words, own) in enumerate(zip(samples, labels, strict=True)):
        if not 0 < len(words) == len(own) or not all(isinstance(word, str) for word in words):
            raise FeedError(
                f"The sample at index {row} has {len(words)} words and {len(own)} labels. Give "
                "each word as a text, with one label."
            )
    flat = np.array([label for own in labels for label in own], object)
    are_numbers = classes and not any(isinstance(label, str) for label in flat)
    numbers, names = (flat, list(classes)) if are_numbers else as_classes(flat, classes or True)  # type: ignore[arg-type]
    lengths = np.array([len(words) for words in samples])
    y = np.full((len(samples), lengths.max()), IGNORED, INT64)
    y[np.arange(lengths.max()) < lengths[:, None]] = numbers
    return np.fromiter((tuple(map(str, words)) for words in samples), object), y, names
