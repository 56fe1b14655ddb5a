"""The probe, its samples, and the scores on them."""

import numpy as np
import pytest

import workbench as wb
from tests.support import small_batch, small_classifier, state_of
from workbench.analysis.probe import Probe
from workbench.analysis.samples import MAX_SAMPLES, Samples
from workbench.analysis.scoring import Scorer

DATA = small_batch(20)


@pytest.fixture
def session():
    return wb.TrainingSession(small_classifier())


def scorer_of(session, data):
    probe = Probe(session)
    return Scorer(probe, Samples(probe, data))


def test_a_score_samples_all_of_data_that_is_sorted_by_class(session):
    session.load_parameters({"dense2.weight": np.zeros((3, 9)), "dense2.bias": [1, 0, 0]})
    scorer = scorer_of(session, (np.zeros((10_000, 6)), np.repeat([0, 1], 5000)))
    assert len(scorer.samples) == MAX_SAMPLES
    assert scorer.score().accuracy == pytest.approx(0.5, abs=0.01)


def test_a_score_is_known_until_the_parameters_change(session):
    scorer = scorer_of(session, DATA)
    before = scorer._probe.parameters()
    first = scorer.score()
    assert scorer.known == first
    session.step(DATA)
    assert scorer.known is None
    assert scorer.score()._asdict() == pytest.approx(session.evaluate(DATA))
    assert scorer.score(before) == first != scorer.known


def test_a_sample_is_the_row_that_it_says(session):
    data = small_batch(5000)
    samples = Samples(Probe(session), data)
    for index in (0, 255, 256, len(samples) - 1):
        row = samples.rows[index]
        assert samples.one(index)["input"].tolist() == data["input"][[row]].tolist()
    assert row == 4999


def test_only_the_first_batches_of_an_endless_stream_are_taken(session):
    assert len(Samples(Probe(session), iter(lambda: small_batch(512), None))) == MAX_SAMPLES


def test_a_probe_sees_what_the_session_does_and_changes_nothing(session):
    session.step(DATA)
    probe, before = Probe(session), state_of(session)
    outputs, grads = probe.values(DATA, "output"), probe.gradients(DATA, ["dense1.weight"])
    assert state_of(session) == before
    np.testing.assert_array_equal(outputs["output"], session.predict(DATA)["output"])
    session.reset_grad()
    session.train_step(DATA)
    expected = session.parameters["dense1.weight"].grad
    np.testing.assert_allclose(grads["dense1.weight"], expected, atol=1e-6)


def test_a_costly_model_gets_fewer_samples_in_smaller_batches():
    model = wb.nn.sequential((1, 32, 32), [wb.nn.Conv2d(64, 1), wb.nn.Conv2d(96, 5, padding=2)])
    x = np.zeros((400, 1, 32, 32), np.float32)  # each takes 0.31 GFLOP
    samples = Samples(Probe(model), x)
    assert (len(samples), len(samples.batches[0]["input"]), samples.rows[-1]) == (152, 8, 399)
    assert len(Samples(Probe(model), [{"input": x[:10]}] * 40)) == 160
