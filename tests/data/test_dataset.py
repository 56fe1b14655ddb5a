import numpy as np
import pytest

import workbench as wb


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
