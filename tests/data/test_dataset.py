import numpy as np
import pytest

import workbench as wb
from tests.support import floats


def test_the_fashion_sample_is_balanced_and_scaled():
    train, test = wb.data.fashion_mnist()
    assert (train.x.shape, test.x.shape) == ((6000, 784), (1000, 784))
    assert np.bincount(train.y).tolist() == [600] * 10
    assert np.bincount(test.y).tolist() == [100] * 10
    assert (train.x.dtype, train.x.min(), train.x.max()) == (np.float32, 0, 1)
    assert train.class_names[train.y[0]] == "Ankle boot"


def test_a_split_keeps_every_sample_with_its_label():
    data = wb.data.Dataset(np.arange(10)[:, None], np.arange(10), class_names=["a"])
    first, second = data.split(0.7, seed=1)
    assert (len(first), len(second), second.class_names) == (7, 3, ["a"])
    assert sorted([*first.y, *second.y]) == list(range(10))
    assert first.x[:, 0].tolist() == first.y.tolist()
    with pytest.raises(wb.WorkbenchError, match="empty"):
        data.split(0.01)


def test_scaling_is_fitted_on_the_first_part_alone():
    x = np.c_[1e4 + 3 * floats(200), np.full(200, 0.1), np.arange(200)]
    data = wb.data.Dataset(x, np.arange(200))
    train, test = data.split(0.5, scale=True)
    mean, std = x[train.y].mean(0), x[train.y].std(0) + np.array([0, 1, 0])
    for part in (train, test):
        np.testing.assert_allclose(part.x, (x[part.y] - mean) / std, atol=1e-3)
    np.testing.assert_array_equal(train.scaling(x[test.y]), test.x)
    assert data.scaling is None


@pytest.mark.parametrize(("shape", "axes"), [((3, 8, 8), (0, 2, 3)), ((8, 8, 3), (0, 1, 2))])
def test_images_are_scaled_by_channel(shape, axes):
    data = wb.data.Dataset(x := floats(5, *shape), np.zeros(5))
    expected = (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)
    np.testing.assert_allclose(data.standardized().x, expected, atol=1e-5)
    given = data.standardized(mean=x.mean(axes), std=x.std(axes))
    np.testing.assert_allclose(given.x, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("toy", "outputs", "loss"),
    [
        (wb.data.spirals, 3, "cross_entropy"),
        (wb.data.moons, 2, "cross_entropy"),
        (wb.data.wave, 1, "mse"),
    ],
)
def test_a_toy_set_is_seeded_and_a_small_network_learns_it(toy, outputs, loss):
    data = toy()
    assert data.x.tolist() == toy().x.tolist() != toy(seed=1).x.tolist()
    layers = [wb.nn.Dense(32), wb.nn.Tanh(), wb.nn.Dense(32), wb.nn.Tanh(), wb.nn.Dense(outputs)]
    model = wb.nn.sequential(data.x.shape[1:], layers)
    session = wb.TrainingSession(model, loss=loss, optimizer=wb.Adam(lr=0.02))
    session.fit(data, epochs=80, batch_size=100, progress=False)
    assert session.evaluate(toy(seed=1))["loss"] < 0.1
