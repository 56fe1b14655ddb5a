"""What the commands do for a table of texts."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from tqdm import tqdm

from workbench.analysis.generation import generate
from workbench.cli.results import PREDICTION
from workbench.data.dataset import Dataset
from workbench.data.options import Options
from workbench.data.owners import expected_schema, graph_of
from workbench.data.schema import Schema
from workbench.data.text.feeding import text_feeds
from workbench.data.text.language_models import is_language_model
from workbench.data.text.opening import tokenizer_near
from workbench.data.text.texts import Texts
from workbench.errors import ArgumentError
from workbench.model.model import Model
from workbench.training.losses.choice import scores_per_sample


def with_tokenizer(options: Options, model_path: str, known: Schema) -> Options:
    """That of the model's repository or folder, unless another is named or known."""
    if not options.text or options.tokenizer or known.text:
        return options
    if (near := tokenizer_near(model_path)) is None:
        raise ArgumentError(
            "There is no tokenizer.json beside the model. Give its path, or the model's name on "
            "the Hub, with --tokenizer."
        )
    return replace(options, tokenizer=near)


def results_for(
    model: Model, texts: Dataset, outputs: list[str] | None, max_tokens: int
) -> dict[str, Any]:
    """Scores for each token make no table, so they become texts, unless `outputs` are named."""
    graph, form = graph_of(model), texts.text_format
    assert form
    if not outputs and is_language_model(graph, form.tokenizer):
        prompts = texts.x if texts.x.ndim == 1 else texts.x[:, 0]
        chat = True if form.has_answers and form.tokenizer.chat else None
        written = [
            generate(model, prompt, tokenizer=form.tokenizer, max_tokens=max_tokens, chat=chat)
            for prompt in tqdm(prompts, unit="text", delay=0.5, leave=False, disable=None)
        ]
        return {PREDICTION: np.array(written)}
    is_tagger = model.class_names and len(scores_per_sample(graph) or ()) == 2
    if not outputs and is_tagger and texts.x.ndim == 1:
        return {PREDICTION: np.array(_tags(model, texts))}
    return model.run(cast(Any, texts), outputs)


def _tags(model: Model, texts: Dataset) -> list[str]:
    """A label for each word, which is that of its first token, as in training."""
    graph, form, names = graph_of(model), texts.text_format, np.array(model.class_names)
    assert form
    words = [text.split() for text in texts.x]
    blank = [[names[0]] * len(own) for own in words]
    data = Texts(words, blank, tokenizer=form.tokenizer, max_length=form.longest)
    firsts = np.asarray(text_feeds(data, graph, graph.outputs, expected_schema(model))[1]) >= 0
    (scores,) = model.run(cast(Any, data), graph.classifier.scores).values()
    chosen = names[scores[..., : len(names)].argmax(-1)]
    return [" ".join(tags[own]) for tags, own in zip(chosen, firsts, strict=True)]
