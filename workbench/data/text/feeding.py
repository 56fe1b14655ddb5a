"""Makes a model's feeds of texts: tokens, and whatever else its inputs ask for."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from workbench.arrays import INT64, Array, DType
from workbench.data.dataset import Dataset
from workbench.data.rows import Rows
from workbench.data.schema import Schema
from workbench.data.text.language_models import is_language_model
from workbench.data.text.texts import IGNORED, Texts, has_words
from workbench.data.text.tokenizer import TextFormat, Tokenizer
from workbench.errors import FeedError
from workbench.graph.graph import Graph
from workbench.graph.tokens import TokenInputs, token_input

_NARROWEST = 2  # a length of 1 would get an executable of its own, and has no next token


class Ragged(Rows):
    """Rows of many lengths. Those that are read together are padded to the longest among them."""

    def __init__(self, rows: Sequence[Array], fill: int, dtype: DType, width: int | None) -> None:
        source = np.fromiter(rows, object, len(rows))
        super().__init__(source, None, partial(_padded, fill=fill, dtype=dtype, width=width))
        self.shape = len(rows), width or max([_NARROWEST, *map(len, rows)])
        self.size = self.shape[0] * self.shape[1]
        self.lengths = np.array([*map(len, rows)], INT64)
        self._padding = fill, dtype, width

    def part(self, rows: Array) -> "Ragged":
        return Ragged(list(self._source[rows]), *self._padding)  # type: ignore[abstract]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


def _padded(rows: Array, fill: int, dtype: DType, width: int | None) -> Array:
    batch = np.full((len(rows), width or max([_NARROWEST, *map(len, rows)])), fill, dtype)
    for line, row in zip(batch, rows, strict=True):
        line[: len(row)] = row
    return batch


class _Tokens(NamedTuple):
    """Of one sample."""

    ids: Array
    types: Array
    labels: Array
    """For each token: its word's, or else the token itself, if it is to be predicted."""

    @classmethod
    def of(cls, ids: Sequence[int], types: Any = None, labels: Any = None) -> "_Tokens":
        tokens = np.array(ids, np.int32)
        kinds = np.zeros(len(tokens), np.int8) if types is None else np.array(types, np.int8)
        return cls(tokens, kinds, tokens if labels is None else np.array(labels, np.int32))


def as_texts(feeds: Any, graph: Graph, known: Schema) -> Any:
    """Raw texts as a dataset, for a model that takes tokens. Anything else stays as it is."""
    if type(feeds) is dict or not (_holds_texts(feeds) and token_input(graph.inputs)):
        return feeds
    if known.text is None:
        raise FeedError(
            "The model takes tokens, and does not say how texts become those. Pass "
            "workbench.data.Texts(texts, tokenizer=...)."
        )
    tokenizer, texts = known.text.tokenizer, [feeds] if isinstance(feeds, str) else feeds
    return Texts(texts, tokenizer=tokenizer, max_length=known.text.longest)


def _holds_texts(value: Any) -> bool:
    value = value.to_numpy() if hasattr(value, "to_numpy") and value.ndim == 1 else value
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return _holds_texts(value[0]) if is_list and len(value) else isinstance(value, str)


