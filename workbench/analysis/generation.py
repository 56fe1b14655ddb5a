"""Has a language model write, a token at a time."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from workbench.analysis.probe import Subject, checked_subject
from workbench.arrays import Array
from workbench.data.owners import expected_schema, graph_of
from workbench.data.schema import Schema
from workbench.data.text.opening import TokenizerSource, open_tokenizer
from workbench.errors import ArgumentError, FeedError, ModelError, whole_number
from workbench.graph.graph import Graph
from workbench.graph.tokens import TokenInputs, logits_of
from workbench.training.session import TrainingSession

Run = Callable[[dict[str, Array], list[str]], dict[str, Any]]
"""From feeds and the names of values, to those values."""


def generate(
    model_or_session: Subject,
    prompt: str,
    *,
    tokenizer: TokenizerSource | None = None,
    max_tokens: int = 64,
    temperature: float = 0,
    chat: bool | None = None,
    seed: int = 0,
) -> str:
    """The text that a language model writes after `prompt`.

    It ends at the model's end token, or after `max_tokens`.

    `tokenizer` is as in `Texts`; by default it is the one that the model was trained with. At a
    `temperature` of 0, each token is the likeliest; above, it is drawn by the `seed`. `chat` puts
    the prompt into the tokenizer's chat template, as training on prompts and answers does; after
    such training, that is the default.

    >>> wb.generate(wb.load("decoder.onnx"), "the film", tokenizer="tokenizer.json", max_tokens=3)
    """
    subject = checked_subject(model_or_session)
    run = subject.predict if isinstance(subject, TrainingSession) else subject.run
    writer = Writer(run, graph_of(subject), expected_schema(subject), tokenizer)
    tokens = writer.tokens(prompt, chat=chat, temperature=temperature, seed=seed)
    return writer.text(list(islice(tokens, whole_number("max_tokens", max_tokens, minimum=1))))


class Writer:
    def __init__(
        self, run: Run, graph: Graph, known: Schema, tokenizer: TokenizerSource | None = None
    ) -> None:
        if tokenizer is None and known.text is None:
            raise ArgumentError(
                "The model does not say which tokenizer it has. Pass its name on the Hub, or the "
                "path of its tokenizer.json, as tokenizer=."
            )
        self._tokenizer = open_tokenizer(tokenizer or (known.text and known.text.tokenizer))
        self._run, self._graph, self._logits = run, graph, logits_of(graph)
        self._was_asked = bool(known.text and known.text.has_answers)
        self._inputs = TokenInputs.of(graph, [self._logits])
        self._next_cache = _cache_outputs(graph, self._inputs.named("cache"))

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.compiled.decode(tokens))

    def tokens(
        self, prompt: str, *, chat: bool | None = None, temperature: float = 0, seed: int = 0
    ) -> Iterator[int]:
        if not isinstance(prompt, str):
            raise ArgumentError(f"The prompt must be one text, not a {type(prompt).__name__}.")
        if not isinstance(temperature, Real) or not 0 <= temperature < math.inf:
            raise ArgumentError(f"temperature must be a number from 0 up, not {temperature!r}.")
        if chat and not self._tokenizer.chat:
            raise ArgumentError("The tokenizer has no chat template. Leave out chat=True.")
        (ids,) = self._tokenizer.prompts([prompt], chat=self._was_asked if chat is None else chat)
        longest = min(filter(None, [self._inputs.longest, self._tokenizer.longest, math.inf]))
        if not 0 < len(ids) <= longest:
            raise FeedError(
                f"The prompt has {len(ids):,} tokens, but the model takes 1 to {longest:,}."
            )
        random = np.random.default_rng(whole_number("seed", seed, minimum=0))
        return self._continued(ids, longest, partial(_chosen, random, float(temperature)))

    def _continued(
        self, ids: list[int], longest: float, choose: Callable[[Array], int]
    ) -> Iterator[int]:
        inputs, seen = self._inputs, 0
        cache = {name: inputs.empty_cache(self._graph, name, 1) for name in inputs.named("cache")}
        while len(ids) <= longest:
            names = [self._logits, *self._next_cache.values()]
            results = self._run(self._feeds(ids, seen) | cache, names)
            if (logits := results[self._logits]).ndim != 3:
                raise ModelError(
                    "To write, a model must score the next token at each position, but its "
                    f"output has shape {logits.shape}."
                )
            token = choose(logits[0, min(len(ids) - seen, logits.shape[1]) - 1])
            if token == self._tokenizer.end_id:
                return
            yield token
            if self._next_cache:
                seen, cache = len(ids), {name: results[x] for name, x in self._next_cache.items()}
            ids = [*ids, token]

    def _feeds(self, ids: list[int], seen: int) -> dict[str, Array]:
        """For the tokens that the cache has not `seen`."""
        inputs = self._inputs
        padding = [0] * ((inputs.length or len(ids)) - len(ids))
        rows = {
            "ids": [ids[seen:] + padding],
            "mask": [[1] * len(ids) + padding],
            "positions": [[*range(seen, len(ids)), *padding]],
            "types": [[0] * (len(ids) - seen) + padding],
            "has_cache": [seen > 0],
        }
        roles = ((name, role) for name, role in inputs.roles.items() if role != "cache")
        return {name: np.array(rows[role], inputs.declared[name].dtype) for name, role in roles}


def _cache_outputs(graph: Graph, caches: Sequence[str]) -> dict[str, str]:
    """By the input that each goes back into. Without all of them, each step reads all tokens."""

    def place(name: str) -> str:
        return re.sub(r"^(past|present)(_key_values)?", "", name)

    outputs = {place(name): name for name in graph.outputs if name.startswith("present")}
    found = {name: outputs.get(place(name), "") for name in caches}
    return found if all(found.values()) else {}


def _chosen(random: np.random.Generator, temperature: float, logits: Array) -> int:
    """The greatest of the logits plus Gumbel noise is a draw from their softmax."""
    if np.isnan(logits := logits.astype(np.float64)).any():
        raise ModelError("The model's scores for the next token are NaN, so it cannot write.")
    noise = temperature * random.gumbel(size=len(logits)) if temperature else 0
    return int(np.argmax(logits + noise))
