import sys

import pytest
from tensorboardX.proto.event_pb2 import Event

import workbench as wb
from tests.support import small_batch, small_classifier


def logged(folder):
    """By tag, the steps and values. A record is a length, a checksum, an event and a checksum."""
    curves = {}
    for path in sorted(folder.iterdir()):
        content = path.read_bytes()
        while content:
            end = 12 + int.from_bytes(content[:8], "little")
            event, content = Event.FromString(content[12:end]), content[end + 4 :]
            for value in event.summary.value:
                curves.setdefault(value.tag, []).append((event.step, value.simple_value))
    return curves


def test_every_update_and_epoch_of_two_fits_is_logged(tmp_path):
    session, data = wb.TrainingSession(small_classifier(), accumulate=2), small_batch(12)
    callbacks = [wb.TensorBoard(tmp_path)]
    for _ in range(2):
        session.fit(data, batch_size=4, validation=data, callbacks=callbacks, progress=False)
    curves, history = logged(tmp_path), session.history
    assert curves["step/loss"] == list(enumerate(history.loss, 1))
    assert curves["step/learning_rate"] == list(enumerate(history.learning_rate, 1))
    assert curves["epoch/val_loss"] == [
        (epoch["step"], pytest.approx(epoch["val_loss"])) for epoch in history.metrics
    ]


def test_what_stands_in_the_way_is_named_before_any_step(tmp_path, monkeypatch):
    session = wb.TrainingSession(small_classifier())
    (tmp_path / "file").touch()
    with pytest.raises(wb.WorkbenchError, match="Choose another folder"):
        session.fit(small_batch(), callbacks=[wb.TensorBoard(tmp_path / "file")])
    assert session.step_count == 0
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(wb.WorkbenchError, match=r"onnx-workbench\[tensorboard\]"):
        wb.TensorBoard(tmp_path)
