import numpy as np
import pytest

from workbench.analysis.tensors import distributions, heat_maps, reading
from workbench.analysis.tensors.distributions import totalling


def test_statistics_describe_the_finite_values_and_count_the_others():
    found = distributions.statistics(np.array([0, 2, 4, 0, np.nan, -np.inf], np.float32))
    assert found == pytest.approx((0, 4, 1.5, np.std([0, 2, 4, 0]), 0.5, 2, 0))


@pytest.mark.parametrize("size", [3e38, 1e-30])
def test_statistics_survive_extreme_magnitudes(size):
    found = distributions.statistics(np.array([-size, size], np.float32))
    assert found.deviation / size == pytest.approx(1)


@pytest.mark.parametrize("tensor", [0.0, 1e30, [], [[], []], [np.nan], [-3e38, 3e38], [1e-45, 0]])
def test_odd_tensors_have_finite_views(tensor):
    tensor = np.array(tensor, np.float32)
    low, high, counts = distributions.histogram(tensor)
    assert low < high
    assert counts.sum() == np.isfinite(tensor).sum()
    assert np.isfinite([*distributions.statistics(tensor), heat_maps.as_matrix(tensor).limit]).all()


def test_a_sampled_histogram_sees_every_column_and_the_whole_range():
    tensor = np.zeros((16384, 64), np.float32)
    tensor[:, 1::2], tensor[7, 7] = 1, 3
    *_, whole = totalling(tensor)
    low, high, counts = distributions.histogram(tensor, whole)
    assert (low, high) == (0, 3)
    assert counts[0] / counts.sum() == pytest.approx(0.5, abs=0.02)


def test_a_heat_map_is_symmetric_about_zero_and_marks_what_is_not_finite():
    levels, limit, *_ = heat_maps.as_matrix(np.array([[-2, 0], [1, np.nan]], np.float32))
    assert limit == 2
    assert levels.tolist() == [[-126, 0], [63, heat_maps.NOT_FINITE]]


def test_one_outlier_does_not_wash_out_a_heat_map():
    tensor = np.ones((40, 40), np.float32)
    tensor[0, 0] = 1e6
    assert heat_maps.as_matrix(tensor).limit == 1


def test_a_huge_tensor_is_thinned_out_and_says_so():
    levels, _, caption, _ = heat_maps.as_matrix(np.broadcast_to(np.float32(1), (12_800, 25_600)))
    assert levels.shape == (128, 512)
    assert "1 row in 100" in caption


@pytest.mark.parametrize(
    ("shape", "pixels", "axis"),
    [((5, 784), 784, 1), ((784, 5), 784, 0), ((784,), 784, None), ((5, 4), 4, None)],
)
def test_only_a_matrix_over_a_square_input_folds_into_images(shape, pixels, axis):
    assert heat_maps.image_axis(shape, pixels) == axis


@pytest.mark.parametrize("axis", [0, 1])
def test_each_unit_becomes_one_image(axis):
    units = np.zeros((10, 64), np.float32)
    units[9, 2 * 8 + 3] = 1
    levels = heat_maps.as_images(units if axis else units.T, axis).levels
    assert np.argwhere(levels == heat_maps.FULL_LEVEL).tolist() == [[9 + 2, 4 * 9 + 3]]  # 5 across
    assert (levels == heat_maps.GAP).sum() == levels.size - units.size


def test_the_totals_of_a_large_tensor_are_exact_and_a_sample_says_that_it_is_one():
    tensor = np.random.default_rng(0).normal(np.linspace(0, 9, 600_000)).astype(np.float32)
    tensor[:1000], tensor[-3:] = 0, np.nan
    finite = tensor[:-3].astype(np.float64)
    *_, whole = totalling(tensor)
    expected = finite.min(), finite.max(), finite.mean(), finite.std(), 1000 / finite.size, 3, 0
    assert whole == pytest.approx(expected, rel=1e-5)
    assert distributions.statistics(tensor).sampled == reading.SAMPLE_SIZE


def test_no_view_reads_all_of_a_tensor_that_is_larger_than_memory():
    huge = np.broadcast_to(np.float32(3), (100_000, 100_000, 5, 5))
    change = reading.Delta(huge, np.broadcast_to(np.float32(1), huge.shape))
    assert distributions.statistics(change).mean == 2
    assert distributions.histogram(huge).counts.sum() == reading.SAMPLE_SIZE
    views = heat_maps.as_matrix(change), heat_maps.as_filters(change), heat_maps.as_sheet(huge[0])
    assert [(view.limit, view.levels.size <= 1 << 16) for view in views] == [
        (2, True),
        (2, True),
        (3, True),
    ]


def test_a_sheet_says_what_it_leaves_out():
    sheet = heat_maps.as_sheet(np.ones((20, 200, 150), np.int8), what="maps")
    assert sheet.caption == "8 of 20 maps, 200 × 150 each, showing 1 row in 2, 1 column in 2"
    assert (sheet.levels == heat_maps.FULL_LEVEL).sum() == 8 * 100 * 75


@pytest.mark.parametrize(
    ("shape", "one", "place"),
    [
        ((2, 3, 3, 3), (1, 2, 0, 1), [0, 4 + 1, 2]),  # blue, in the second filter
        ((2, 1, 3, 3), (1, 0, 2, 0), [2, 4]),
        ((5, 4, 3, 3), (4, 2, 1, 0), [2 * 4 + 1, 4 * 4]),  # filters across, channels down
        ((2, 4, 5), (1, 3, 2), [3, 6 + 2]),
        ((2, 1, 2, 2, 3), (1, 0, 1, 0, 2), [2, 4 + 2]),
    ],
)
def test_each_value_of_a_filter_lands_in_its_place(shape, one, place):
    weight = np.zeros(shape, np.float32)
    weight[one] = 1
    assert np.argwhere(heat_maps.as_filters(weight).levels == heat_maps.FULL_LEVEL).tolist() == [
        place
    ]


@pytest.mark.parametrize(
    ("size", "shape"), [(10, (1, 10)), (100, (7, 16)), (128, (8, 16)), (784, (28, 28))]
)
def test_a_vector_is_wrapped_into_rows_in_its_own_order(size, shape):
    vector = np.linspace(-1, 1, size)
    levels = heat_maps.as_rows(vector).levels
    assert levels.shape == shape
    np.testing.assert_allclose(levels.ravel()[:size], vector * heat_maps.FULL_LEVEL, atol=1)
    assert (levels.ravel()[size:] == heat_maps.GAP).all()
