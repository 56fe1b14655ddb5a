"""Classifiers in the form that skl2onnx gives them: a label, and a map of probabilities."""

import numpy as np
import onnx
import pandas as pd
import pytest

import workbench as wb
from tests.support import assert_close, floats, ints, parse, run_onnxruntime

X, W = floats(60, 3), floats(3, 3)


def listed(values):
    return "[" + ", ".join(f'"{x}"' if isinstance(x, str) else repr(x) for x in values) + "]"


def classifier(body, classes, /, inputs="float[N, 3] X", **tensors):
    named = isinstance(classes[0], str)
    labels = f"classlabels_{'strings' if named else 'int64s'} = {listed(classes)}"
    kind = "string" if named else "int64"
    outputs = f"{kind}[N] label, seq(map({kind}, float)) chances"
    body = body.replace("LABELS", labels.replace("int64s", "ints"))
    text = f"({inputs}) => ({outputs}) {{ {body} chances = ai.onnx.ml.ZipMap<{labels}>(p) }}"
    proto = parse(text, ml=True, **tensors)
    proto.producer_name = "skl2onnx"
    return proto


def linear(classes, source="X", before="", **options):
    rows, biases = (
        (np.stack([-W[0], W[0]]), [-0.5, 0.5]) if len(classes) == 2 else (W, [0.1, 0.2, 0.3])
    )
    numbers = f"coefficients = {listed(rows.ravel().tolist())}, intercepts = {listed(biases)}"
    transform = "LOGISTIC" if len(classes) == 2 else "SOFTMAX"
    body = f"""{before} label, s = ai.onnx.ml.LinearClassifier<LABELS, {numbers},
        post_transform = "{transform}">({source}) p = """
    body += "Identity(s)" if len(classes) == 2 else 'ai.onnx.ml.Normalizer<norm = "L1">(s)'
    return classifier(body, classes, **options)


def perceptron(classes):
    ending = (
        "s = Sigmoid(z) q = Sub(one, s) p = Concat<axis = 1>(q, s)"
        if len(classes) == 2
        else "p = Softmax(z)"
    )
    body = f"""t = MatMul(X, transform_matrix) a = MatMul(t, coefficient)
        z = Add(a, intercepts) {ending}
        best = ArgMax<axis = 1>(p) found = ai.onnx.ml.ArrayFeatureExtractor(classes, best)
        label = Reshape(found, flat)"""
    width = 1 if len(classes) == 2 else 3
    tensors = {"transform_matrix": W.T, "coefficient": W[:, :width], "intercepts": W[:1, :width]}
    table = np.array(classes, object if isinstance(classes[0], str) else np.int64)
    return classifier(body, classes, **tensors, classes=table, one=np.float32(1), flat=ints(-1))


def judged(model, labels):
    said, chances = run_onnxruntime(model, {"X": X}).values()
    loss = -np.mean(
        [np.log(row[label]) for row, label in zip(chances, labels.tolist(), strict=True)]
    )
    return pytest.approx({"loss": loss, "accuracy": np.mean(said == labels)}, 1e-4)


@pytest.mark.parametrize("make", [linear, perceptron])
@pytest.mark.parametrize(
    "classes", [[0, 1, 2], [1, 2], [7, 3, 5], ["dog", "cat", "ant"], ["no", "yes"]]
)
def test_it_trains_on_its_own_labels_and_keeps_its_form(make, classes, tmp_path):
    proto, labels = make(classes), np.array(classes)[X[:, : len(classes)].argmax(1)]
    session = wb.TrainingSession(wb.load(proto), optimizer=wb.Adam(lr=0.1))
    assert session.evaluate((X, labels)) == judged(proto, labels)
    session.step({"X": X, "labels": labels})
    session.fit((X, labels), epochs=60, progress=False)
    session.export(path := tmp_path / "trained.onnx")
    assert (results := session.evaluate((X, labels))) == judged(path, labels)
    assert results["accuracy"] > 0.85
    assert wb.analysis.predict(session, (X, labels)).accuracy == results["accuracy"]

    export = onnx.load(path)
    onnx.checker.check_model(export, full_check=True)
    assert export.graph.output == proto.graph.output
    assert sorted(map(str, (n.input for n in export.graph.node))) == sorted(
        map(str, (n.input for n in proto.graph.node))
    )
    assert "transform_matrix" not in [n for n, p in session.parameters.items() if p.trainable]


@pytest.mark.parametrize("classes", [[7, 3, 5], ["dog", "cat", "ant"]])
def test_a_table_gets_the_models_class_numbers(classes):
    proto, labels = linear(classes), np.array(classes)[X.argmax(1)]
    session = wb.TrainingSession(model := wb.load(proto))
    table = pd.DataFrame(X, columns=list("abc")).assign(label=labels)
    for data in (wb.data.load(table), wb.data.load(table, model=model)):
        assert session.evaluate(data) == judged(proto, labels)


@pytest.mark.parametrize(("classes", "wrong"), [([1, 2], 0), (["no", "yes"], "maybe")])
def test_a_label_that_the_model_lacks_is_refused(classes, wrong):
    session = wb.TrainingSession(wb.load(linear(classes)))
    with pytest.raises(wb.WorkbenchError, match=f"{wrong}.*model's.*replace_head"):
        session.fit((X, np.array([*classes, wrong] * 20)), progress=False)


def test_a_pipeline_with_an_input_for_each_column_takes_a_frame():
    before = """numbers = Concat<axis = 1>(a, b) n = Reshape(numbers, three)
        hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["u"]>(c)
        j = Concat<axis = 2>(n, hot) f = Flatten(j)"""
    inputs = "float[N, 1] a, float[N, 1] b, string[N, 1] c"
    proto = linear([0, 1, 2], "f", before, inputs=inputs, three=ints(-1, 1, 2))
    frame = pd.DataFrame({"c": np.where(X[:, 2] > 0, "u", "v"), "a": X[:, 0], "b": X[:, 1]})
    session = wb.TrainingSession(wb.load(proto), optimizer=wb.Adam(lr=0.1))
    session.fit((frame, 1 * (X[:, 2] > 0)), epochs=40, progress=False)
    assert session.evaluate((frame, 1 * (X[:, 2] > 0)))["accuracy"] > 0.95


@pytest.mark.parametrize("make", [linear, perceptron])
def test_a_new_head_gives_probabilities_in_place_of_the_old_labels(make):
    (chances,) = wb.load(make(["no", "yes"])).replace_head(4).run(X).values()
    assert chances.shape == (60, 4)
    assert_close(chances.sum(1), np.ones(60, "f"))
