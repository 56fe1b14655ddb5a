from array import array

import numpy as np
import pytest

import workbench as wb
from tests.support import small_batch, small_classifier
from workbench.training.curves.envelopes import Window
from workbench.training.curves.series import Progress
from workbench.training.history import Record

DATA = small_batch(16)


class Counted(list):
    """Counts the items that are read from it."""

    reads = 0

    def __getitem__(self, index):
        found = super().__getitem__(index)
        self.reads += len(found) if isinstance(index, slice) else 1
        return found


def long_record(steps, kind=lambda values: values):
    losses = kind(array("f", np.arange(1, steps + 1, dtype=np.float32).tobytes()))
    metrics = kind([{"step": step, "val_loss": -step} for step in range(10, steps + 1, 10)])
    return Record(losses, losses, metrics, ())


def test_curves_read_in_pieces_equal_the_history():
    session = wb.TrainingSession(small_classifier(), schedule=wb.schedules.Cosine(9))
    runner = wb.Runner(session, DATA, batch_size=8, validation=DATA)
    progress = Progress(session._trainer.state.record)
    for steps in (1, 4, 2):
        runner.step(steps)
        curves = {name: progress.series(name) for name in progress.quantities()}
    history = session.history
    assert list(curves) == ["loss", "val_accuracy", "learning_rate"]
    assert curves["loss"].training[:, 0].tolist() == [1, 2, 3, 4, 5, 6, 7]
    np.testing.assert_array_equal(curves["loss"].training[:, 2], history.loss)
    np.testing.assert_array_equal(curves["learning_rate"].training[:, 2], history.learning_rate)
    for name, metric in [("loss", "val_loss"), ("val_accuracy", "val_accuracy")]:
        expected = [[epoch["step"], epoch[metric]] for epoch in history.metrics]
        assert curves[name].validation[:, [0, 2]].tolist() == expected


def test_a_million_steps_are_bounded_and_a_window_has_each_of_its_own():
    record = long_record(1_000_000)
    training, validation = Progress(record).series("loss")
    assert len(training) <= 512
    assert len(validation) <= 128
    assert (training[0, 1], training[-1, 3], validation[-1, 1]) == (1, 1e6, -1e6)

    training, validation = Progress(record, Window(654_302, 654_308)).series("loss")
    assert training[:, 0].tolist() == training[:, 2].tolist() == list(range(654_301, 654_310))
    assert validation[:, 0].tolist() == [654_300, 654_310]
    record.losses.append(0)  # which a view that is still held would refuse


@pytest.mark.parametrize("window", [None, Window(1000, 9000)])
def test_a_frame_reads_only_what_is_new(window):
    record = long_record(5000, Counted)
    progress = Progress(record, window)
    progress.series(progress.quantities()[0])
    record.losses.reads = record.metrics.reads = 0
    record.losses.extend([7777] * 10)
    record.metrics.append({"step": 5010, "val_loss": 7777})
    training, validation = progress.series(progress.quantities()[0])
    assert training[-1, 3] == validation[-1, 3] == 7777
    assert record.losses.reads + record.metrics.reads < 50


def test_a_series_can_start_just_before_a_fork():
    training, validation = Progress(long_record(50)).series("loss", since=25)
    assert (training[0, 0], validation[0, 0]) == (25, 20)
