import numpy as np
import pytest

import workbench as wb
from tests.support import floats, small_classifier

X, Y = floats(12, 6), np.arange(12) % 3


def pairs():
    yield from ((X[start : start + 6], Y[start : start + 6]) for start in (0, 6))


class ForeignTensor:
    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return self._values


class Loader:
    """Like PyTorch's DataLoader, which gives a list of two tensors."""

    def __iter__(self):
        return ([ForeignTensor(x), ForeignTensor(y)] for x, y in pairs())


@pytest.mark.parametrize(
    "data", [Loader(), pairs, list(pairs())], ids=["loader", "function", "list"]
)
def test_batches_of_pairs_train_as_the_arrays_do(data):
    def history(data):
        session = wb.TrainingSession(small_classifier())
        session.fit(data, epochs=2, validation=data, batch_size=6, shuffle=False, progress=False)
        return session.history.metrics

    assert history(data) == history((X, Y))


@pytest.mark.parametrize(
    ("function", "message"), [(lambda size: [], "no arguments"), (lambda: (X, Y), "must yield")]
)
def test_a_function_that_makes_no_batches_is_refused(function, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.TrainingSession(small_classifier()).fit(function, progress=False)


@pytest.mark.parametrize("data", [Loader(), pairs], ids=["loader", "function"])
def test_a_model_without_a_session_is_analysed_on_them_too(data):
    ours, expected = (wb.analysis.predict(small_classifier(), x).worst(12) for x in (data, (X, Y)))
    np.testing.assert_array_equal(ours, expected)
