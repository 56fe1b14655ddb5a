"""Data keeps its meaning on the way from a table to a session, a checkpoint and an export."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import workbench as wb
from tests.support import assert_close, floats, parse, run_onnxruntime, small_classifier, state_of

RAW = 100 + 20 * floats(60, 6)
NAMES = np.array(["ash", "birch", "=cedar"])[RAW[:, :3].argmax(1)]
CLASSES = ["=cedar", "ash", "birch"]
FEATURES = pd.DataFrame(RAW, columns=list("abcdef"))
FRAME = FEATURES.assign(kind=NAMES)
SCALED = wb.data.load(FRAME).standardized()


def dense(features, outputs, *ending):
    return wb.nn.sequential((features,), [wb.nn.Dense(outputs), *ending])


def trained(data, model=None, **settings):
    session = wb.TrainingSession(model or small_classifier(), **settings)
    session.fit(data, progress=False)
    return session


def answers(subject, feeds):
    return (subject.run if hasattr(subject, "run") else subject.predict)(feeds)["output"]


def test_an_export_takes_raw_features_and_knows_its_names(tmp_path):
    session = trained(SCALED)
    session.export(path := tmp_path / "model.onnx")
    onnx.checker.check_model(proto := onnx.load(path), full_check=True)
    assert_close(run_onnxruntime(path, {"input": RAW}), session.predict(SCALED.x))
    stored = {entry.key: json.loads(entry.value) for entry in proto.metadata_props}
    assert stored["class_names"] == session.class_names == CLASSES
    assert stored["feature_names"] == session.feature_names == list("abcdef")
    assert wb.load(path).replace_head(5).class_names is None

    again = wb.TrainingSession(wb.load(path))
    assert list(again.parameters) == list(session.parameters)
    shuffled = wb.data.load(FRAME[NAMES != "=cedar"].iloc[:, ::-1], model=again)
    assert shuffled.x.tolist() == RAW[NAMES != "=cedar"].tolist()
    assert shuffled.y.tolist() == SCALED.y[NAMES != "=cedar"].tolist()


def test_data_is_needed_only_after_bare_arrays_and_never_overrules_the_training():
    session = trained((SCALED.x, SCALED.y))
    assert not session.to_model()._graph.ir.metadata_props
    assert_close(answers(session.to_model(data=SCALED), RAW), answers(session, SCALED.x))
    session = trained(SCALED)
    session.fit((SCALED.x, SCALED.y), progress=False)
    for data in (None, wb.data.load(FRAME), wb.data.load(FRAME[:9]).standardized()):
        assert_close(answers(session.to_model(data=data), RAW), answers(session, SCALED.x))


def test_features_from_inside_a_model_are_not_called_classes():
    session = trained(SCALED, dense(6, 8, wb.nn.Tanh(), wb.nn.Dense(3), wb.nn.Softmax()))
    values = [node.outputs[0].name for node in session._graph.nodes]
    for cut in (session.to_model, session.to_model().cut):
        assert cut(values[-2]).class_names == CLASSES
        assert cut(values[0]).class_names is None
        assert cut(values[0]).feature_names == list("abcdef")


def resumed(session, folder, format="safetensors"):
    session.save_checkpoint(folder / "run", format=format)
    (fresh := wb.TrainingSession(small_classifier())).load_checkpoint(folder / "run")
    return fresh


def reloaded(session, folder):
    session.export(folder / "model.onnx")
    return wb.TrainingSession(wb.load(folder / "model.onnx"))


def with_exported_weights(session, folder):
    session.export(folder / "model.onnx")
    (fresh := wb.TrainingSession(small_classifier())).load_checkpoint(folder / "model.onnx")
    return fresh


def export_with_checkpoint(session, folder):
    session.save_checkpoint(folder / "run")
    (fresh := reloaded(session, folder)).load_checkpoint(folder / "run")
    return fresh


HAND_OVERS = {
    "same": lambda session, _: session,
    "checkpoint": resumed,
    "ort": lambda session, folder: resumed(session, folder, "ort"),
    "export": reloaded,
    "weights": with_exported_weights,
    "both": export_with_checkpoint,
}


@pytest.mark.parametrize("hand_over", HAND_OVERS.values(), ids=HAND_OVERS)
def test_other_scaling_other_order_and_a_missing_class_are_brought_into_line(hand_over, tmp_path):
    first, some = trained(SCALED), NAMES != "=cedar"
    expected = first.evaluate((SCALED.x[some], SCALED.y[some]))
    session, frame = hand_over(first, tmp_path), FRAME[some].iloc[:, ::-1]
    raw = wb.data.load(frame, "kind")
    feeds = {"input": frame, "labels": SCALED.y[some]}
    pairs = [(x, frame.kind) for x in (frame.drop(columns="kind"), {"input": frame})]
    for data in (raw, raw.standardized(), frame, *pairs, feeds, [feeds], iter([feeds])):
        assert session.evaluate(data) == pytest.approx(expected, rel=1e-5)
    for feeds in (FRAME.iloc[:, ::-1], {"input": FEATURES.iloc[:, ::-1]}, SCALED):
        assert_close(answers(session, feeds), answers(first, SCALED.x))
        assert_close(answers(session.to_model(), feeds), answers(first, SCALED.x))
    assert_close(answers(session.to_model(), RAW), answers(first, SCALED.x))
    with pytest.raises(wb.WorkbenchError, match="'elm', which the training data lacks"):
        session.evaluate(FRAME.replace("ash", "elm"))


@pytest.mark.parametrize("scaled", [False, True])
def test_an_export_that_has_only_names_and_scaling_opens(scaled, tmp_path):
    """Without a scaling in its graph, it does not say what its weights were trained on."""
    (first := trained(SCALED if scaled else FRAME)).export(path := tmp_path / "model.onnx")
    stored = {x.key: x.value for x in onnx.load(path).metadata_props if x.key != "data_schema"}
    onnx.helper.set_model_props(proto := onnx.load(path), stored)
    session = wb.TrainingSession(wb.load(proto))
    assert session.evaluate(FRAME.iloc[:, ::-1]) == pytest.approx(first.evaluate(FRAME))
    expected = first.evaluate((SCALED.x, SCALED.y))
    assert session.evaluate(SCALED) == pytest.approx(expected, rel=1e-5)


def test_validation_data_gets_the_scaling_of_the_training_data():
    train, test = wb.data.load(FRAME).split(0.5)
    scaled, scores = train.standardized(), []
    for held_out in (test.standardized(like=scaled), test, test.standardized()):
        history = wb.TrainingSession(small_classifier()).fit(scaled, validation=held_out)
        scores.append(history.metrics[0]["val_loss"])
    assert scores == pytest.approx([scores[0]] * 3, rel=1e-5)


def test_a_model_that_scales_otherwise_refuses_a_checkpoint(tmp_path):
    trained(wb.data.load(FRAME[:20]).standardized()).save_checkpoint(tmp_path / "run")
    before = state_of(session := reloaded(trained(SCALED), tmp_path))
    with pytest.raises(wb.WorkbenchError, match="scaled otherwise"):
        session.load_checkpoint(tmp_path / "run")
    assert state_of(session) == before


def test_a_new_head_takes_the_scaling_of_a_checkpoint_but_not_its_classes(tmp_path):
    trained(SCALED).save_checkpoint(tmp_path / "run")
    session = wb.TrainingSession(small_classifier().replace_head(5))
    assert session.load_checkpoint(tmp_path / "run", strict=False).misshapen
    assert session.class_names is None
    assert_close(answers(session, FEATURES), answers(session, SCALED.x))


@pytest.mark.parametrize(
    "scaler",
    [
        "s = ai.onnx.ml.Scaler<offset = [100.0], scale = [0.05]>(input)",
        "c = Sub(input, mean) s = Div(c, std)",
    ],
)
def test_another_tools_scaler_is_not_applied_twice(scaler):
    text = f"(float[N, 6] input) => (float[N, 3] output) {{ {scaler} output = MatMul(s, w) }}"
    numbers = {"mean": RAW.mean(0), "std": RAW.std(0)} if "Sub" in scaler else {}
    session = wb.TrainingSession(wb.load(parse(text, w=floats(6, 3), **numbers)))
    assert session.evaluate(SCALED) == pytest.approx(session.evaluate((RAW, SCALED.y)), rel=1e-4)


def test_a_dataset_made_of_scaled_arrays_is_not_scaled_twice():
    session = trained(SCALED)
    with pytest.raises(wb.WorkbenchError, match="look standardized already"):
        session.evaluate(wb.data.Dataset(SCALED.x, SCALED.y))
    frame = FRAME.assign(side=np.resize(list("ghijklmnopqr"), 60))
    hot = wb.data.load(frame, "kind", categorical="side").standardized()
    with pytest.raises(wb.WorkbenchError, match="look standardized already"):
        trained(hot, dense(18, 3)).evaluate(wb.data.Dataset(hot.x, hot.y))
    assert session.evaluate((SCALED.x, NAMES)) == session.evaluate(SCALED)
    assert session.evaluate(wb.data.Dataset(RAW, SCALED.y)) == session.evaluate(SCALED)


def test_a_new_class_comes_after_the_old_ones():
    session = trained(wb.data.load(FRAME[NAMES != "=cedar"]))
    session.fit(FRAME, progress=False)
    assert session.to_model().class_names == ["ash", "birch", "=cedar"]
    assert session.evaluate(FRAME) == session.evaluate((RAW, (SCALED.y + 2) % 3))
    with pytest.raises(wb.WorkbenchError, match=r"'elm'.*replace_head\(4\)"):
        session.fit(FRAME.replace("ash", "elm"), progress=False)
    assert session.class_names == ["ash", "birch", "=cedar"]


def test_a_column_for_each_class_moves_with_its_name():
    marks = np.eye(3)[SCALED.y]
    session = trained(wb.data.Dataset(RAW, marks, class_names=CLASSES), loss="bce_with_logits")
    turned = wb.data.Dataset(RAW, marks[:, ::-1], class_names=CLASSES[::-1])
    assert session.evaluate(turned) == session.evaluate((RAW, marks))


def test_columns_whose_names_do_not_match_are_refused_unless_they_are_listed():
    session, other = trained(SCALED), FRAME.rename(columns=lambda name: f"{name} (cm)")
    calls = [
        lambda: session.predict(other),
        lambda: session.to_model().run(other),
        lambda: session.evaluate(wb.data.load(other)),
        lambda: session.fit(other),
    ]
    for call in calls:
        with pytest.raises(wb.WorkbenchError, match="Training had the features 'a', 'b'"):
            call()
    listed = wb.data.load(other, model=session, features=list(other)[:6])
    assert session.evaluate(listed) == session.evaluate(SCALED)
    assert_close(answers(session, pd.DataFrame(RAW)), answers(session, SCALED.x))


def test_a_file_may_lack_a_category_but_not_add_one():
    frame = FRAME[["a", "kind"]].assign(side=np.resize(["left", "mid", "right"], 60))
    data = wb.data.load(frame, "kind", categorical="side").standardized()
    session, some = trained(data, dense(4, 3)), (frame.side != "left").to_numpy()
    fewer = wb.data.load(frame[some], "kind", categorical="side")
    for form in (fewer, fewer.standardized(), frame[some]):
        expected = session.evaluate((data.x[some], data.y[some]))
        assert session.evaluate(form) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(wb.WorkbenchError, match="side=top"):
        session.evaluate(wb.data.load(frame.replace("mid", "top"), "kind", categorical="side"))


def test_a_runner_follows_a_checkpoint_that_is_loaded_under_it(tmp_path):
    source = trained(SCALED)
    source.save_checkpoint(tmp_path / "run")
    other = wb.data.load(FRAME[NAMES != "=cedar"].iloc[:, ::-1], "kind")
    runner = wb.Runner(session := wb.TrainingSession(small_classifier()), other)
    runner.step()
    session.load_checkpoint(tmp_path / "run")
    assert runner.step() == wb.Runner(source, other).step()
    assert session.feature_names == list("abcdef")


def test_data_that_was_never_trained_on_leaves_no_trace():
    wb.Runner(session := wb.TrainingSession(small_classifier()), wb.data.load(FRAME))
    session.fit(SCALED, progress=False)
    assert state_of(session) == state_of(trained(SCALED))


def test_a_refused_fit_and_an_idle_runner_do_not_reach_the_export(tmp_path):
    trained(SCALED, dense(6, 5)).save_checkpoint(tmp_path / "other")
    session = trained((SCALED.x, SCALED.y))
    with pytest.raises(wb.WorkbenchError, match="does not fit"):
        session.fit(SCALED, checkpoint=tmp_path / "other", resume=True)
    assert session.class_names is None
    wb.Runner(session, FRAME)
    assert_close(answers(session.to_model(data=SCALED), RAW), answers(session, SCALED.x))


def test_targets_go_by_name_and_no_other_column_stands_in():
    frame = FEATURES.assign(p=RAW[:, 0] / 100, q=-RAW[:, 1] / 100)
    session = trained(data := wb.data.load(frame, ["p", "q"]), dense(6, 2), loss="mse")
    turned = wb.data.load(frame, ["q", "p"])
    for form in (turned, (FEATURES, frame[["q", "p"]]), frame.iloc[:, ::-1]):
        assert session.evaluate(form) == pytest.approx(session.evaluate(data))
    with pytest.raises(wb.WorkbenchError, match="label 'kind', which the DataFrame lacks"):
        trained(SCALED).evaluate(FEATURES.assign(floor=SCALED.y))


def test_labels_that_could_be_names_or_class_numbers_are_refused():
    session = trained(data := wb.data.load(FEATURES.assign(label=SCALED.y + 1), classes=True))
    for y in (data.y, data.y + 1):
        assert session.evaluate(wb.data.Dataset(RAW, y)) == session.evaluate(data)
    with pytest.raises(wb.WorkbenchError, match="could be the classes of those names"):
        session.evaluate(wb.data.Dataset(RAW[data.y > 0], data.y[data.y > 0]))


def test_a_float16_model_takes_raw_features_as_float32_where_it_must(tmp_path):
    text = "(float16[N, 6] input) => (float16[N, 3] output) { output = MatMul(input, w) }"
    data = wb.data.Dataset(1000 * RAW, SCALED.y).standardized()
    session = trained(data, wb.load(parse(text, w=floats(6, 3).astype(np.float16))))
    session.export(path := tmp_path / "model.onnx")
    found = run_onnxruntime(path, {"input": 1000 * RAW})["output"]
    np.testing.assert_allclose(found, answers(session, data.x), atol=0.02)


def test_a_model_that_fills_gaps_itself_gets_them():
    text = """(float[N, 6] input) => (float[N, 3] output) {
        whole = ai.onnx.ml.Imputer<imputed_value_floats = [7.0], replaced_value_float = nan>(input)
        output = MatMul(whole, w) }"""
    gaps = FRAME.assign(b=FRAME.b.mask(FRAME.index == 1))
    model = trained(gaps, wb.load(parse(text, ml=True, w=floats(6, 3) / 100))).to_model()
    assert_close(answers(model, gaps), answers(model, gaps.fillna(7)))


def test_a_category_is_found_though_a_csv_file_drops_its_zeros(tmp_path):
    frame = FRAME[["a", "kind"]].assign(zip=np.resize(["02134", "10001"], 60))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    data = wb.data.load(frame, "kind", categorical="zip")
    np.testing.assert_array_equal(wb.data.load(tmp_path / "rows.csv", like=data).x, data.x)


def test_analysis_takes_a_table_alike_for_a_session_and_its_model():
    session, frame = trained(SCALED), FRAME.iloc[:, ::-1]
    expected = wb.analysis.predict(session, SCALED).accuracy
    for data in (frame, (frame, NAMES), SCALED):
        assert wb.analysis.predict(session.to_model(), data).accuracy == expected


def test_tables_train_as_their_arrays_do():
    data = wb.data.load(FRAME)
    expected = trained((data.x, data.y)).get_contiguous_parameters().tolist()
    for form in (FRAME, (FRAME.drop(columns="kind"), FRAME.kind), (RAW, NAMES)):
        assert trained(form).get_contiguous_parameters().tolist() == expected


@pytest.mark.parametrize("labels", [(1, 2), (-1, 1)])
def test_two_numbers_are_the_classes_of_one_sigmoid(labels):
    yes = RAW[:, 0] > 100
    data = wb.data.load(FEATURES.assign(label=np.array(labels)[yes.astype(int)]))
    session = trained(data, dense(6, 1, wb.nn.Sigmoid()), loss="bce_with_logits")
    assert session.class_names == [str(label) for label in labels]
    only_yes = wb.data.load(FEATURES[yes].assign(label=labels[1]))
    assert session.evaluate(only_yes) == session.evaluate((RAW[yes], np.ones(yes.sum())))


def test_unix_times_keep_their_digits_up_to_the_export(tmp_path):
    times = 1_700_000_000 + 10.0 * np.arange(12)[:, None]
    data = wb.data.Dataset(times, np.arange(12) % 2).standardized()
    assert_close(data.x, ((times - times.mean()) / times.std()).astype(np.float32))
    again = reloaded(session := trained(data, dense(1, 2)), tmp_path)
    runtime = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(runtime.run(None, {"input": times})[0], answers(session, data.x))
    assert again.evaluate(data) == pytest.approx(session.evaluate(data), rel=1e-5)
    again.fit(data, progress=False)


@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 8), 2), ((50, 3), 2), ((8, 8), 2), ((3, 100), 1), ((3, 9, 2), None)]
)
def test_sequences_are_standardized_by_feature(shape, axis):
    x, given = floats(200, *shape), None if axis else 2
    np.moveaxis(x, axis or 2, 0)[-1] *= 1000
    scaled = wb.data.Dataset(x, np.zeros(200, int)).standardized(axis=given).x
    by_feature = np.moveaxis(scaled, axis or 2, 0).reshape(shape[(axis or 2) - 1], -1)
    np.testing.assert_allclose(by_feature.std(1), 1, rtol=1e-3)


def random_table(random, classes, rows=48):
    """The same columns at each call, around other means."""
    table = pd.DataFrame({"side": np.resize(["left", "mid", "right"], rows)})
    for name, size in [("width", 1), ("mass", 1e3), ("share", 1e-2)]:
        table[name] = (size * (5 * random.uniform() + random.normal(size=rows))).astype("f4")
    return table.assign(kind=random.permutation(np.resize(classes, rows)))


@pytest.mark.parametrize("seed", range(8))
def test_onnxruntime_on_raw_rows_gives_the_sessions_answers_all_the_way(seed, tmp_path):
    random, path = np.random.default_rng(seed), tmp_path / "model.onnx"
    words = random.permutation(["ash", "birch", "cedar", "elm", "fir"]).tolist()
    model = dense(6, 8, wb.nn.Tanh(), wb.nn.Dense(5))

    def fit(session, classes, **options):
        table = random_table(random, classes)
        table.iloc[:, random.permutation(5)].to_csv(tmp_path / "rows.csv", index=False)
        order = random.permutation(classes).tolist()
        data = wb.data.load(tmp_path / "rows.csv", "kind", categorical="side", classes=order)
        train, test = data.split(0.75, seed, scale=bool(random.integers(3)))
        session.fit(train, validation=test, progress=False, **options)
        return table, data

    def check(session, table, data):
        session.export(path)
        stored = {item.key: json.loads(item.value) for item in onnx.load(path).metadata_props}
        assert stored["class_names"][:3] == first_classes
        columns = pd.get_dummies(table.drop(columns="kind"), prefix_sep="=")
        raw = columns[stored["feature_names"]].to_numpy("f4")
        scores = run_onnxruntime(path, {"input": raw})["output"]
        np.testing.assert_allclose(answers(session, table), scores, atol=1e-4)
        labels = [stored["class_names"].index(kind) for kind in table.kind]
        losses = np.log(np.exp(scores).sum(1)) - scores[np.arange(len(raw)), labels]
        assert session.evaluate(data)["loss"] == pytest.approx(losses.mean(), abs=1e-4)
        return scores

    session = wb.TrainingSession(model)
    first = fit(session, words[:3], checkpoint=tmp_path / "run")
    first_classes = first[1].class_names
    scores = check(session, *first)

    (session := wb.TrainingSession(model)).load_checkpoint(tmp_path / "run")
    np.testing.assert_array_equal(check(session, *first), scores)

    session = wb.TrainingSession(model)
    second = fit(session, words[1:4], checkpoint=tmp_path / "run", resume=True, epochs=2)
    assert session.class_names[3:] == words[3:4]
    scores = check(session, *second)

    session = wb.TrainingSession(wb.load(path.read_bytes()))
    np.testing.assert_array_equal(check(session, *second), scores)
    third = fit(session, [words[0], words[4]])
    assert session.class_names[3:] == words[3:]
    for each in (first, second, third):
        check(session, *each)
