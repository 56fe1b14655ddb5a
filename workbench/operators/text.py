"""Operators on strings, and on sequences of tokens."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import re2

from workbench.arrays import BOOL, FLOAT32, INT64, Array
from workbench.operators.registry import operator
from workbench.primitives.opaque import in_numpy
from workbench.primitives.tensor import ShapeError, Tensor, constant

_CASE_CHANGES: dict[str, Callable[[str], str]] = {
    "LOWER": str.lower,
    "UPPER": str.upper,
    "NONE": str,
}
_LANGUAGES_WITH_OWN_CASES = ("az", "lt", "tr")

operator("StringConcat", since=20)(lambda a, b: a + b)


@operator("StringSplit", since=20)
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, Tensor]:
    texts = x.numpy().ravel()
    rows = [
        (text if delimiter else text.strip()).split(delimiter or None, maxsplit) for text in texts
    ]
    counts = [len(row) for row in rows]
    width = max(counts, default=0)
    parts = np.array([row + [""] * (width - len(row)) for row in rows], object)
    return constant(parts.reshape(*x.shape, width)), constant(np.reshape(counts, x.shape), INT64)


def _in_case(text: str, action: str) -> str:
    """Letter by letter, as C's locales do it: ß has no capital."""
    change = _CASE_CHANGES[action]
    if text.isascii():
        return change(text)
    return "".join(new if len(new := change(old)) == 1 else old for old in text)


@operator("StringNormalizer", since=10)
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    if not x.ndim or x.shape[:-1] not in ((), (1,)):
        raise ShapeError(f"the words must have shape (C,) or (1, C), not {x.shape}")
    if locale.lower().startswith(_LANGUAGES_WITH_OWN_CASES):
        raise NotImplementedError(f"the locale {locale!r}")
    folding = "NONE" if is_case_sensitive else "LOWER"
    dropped = {_in_case(word, folding) for word in stopwords}
    kept = [word for word in x.numpy().flat if _in_case(word, folding) not in dropped]
    words = [_in_case(word, case_change_action) for word in kept] or [""]
    return constant(np.array(words, object).reshape(*x.shape[:-1], -1))


def regular_expression(pattern: str, *, longest_match: bool = False) -> Any:
    """It matches UTF-8 bytes."""
    options = re2.Options()
    options.log_errors, options.longest_match = False, longest_match
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"RE2 cannot read the pattern {pattern!r} ({reason})") from None


@operator("RegexFullMatch", since=20)
def regex_full_match(x: Tensor, *, pattern: str = "") -> Tensor:
    expression = regular_expression(pattern)

    def matches(text: str) -> bool:
        # Where a file's text is not UTF-8, it has been read as surrogates.
        return expression.fullmatch(text.encode(errors="surrogatepass")) is not None

    return in_numpy(np.vectorize(matches, [BOOL]), x, shape=x.shape, dtype=BOOL)


def _grams(tokens: list[Any], lengths: range, max_skip: int) -> Iterator[tuple[Any, ...]]:
    for length in lengths:
        for stride in range(1, 2 if length == 1 else min(max_skip + 2, len(tokens))):
            yield from zip(*(tokens[i * stride :] for i in range(length)), strict=False)


def _pool_positions(pool: Sequence[Any], starts: Sequence[int]) -> dict[Any, list[int]]:
    """Where each n-gram stands among those of the pool."""
    grams = (
        tuple(pool[first : first + length])
        for length, (start, stop) in enumerate(pairwise([*starts, len(pool)]), 1)
        for first in range(start, stop, length)
    )
    positions = defaultdict(list)
    for position, gram in enumerate(grams):
        positions[gram].append(position)
    return positions


@operator("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    if mode not in ("TF", "IDF", "TFIDF"):
        raise NotImplementedError(f"the mode {mode!r}")
    if x.ndim not in (1, 2) or (pool_int64s if x.dtype.hasobject else pool_strings):
        raise ShapeError(f"{x} is not one or several rows of tokens of the pool's type")
    pool = pool_strings or pool_int64s
    if min_gram_length < 1 or not all(0 <= start <= len(pool) for start in ngram_counts):
        raise ValueError("min_gram_length must be at least 1, and ngram_counts lie within the pool")
    positions = _pool_positions(pool, ngram_counts)
    size = len(ngram_indexes)
    if sum(map(len, positions.values())) != size or len(weights) not in (0, size):
        raise ValueError("the pool, its indexes and its weights differ in length")
    if min(ngram_indexes) < 0:
        raise ValueError("an index is negative")
    lengths = range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1)
    factors = np.asarray(weights if weights and mode != "TF" else 1, FLOAT32)
    indexes, shape = np.asarray(ngram_indexes), (*x.shape[:-1], max(ngram_indexes) + 1)

    def vectorize(tokens: Array) -> Array:
        result = np.zeros(shape, FLOAT32)
        for row, vector in zip(np.atleast_2d(tokens), np.atleast_2d(result), strict=True):
            grams = _grams(row.tolist(), lengths, max_skip_count)
            found = [position for gram in grams for position in positions.get(gram, ())]
            counts = np.bincount(np.array(found, INT64), minlength=size)
            np.add.at(vector, indexes, factors * (counts > 0 if mode == "IDF" else counts))
        return result

    return in_numpy(vectorize, x, shape=shape, dtype=FLOAT32)
