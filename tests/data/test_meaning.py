import json

import numpy as np
import onnx
import pandas as pd
import pytest

import workbench as wb
from tests.support import assert_close, floats, run_onnxruntime, small_classifier, state_of

RAW = 100 + 20 * floats(60, 6)
NAMES = np.array(["ash", "birch", "=cedar"])[RAW[:, :3].argmax(1)]
FRAME = pd.DataFrame(RAW, columns=list("abcdef")).assign(kind=NAMES)


def trained(data):
    session = wb.TrainingSession(small_classifier())
    session.fit(data, progress=False)
    return session


def test_an_export_takes_raw_features_and_knows_its_names(tmp_path):
    data = wb.data.load(FRAME).standardized()
    session = trained(data)
    session.export(path := tmp_path / "model.onnx", data=data)
    onnx.checker.check_model(proto := onnx.load(path), full_check=True)
    assert_close(run_onnxruntime(path, {"input": RAW}), session.predict(data.x))
    stored = {entry.key: json.loads(entry.value) for entry in proto.metadata_props}
    assert stored["class_names"] == ["=cedar", "ash", "birch"]
    assert stored["feature_names"] == list("abcdef")

    assert not session.to_model()._graph.ir.metadata_props
    assert "class_names" not in wb.load(path).replace_head(5)._graph.ir.metadata_props

    again = wb.TrainingSession(wb.load(path))
    assert list(again.parameters) == list(session.parameters)
    shuffled = wb.data.load(FRAME[NAMES != "=cedar"].iloc[:, ::-1], model=again)
    assert shuffled.x.tolist() == RAW[NAMES != "=cedar"].tolist()
    assert shuffled.y.tolist() == data.y[NAMES != "=cedar"].tolist()


def test_a_test_file_keeps_the_numbering_though_it_lacks_a_class():
    session, some = trained(data := wb.data.load(FRAME)), NAMES != "=cedar"
    expected = session.evaluate((data.x[some], data.y[some]))
    assert session.evaluate(wb.data.load(FRAME[some].iloc[:, ::-1], "kind")) == expected
    assert session.evaluate((FRAME[some].drop(columns="kind"), FRAME.kind[some])) == expected
    with pytest.raises(wb.WorkbenchError, match="but the training data had"):
        session.evaluate(FRAME.replace("ash", "elm"))


def test_test_data_that_is_scaled_otherwise_is_refused():
    train, test = wb.data.load(FRAME).split(0.5)
    session = wb.TrainingSession(small_classifier())
    for wrong in (test, test.standardized()):
        with pytest.raises(wb.WorkbenchError, match=r"standardized\(like=train\)"):
            session.fit(train.standardized(), validation=wrong)


def test_tables_train_as_their_arrays_do():
    data = wb.data.load(FRAME)
    expected = state_of(trained((data.x, data.y)))
    for form in (FRAME, (FRAME.drop(columns="kind"), FRAME.kind), (RAW, NAMES)):
        assert state_of(trained(form)) == expected
