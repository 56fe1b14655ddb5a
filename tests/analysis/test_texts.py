"""Predictions, saliency and attention for texts, whose batches differ in length."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from tests.text_models import REVIEWS, TAGGED, WIDTH, decoder, encoder, ids, write_tokenizer
from workbench.analysis import samples
from workbench.analysis.probe import Probe
from workbench.analysis.text.tokens import spelled
from workbench.data.owners import graph_of
from workbench.data.text.opening import open_tokenizer
from workbench.errors import ArgumentError, ModelError
from workbench.training.losses.choice import fitting_loss

TEXTS, STARS = map(list, zip(*REVIEWS, strict=True))


@pytest.fixture
def tokenizer(tmp_path):
    return write_tokenizer(tmp_path)


@pytest.mark.parametrize("task", ["classes", "words", "next_token"])
def test_a_model_and_its_session_predict_what_evaluation_scores(tokenizer, monkeypatch, task):
    monkeypatch.setattr(samples, "_MAX_TEXT_BATCH", 2)
    model, x, y = {
        "classes": lambda: (wb.load(encoder()).replace_head(2), TEXTS[6:11], STARS[6:11]),
        "words": lambda: (
            wb.load(encoder()).replace_head(3, per_token=True),
            *zip(*TAGGED, strict=True),
        ),
        "next_token": lambda: (wb.load(decoder()), TEXTS[6:11], None),
    }[task]()
    data = wb.data.Texts(x, y, tokenizer=tokenizer)
    session = wb.TrainingSession(model, loss=fitting_loss(graph_of(model), data))
    expected = session.evaluate(data)
    for subject in (model, session):
        found = wb.analysis.predict(subject, data)
        assert found.accuracy == pytest.approx(expected["accuracy"])
        assert (found.perplexity or 0) == pytest.approx(expected.get("perplexity", 0), rel=1e-4)
        counts = (found.labels.reshape(len(data), -1) >= 0).sum(1)
        assert np.average(found.losses, weights=counts) == pytest.approx(expected["loss"], rel=1e-4)
    if task == "words":
        assert (found.predicted >= 0).sum(1).tolist() == [6, 6, 3]


def test_a_costly_model_gets_few_texts_and_one_at_a_time(tokenizer, monkeypatch):
    monkeypatch.setattr(samples, "_flops_per_sample", lambda *_: 1e11)
    taken = samples.Samples(Probe(wb.load(decoder())), wb.data.Texts(TEXTS, tokenizer=tokenizer))
    assert [len(batch["input_ids"]) for batch in taken.batches] == [1] * 16


@pytest.mark.parametrize("length", ["tokens", 9])
def test_occlusion_is_the_fall_without_each_token(tokenizer, length):
    model = wb.load(encoder(length)).replace_head(2)
    texts = ["film was bad", "was bad", "film bad", "film was", "a very very good plot"]
    data = wb.data.Texts(texts, tokenizer=tokenizer)
    scores = model.run(data)["logits"][:, 1]
    found = wb.analysis.saliency_map(model, data, target=1)
    assert found.tokens == ["[CLS]", " film", " was", " bad", " [SEP]"]
    assert_allclose(found.values, [0, *(scores[0] - scores[1:4]), 0], atol=1e-5)
    assert len(wb.plots.saliency_map(model, data).axes[0].patches) == 5


def test_gradient_saliency_is_the_slope_by_the_size_of_each_embedding(tokenizer):
    model = wb.load(encoder()).replace_head(2)
    data = wb.data.Texts(["film was bad"], tokenizer=tokenizer)
    found = wb.analysis.saliency_map(model, data, target=0, method="gradient")
    scores = []
    for factor in (1.01, 0.99):
        words = model.parameters["words"].value.copy()
        words[ids("was")] *= factor
        scores.append(model.with_parameters({"words": words}).run(data)["logits"][0, 0])
    assert found.values[2] == pytest.approx((scores[0] - scores[1]) / 0.02, rel=0.02)


def test_attention_is_found_inside_an_operator_and_leaves_out_the_padding(tokenizer):
    model, data = wb.load(encoder(9)), wb.data.Texts(["a", "good film"], tokenizer=tokenizer)
    x, q = (v[1, :4].reshape(4, 2, -1).swapaxes(0, 1) for v in model.run(data, ["x", "q"]).values())
    expected = np.exp(q @ x.swapaxes(1, 2) / (WIDTH / 2) ** 0.5)
    for layer in (None, 0):
        found = wb.analysis.attention_map(model, data, 1, layer=layer)
        assert_allclose(found.weights, expected / expected.sum(-1, keepdims=True), atol=1e-5)
    with pytest.raises(ArgumentError, match="no layer 1"):
        wb.analysis.attention_map(model, data, layer=1)


def test_tokens_join_up_to_their_text(tokenizer):
    tokens = spelled(open_tokenizer(tokenizer), ids("[CLS] the film ##s"))
    assert tokens == [("[CLS]", True), (" the", False), (" film", False), ("s", False)]


def test_a_model_that_does_not_suit_the_texts_says_what_to_do(tokenizer):
    bare, tagger = (model := wb.load(encoder())), model.replace_head(28, per_token=True)
    words = wb.data.Texts(*zip(*TAGGED, strict=True), tokenizer=tokenizer)
    plain, labelled = (wb.data.Texts(TEXTS, y, tokenizer=tokenizer) for y in (None, STARS))
    assert fitting_loss(graph_of(wb.load(decoder(cache=False))), plain) == "next_token"
    for model, data, advice in [
        (bare, labelled, r"features.*replace_head\(2\)"),
        (bare, words, r"replace_head\(3, per_token=True\)"),
        (tagger, labelled, "scores each token"),
        (tagger, plain, "does not predict the next token"),  # it sees the later ones, as BERT does
    ]:
        with pytest.raises(ModelError, match=advice):
            fitting_loss(graph_of(model), data)
