import pytest

import workbench as wb
from tests.text_models import REVIEWS, decoder, encoder, write_tokenizer
from workbench.cluster.shards import dealt
from workbench.data.schema import Schema
from workbench.training.loop.batches import batches_of
from workbench.training.step.trainer import trainer_of

TEXTS, STARS = map(list, zip(*REVIEWS, strict=True))


def test_a_language_model_is_shared_out_with_its_texts_unpadded(client, tmp_path):
    data = wb.data.Texts([*TEXTS, "very " * 20], tokenizer=write_tokenizer(tmp_path))
    session = wb.TrainingSession(wb.load(decoder()), loss="next_token", optimizer=wb.AdamW(lr=0.03))
    (shard,) = dealt(batches_of(data, trainer_of(session).objective, Schema()), 1)
    assert shard.read()["input_ids"][:2].shape == (2, 6)
    before = session.evaluate(data)["perplexity"]
    wb.cluster.fit(session, data, epochs=3, batch_size=6, client=client, progress=False)
    assert session.evaluate(data)["perplexity"] < before / 2
    assert wb.generate(session, "a film")  # so it knows its tokenizer


def test_a_sweep_on_texts_equals_a_plain_run(client, tmp_path):
    data = wb.data.Texts(TEXTS, STARS, tokenizer=write_tokenizer(tmp_path))
    model = wb.load(encoder()).replace_head(2)
    table = wb.cluster.sweep(
        model, data, {"learning_rate": [0.05]}, epochs=2, client=client, progress=False
    )
    session = wb.TrainingSession(model, optimizer=wb.AdamW(lr=0.05))
    session.fit(data, epochs=2, progress=False)
    assert table.session().predict(["good"])["logits"] == pytest.approx(
        session.predict(["good"])["logits"], abs=1e-5
    )
