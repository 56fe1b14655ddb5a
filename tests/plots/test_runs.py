from io import BytesIO

import pytest

import workbench as wb
from workbench.training.history import Record


def history(*losses):
    return wb.History(
        Record(losses, [0.1] * len(losses), [{"step": 2, "val_loss": losses[-1]}], ())
    )


def test_each_run_is_a_line_and_one_that_blew_up_flattens_no_other():
    figure = wb.plots.run_curves({"_a": history(2, 1), "$b_$": history(2, 3), "c": history(2, 1e9)})
    figure.savefig(BytesIO())
    training, validation = figure.axes
    assert [line.get_ydata().tolist() for line in training.lines] == [[2, 1], [2, 3], [2, 1e9]]
    assert validation.lines[1].get_xydata().tolist() == [[2, 3]]
    assert 3 < training.get_ylim()[1] < 10
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_a", "$b_$", "c"]


@pytest.mark.parametrize(
    ("runs", "words"),
    [({}, "no run"), (history(1), "training_curves"), ({"a": history(1)}, "Did you mean 'loss'")],
)
def test_what_cannot_be_drawn_is_refused(runs, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.plots.run_curves(runs, show="los")
