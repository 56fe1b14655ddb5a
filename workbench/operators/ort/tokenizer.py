"""Cuts texts into tokens, for scikit-learn's vectorizers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.operators.ort.registration import ort_operator
from workbench.operators.text import regular_expression
from workbench.primitives.tensor import ShapeError, Tensor, constant, require_eager, require_tensor

_START, _END = "\x02", "\x03"


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogatepass")


def _after_letter(text: bytes, start: int) -> int:
    """Where the next letter begins. In UTF-8, the bytes that continue one start with 10."""
    stop = start + 1
    while stop < len(text) and text[stop] >> 6 == 0b10:
        stop += 1
    return stop


def _matches(pattern: Any, text: bytes, shortest: int) -> Iterator[bytes]:
    """A match that is too short may hide the start of a longer one."""
    start = 0
    while start < len(text) and (found := pattern.search(text, start)):
        if is_token := len(_decoded(found[0])) >= shortest:
            yield found[0]
        start = found.end() if is_token else _after_letter(text, found.start())


def _between(pattern: Any, text: bytes, shortest: int) -> Iterator[bytes]:
    """A separator that matches nothing still takes one letter with it, as in ONNX Runtime."""
    start = 0
    while start < len(text):
        found = pattern.search(text, start)
        stop = found.start() if found else len(text)
        if len(_decoded(text[start:stop])) >= shortest:
            yield text[start:stop]
        start = found.end() if found and found[0] else _after_letter(text, stop)


def _cutter(tokenexp: str, separators: Sequence[str], shortest: int) -> Callable[[str], list[str]]:
    if bool(tokenexp) == bool(separators) or shortest < 1:
        raise ValueError("it needs either tokenexp or separators, and a mincharnum of at least 1")
    if list(separators) == [""] or tokenexp == ".":
        if shortest > 1:
            raise ValueError("tokens of one letter need a mincharnum of 1")
        return list
    cut = _matches if tokenexp else _between
    patterns = [regular_expression(x, longest_match=True) for x in separators or [tokenexp]]

    def tokens_of(text: str) -> list[str]:
        tokens = [text.encode(errors="surrogatepass")]
        for pattern in patterns:
            tokens = [part for token in tokens for part in cut(pattern, token, shortest)]
        return list(map(_decoded, tokens))

    return tokens_of


@ort_operator("Tokenizer")
def tokenizer(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Tensor:
    if not x.dtype.hasobject or x.ndim not in (1, 2):
        raise ShapeError(f"{x} is not a vector or a matrix of texts")
    tokens_of = _cutter(tokenexp, separators, mincharnum)
    require_eager()
    rows = [tokens_of(text) for text in x.numpy().flat]
    if mark and any(rows):
        rows = [[_START, *row, _END] for row in rows]
    width = max(map(len, rows), default=0)
    require_tensor((*x.shape, width), x.dtype.itemsize)
    padded = np.array([row + [pad_value] * (width - len(row)) for row in rows], object)
    return constant(padded.reshape(*x.shape, width))