def text_feeds(
    data: Dataset, graph: Graph, outputs: Iterable[str], known: Schema
) -> tuple[dict[str, Array], Array]:
    """Those that `outputs` need, and a label for each token."""
    form, inputs = data.text_format, TokenInputs.of(graph, outputs)
    assert form
    if known.text and not known.text.tokenizer.same_tokens(form.tokenizer):
        raise FeedError(
            "The model was trained with another tokenizer than these texts have. Load them with "
            "model=, and without tokenizer=."
        )
    wish = form.longest or (known.text.longest if known.text else None)
    longest = min(filter(None, [wish, inputs.longest, form.tokenizer.longest]), default=None)
    samples = _tokenised(data, form, longest)
    if empty := [row for row, sample in enumerate(samples) if not len(sample.ids)]:
        raise FeedError(f"The text at index {empty[0]} has no tokens. Leave it out.")
    width = inputs.length
    if not (width or inputs.named("mask") or is_language_model(graph, form.tokenizer)):
        width = longest if wish else _common_length(samples)

    def ragged(part: Callable[[_Tokens], Array], fill: int, dtype: DType) -> Array:
        return cast(Array, Ragged(list(map(part, samples)), fill, dtype, width))  # type: ignore[abstract]

    ramp = np.arange(max(len(sample.ids) for sample in samples))
    ones = np.ones_like(ramp)
    parts: dict[str, Callable[[_Tokens], Array]] = {
        "ids": lambda sample: sample.ids,
        "types": lambda sample: sample.types,
        "mask": lambda sample: ones[: len(sample.ids)],
        "positions": lambda sample: ramp[: len(sample.ids)],
    }
    feeds = {}
    for name, role in inputs.roles.items():
        dtype = inputs.declared[name].dtype
        if role == "cache":
            feeds[name] = inputs.empty_cache(graph, name, len(samples))
        elif role == "has_cache":
            feeds[name] = np.zeros(1, dtype)
        else:
            feeds[name] = ragged(parts[role], form.tokenizer.padding * (role == "ids"), dtype)
    return feeds, ragged(lambda sample: sample.labels, IGNORED, INT64)


def _common_length(samples: Sequence[_Tokens]) -> int:
    """For a model that sees the padding, so that no text's result depends on the others."""
    if len(lengths := {len(sample.ids) for sample in samples}) > 1:
        raise FeedError(
            f"The texts have {min(lengths):,} to {max(lengths):,} tokens, and the model has no "
            "attention mask, so padding changes its results. Pass the length that it was trained "
            "at as max_length, and every text is padded to that."
        )
    return lengths.pop()


def _tokenised(data: Dataset, form: TextFormat, longest: int | None) -> list[_Tokens]:
    if has_words(data):
        return _of_words(data, form.tokenizer, longest)
    if not form.has_answers:
        return [
            _Tokens.of(x.ids, x.type_ids) for x in form.tokenizer.encoded(data.x.tolist(), longest)
        ]
    prompts, answers = data.x.T.tolist()
    samples = []
    both = zip(
        form.tokenizer.prompts(prompts, chat=True), form.tokenizer.answers(answers), strict=True
    )
    for row, (prompt, answer) in enumerate(both):
        if longest and len(prompt) >= longest:
            raise FeedError(
                f"The prompt at index {row} has {len(prompt):,} tokens, which leaves none of the "
                f"{longest:,} for its answer. Shorten it, or leave it out."
            )
        labels = [IGNORED] * len(prompt) + answer
        samples.append(_Tokens.of((prompt + answer)[:longest], labels=labels[:longest]))
    return samples


def _of_words(data: Dataset, tokenizer: Tokenizer, longest: int | None) -> list[_Tokens]:
    """A word's first token has its label."""
    framed, bare = (tokenizer.encoded(["a"], special=x)[0].ids for x in (True, False))
    start = next(i for i in range(len(framed)) if framed[i : i + len(bare)] == bare)
    before, after = framed[:start], framed[start + len(bare) :]
    spaced = [[" " * bool(i) + word for i, word in enumerate(words)] for words in data.x]
    distinct = list({word for words in spaced for word in words})
    known = dict(
        zip(distinct, (x.ids for x in tokenizer.encoded(distinct, special=False)), strict=True)
    )
    room, samples = longest and longest - len(after), []
    for words, own in zip(spaced, np.asarray(data.y), strict=True):
        ids, labels = [*before], [IGNORED] * len(before)
        for tokens, label in zip(map(known.__getitem__, words), own, strict=False):
            ids += tokens
            labels += [label, *[IGNORED] * len(tokens)][: len(tokens)]
        samples.append(
            _Tokens.of(ids[:room] + after, labels=labels[:room] + [IGNORED] * len(after))
        )
    return samples


def joined(batches: Sequence[Array], fill: int = 0) -> Array:
    """Batches of several lengths as one, padded at the end of each axis."""
    if len({x.shape[1:] for x in batches}) > 1:
        shape = np.max([x.shape for x in batches], 0)
        margins = ([(0, 0), *((0, n) for n in shape[1:] - x.shape[1:])] for x in batches)
        batches = [
            np.pad(x, m, constant_values=fill) for x, m in zip(batches, margins, strict=True)
        ]
    return np.concatenate(batches)
