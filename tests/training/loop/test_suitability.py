import numpy as np
import pytest

import workbench as wb
from tests.support import floats, small_classifier, state_of
from workbench.data import rows

X, Y = floats(30, 6), np.arange(30) % 3
NAMES = list("abcdef")


def changed(array, position, value):
    array = array.astype(type(value))
    array[position] = value
    return array


@pytest.mark.parametrize(
    ("x", "y", "names", "message"),
    [
        (floats(30, 7), Y, ["id", *NAMES], r"7 features \('id', .*takes 6.*ignore="),
        (floats(30, 2, 3), Y, None, r"x.reshape\(-1, 6\)"),
        (changed(X, (27, 4), np.nan), Y, NAMES, "NaN in row 27, column 'e'"),
        (changed(X, (27, 4), -np.inf), Y, None, "infinity in row 27, column 4"),
        (changed(X, (27, 4), 1e60), Y, None, r"from row 24 on.*1e\+60 at position \[3, 4\]"),
        (X, changed(Y, 28, np.nan), None, "'labels' holds NaN in row 28"),
        (X, Y + 1, None, "count from 1.*classes=True"),
        (X, changed(Y, 29, 4), None, r"position \[29\].*scores 3 classes.*replace_head\(5\)"),
        (X, Y - 1, None, "go from -1 to 1"),
        (X, Y / 2, None, "loss='mse'"),
    ],
)
def test_data_that_does_not_suit_is_explained_before_the_first_step(
    monkeypatch, x, y, names, message
):
    monkeypatch.setattr(rows, "_ELEMENTS_PER_CHUNK", 24)
    session = wb.TrainingSession(small_classifier())
    before = state_of(session)
    with pytest.raises(wb.WorkbenchError, match=message):
        session.fit(wb.data.Dataset(x, y, feature_names=names), batch_size=2, shuffle=False)
    assert state_of(session) == before


@pytest.mark.parametrize(
    ("wanted", "given", "axes"),
    [((3, 5, 6), (5, 6, 3), (0, 3, 1, 2)), ((5, 6, 3), (3, 5, 6), (0, 2, 3, 1))],
)
def test_another_channel_order_is_explained_and_load_mends_it(tmp_path, wanted, given, axes):
    session = wb.TrainingSession(wb.nn.sequential(wanted, [wb.nn.Flatten(), wb.nn.Dense(3)]))
    np.savez(path := tmp_path / "images.npz", x=(x := floats(30, *given)), y=Y)
    with pytest.raises(wb.WorkbenchError, match=rf"model=.*transpose\({str(axes)[1:-1]}\)"):
        session.fit(wb.data.load(path))
    np.testing.assert_array_equal(wb.data.load(path, model=session).x, x.transpose(axes))
