import numpy as np
import pytest

from workbench.analysis import tensors


def test_statistics_describe_the_finite_values_and_count_the_others():
    found = tensors.statistics(np.array([0, 2, 4, 0, np.nan, -np.inf], np.float32))
    assert found == pytest.approx((0, 4, 1.5, np.std([0, 2, 4, 0]), 0.5, 2))


@pytest.mark.parametrize("size", [3e38, 1e-30])
def test_statistics_survive_extreme_magnitudes(size):
    found = tensors.statistics(np.array([-size, size], np.float32))
    assert found.deviation / size == pytest.approx(1)


@pytest.mark.parametrize("tensor", [0.0, 1e30, [], [[], []], [np.nan], [-3e38, 3e38], [1e-45, 0]])
def test_odd_tensors_have_finite_views(tensor):
    tensor = np.array(tensor, np.float32)
    low, high, counts = tensors.histogram(tensor)
    assert low < high
    assert counts.sum() == np.isfinite(tensor).sum()
    assert np.isfinite([*tensors.statistics(tensor), tensors.as_matrix(tensor).limit]).all()


def test_a_sampled_histogram_sees_every_column_and_the_whole_range():
    tensor = np.zeros((2048, 64), np.float32)
    tensor[:, 1::2], tensor[7, 7] = 1, 3
    low, high, counts = tensors.histogram(tensor)
    assert (low, high) == (0, 3)
    assert counts[0] / counts.sum() == pytest.approx(0.5, abs=0.02)


def test_a_heat_map_is_symmetric_about_zero_and_marks_what_is_not_finite():
    levels, limit, _ = tensors.as_matrix(np.array([[-2, 0], [1, np.nan]], np.float32))
    assert limit == 2
    assert levels.tolist() == [[-126, 0], [63, tensors.NOT_FINITE]]


def test_one_outlier_does_not_wash_out_a_heat_map():
    tensor = np.ones((40, 40), np.float32)
    tensor[0, 0] = 1e6
    assert tensors.as_matrix(tensor).limit == 1


def test_a_huge_tensor_is_thinned_out_and_says_so():
    levels, _, caption = tensors.as_matrix(np.broadcast_to(np.float32(1), (12_800, 25_600)))
    assert levels.shape == (128, 512)
    assert "1 row in 100" in caption


@pytest.mark.parametrize(
    ("shape", "pixels", "axis"),
    [((5, 784), 784, 1), ((784, 5), 784, 0), ((784,), 784, None), ((5, 4), 4, None)],
)
def test_only_a_matrix_over_a_square_input_folds_into_images(shape, pixels, axis):
    assert tensors.image_axis(shape, pixels) == axis


@pytest.mark.parametrize("axis", [0, 1])
def test_each_unit_becomes_one_image(axis):
    units = np.zeros((10, 64), np.float32)
    units[9, 2 * 8 + 3] = 1
    levels = tensors.as_images(units if axis else units.T, axis).levels
    assert np.argwhere(levels == tensors.FULL_LEVEL).tolist() == [[9 + 2, 9 + 3]]
    assert (levels == tensors.GAP).sum() == levels.size - units.size
