"""Samples that are texts, in the forms that the sample browser draws."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from workbench.analysis.predictions.predictor import Predictor, TokenScores
from workbench.analysis.predictions.results import class_name
from workbench.analysis.predictions.saliency import Saliency
from workbench.analysis.text.samples import TextSamples
from workbench.analysis.text.tokens import Token
from workbench.data.text.tokenizer import Tokenizer
from workbench.widgets.shared.panel import Content

_LONGEST_CELL, _MOST_TOKENS = 300, 1024
_GREATEST_SURPRISE = 8  # a loss of this size has the full colour


def cells(texts: TextSamples, row: int) -> dict[str, str]:
    parts, form = texts.written(row), texts.format
    usual = ["Prompt", "Answer"] if form.has_answers else ["Text", "Second text"]
    titles = form.columns if len(set(form.columns)) == len(parts) else usual
    return {title: text[:_LONGEST_CELL] for title, text in zip(titles, parts, strict=False)}


def portrait(
    predictor: Predictor, index: int, saliency: Saliency | None, scores: TokenScores | None
) -> Content:
    """The tokens, with what is known of each so far, and the words that explain their colours."""
    texts = predictor.samples.texts
    assert texts
    tokens = texts.tokens(predictor.samples.rows[index])
    marks, key = iter(list[Content]()), ""
    if saliency:
        marks, key = (
            _saliencies(saliency, tokens),
            f"Orange speaks for {saliency.name}, blue against.",
        )
    elif scores and predictor.task.follows:
        marks = _surprises(scores, texts.format.tokenizer)
        key = "The more orange, the less the model expected the token. Point at one for its guess."
    elif scores:
        marks, key = _tags(scores, predictor), "Predicted labels."
        key += " A wrong one is red, with the right one in brackets." * predictor.labelled
    shown = [token._asdict() | next(marks, {}) for token in islice(tokens, _MOST_TOKENS)]
    cut = f" These are the first {len(shown):,} of {len(tokens):,} tokens."
    return {"tokens": _as_words(shown), "key": key + cut * (len(shown) < len(tokens))}


def _as_words(tokens: list[Content]) -> list[Content]:
    """A word's later tokens have no label, and join the first, which has."""
    words: list[Content] = []
    for token in tokens:
        starts = "tag" in token or token["special"] or token["text"].startswith(" ")
        if words and "tag" in words[-1] and not starts:
            words[-1]["text"] += token["text"]
        else:
            words.append(token)
    return words


def _saliencies(found: Saliency, tokens: list[Token]) -> Iterator[Content]:
    plain = np.where([token.special for token in tokens], 0, np.nan_to_num(found.values))
    levels = plain / (np.abs(plain).max() or 1)
    return ({"level": x, "note": f"{y:+.3g}"} for x, y in zip(levels, found.values, strict=True))


def _surprises(scores: TokenScores, tokenizer: Tokenizer) -> Iterator[Content]:
    yield {"quiet": True}  # nothing predicts the first
    for guess, chance, label, loss in zip(*scores, strict=True):
        if label < 0:
            yield {"quiet": True, "note": "Not counted in the loss"}
            continue
        best = tokenizer.compiled.decode([guess], skip_special_tokens=False)
        other = f"; the model expected {best!r}, with {chance:.1%}" * bool(guess != label)
        level = min(np.nan_to_num(loss) / _GREATEST_SURPRISE, 1)
        yield {"level": level, "note": f"Probability {np.exp(-loss):.2%}{other}"}


def _tags(scores: TokenScores, predictor: Predictor) -> Iterator[Content]:
    names = predictor.class_names
    for guess, chance, label, _ in zip(*scores, strict=True):
        if predictor.labelled and label < 0:
            yield {}
            continue
        wrong = 0 <= label != guess
        right = f" ({class_name(label, names)})" if wrong else ""
        yield {
            "tag": class_name(guess, names) + right,
            "wrong": wrong,
            "note": f"{chance:.1%} sure",
        }
