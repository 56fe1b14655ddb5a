import numpy as np
import pandas as pd
import pytest

from workbench.training.curves.envelopes import Envelope, Window, smoothed


def test_a_short_curve_keeps_every_value():
    envelope = Envelope(8)
    envelope.extend([1, 2, 3], [5, 4, 6])
    assert envelope.points().tolist() == [[1, 5, 5, 5], [2, 4, 4, 4], [3, 6, 6, 6]]


def test_a_million_steps_stay_bounded_and_keep_their_one_spike():
    values = np.ones(1_000_000)
    values[654_321] = 50
    envelope = Envelope(512)
    envelope.extend(np.arange(len(values)), values)
    steps, _, _, high = envelope.points().T
    assert 256 <= len(steps) <= 512
    assert high.max() == 50
    assert abs(steps[high.argmax()] - 654_321) <= 1024


def test_values_added_in_pieces_land_in_the_same_buckets():
    values = np.random.default_rng(0).normal(size=1024)
    envelope = Envelope(16)
    for steps in np.array_split(np.arange(1024), 37):
        envelope.extend(steps, values[steps])
    buckets = values.reshape(16, 64)
    expected = [np.arange(16) * 64 + 31.5, buckets.min(1), buckets.mean(1), buckets.max(1)]
    np.testing.assert_allclose(envelope.points().T, expected, rtol=1e-6)


def test_values_that_are_not_finite_are_left_out():
    envelope = Envelope(8)
    envelope.extend([], [])
    envelope.extend([1, 2, 3], [np.nan, 1, np.inf])
    assert envelope.points().tolist() == [[2, 1, 1, 1]]


def test_buckets_begin_at_the_origin():
    envelope = Envelope(2, origin=20_000_001)
    envelope.extend(20_000_001 + np.arange(4), [1, 3, 5, 7])
    assert envelope.points().tolist() == [[20_000_001.5, 1, 2, 3], [20_000_003.5, 5, 6, 7]]


@pytest.mark.parametrize("weight", [0, 0.6, 0.98])
def test_smoothing_is_an_unbiased_moving_average_of_the_means_alone(weight):
    points = np.random.default_rng(0).normal(size=(50, 4))
    expected = points.copy()
    expected[:, 2] = pd.Series(points[:, 2]).ewm(alpha=1 - weight).mean()
    np.testing.assert_allclose(smoothed(points, weight), expected)


@pytest.mark.parametrize(
    ("centre", "span", "expected"),
    [(50, 20, (40, 60)), (0, 20, (0, 20)), (99, 20, (80, 100)), (9, 0, (7, 11)), (9, 100, None)],
)
def test_a_window_stays_within_the_run(centre, span, expected):
    assert Window.around(centre, span, 100) == expected
