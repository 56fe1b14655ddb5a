import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.operators.ml import assert_matches_onnxruntime, map_type, ml_proto, run, texts
from tests.support import assert_close, floats, ints, run_onnxruntime
from workbench.errors import FeedError, ModelError

X = floats(4, 3)
HOLES = np.float32([[np.nan, 0, 1], [2, np.nan, 0]])
WORDS = texts("b", "é", "?", "a")
CATEGORIES = ["a", "b", "é"]
PAIRS = {"cats_strings": CATEGORIES, "cats_int64s": [7, 2, 1]}

# Operator, inputs, the output's type, attributes.
CASES = [
    ("Scaler", [X], np.float32, {"offset": [1.0, 2, 3], "scale": [0.5, 2, -1]}),
    ("Scaler", [ints(1, 2)], np.float32, {"offset": [0.5], "scale": [3.0]}),
    ("Scaler", [np.float64(X)], np.float32, {"offset": [0.5], "scale": [3.0]}),
    *[
        ("Normalizer", [x], np.float32, {"norm": norm})
        for norm in ("MAX", "L1", "L2")
        for x in (X * np.float32([[0], [1], [1], [1]]), ints(3, -4))
    ],
    ("Binarizer", [X], np.float32, {"threshold": 0.2}),
    ("Imputer", [HOLES], np.float32, {"imputed_value_floats": [7.0]}),
    (
        "Imputer",
        [HOLES],
        np.float32,
        {"imputed_value_floats": [7.0, 8, 9], "replaced_value_float": np.nan},
    ),
    ("Imputer", [ints(1, 2)], np.int64, {"imputed_value_int64s": [9], "replaced_value_int64": 2}),
    ("ArrayFeatureExtractor", [floats(2, 3, 4), ints(3, 0)], np.float32, {}),
    ("ArrayFeatureExtractor", [WORDS, ints(3, 0)[:, None]], object, {}),
    ("FeatureVectorizer", [X, -X, 2 * X], np.float32, {"inputdimensions": [3, 2, 5]}),
    ("FeatureVectorizer", [ints(1, 2)], np.float32, {"inputdimensions": [2]}),
    ("CategoryMapper", [WORDS], np.int64, {**PAIRS, "default_int64": -5}),
    ("CategoryMapper", [ints(1, 3, 7)], object, {**PAIRS, "default_string": "none"}),
    ("LabelEncoder", [WORDS], np.int64, {"version": 1, "classes_strings": CATEGORIES}),
    ("LabelEncoder", [ints(2, 5)], object, {"version": 1, "classes_strings": CATEGORIES}),
    ("LabelEncoder", [WORDS], np.float32, {"keys_strings": ["a"], "values_floats": [1.5]}),
    ("LabelEncoder", [ints(4, 5)], object, {"keys_int64s": [5], "values_strings": ["five"]}),
    (
        "LabelEncoder",
        [HOLES],
        np.int64,
        {"version": 4, "keys_floats": [np.nan, 2], "values_int64s": [4, 5]},
    ),
    (
        "LabelEncoder",
        [WORDS],
        np.int16,
        {
            "version": 4,
            "keys_strings": CATEGORIES,
            "values_tensor": numpy_helper.from_array(np.int16([3, 2, 1])),
            "default_tensor": numpy_helper.from_array(np.int16([42])),
        },
    ),
    ("OneHotEncoder", [WORDS.reshape(2, 2)], np.float32, {"cats_strings": CATEGORIES}),
    ("OneHotEncoder", [np.float32([1.7, -2.5, 9])], np.float32, {"cats_int64s": [1, -2, 0]}),
]


@pytest.mark.parametrize(("name", "inputs", "output", "attributes"), CASES)
def test_results_match_onnxruntime(name, inputs, output, attributes):
    assert_matches_onnxruntime(name, *inputs, outputs=[output], **attributes)


def test_the_last_of_a_repeated_key_counts():
    (y,) = run("LabelEncoder", ints(1), [np.int64], keys_int64s=[1, 1], values_int64s=[4, 5])
    assert y.tolist() == [5]


def test_an_unknown_category_is_named_when_zeros_are_not_allowed():
    with pytest.raises(FeedError, match=r"no category '\?'. Use one of 'a'"):
        run("OneHotEncoder", WORDS, cats_strings=CATEGORIES, zeros=0)
    with pytest.raises(FeedError, match="no category 3"):
        run("OneHotEncoder", ints(1, 3), cats_int64s=[1, 2], zeros=0)


def test_a_scale_that_does_not_fit_the_features_is_refused():
    with pytest.raises(ModelError, match="scale has 2 values"):
        run("Scaler", X[:, :1], offset=[0.0], scale=[1.0, 2.0])


def test_a_row_of_zeros_has_a_finite_gradient_through_the_normalizer():
    x = np.zeros((1, 3), np.float32)
    model = wb.load(ml_proto("Normalizer", [x], norm="L2"))
    assert_close(model.gradients(x, x + 1)["x0"], x + 1)


@pytest.mark.parametrize(
    ("key", "labels"),
    [
        (TensorProto.STRING, {"classlabels_strings": CATEGORIES}),
        (TensorProto.INT64, {"classlabels_int64s": [1, 5, 9]}),
    ],
)
def test_zip_map_gives_dicts_of_python_floats(key, labels):
    proto = ml_proto("ZipMap", [X], [helper.make_sequence_type_proto(map_type(key))], **labels)
    model = wb.load(proto)
    for x in (X, X[:1], X[1:2]):
        assert model.run(x) == run_onnxruntime(proto, {"x0": x})
    assert {type(score) for score in model.run(X)["y0"][0].values()} == {float}


@pytest.mark.parametrize(
    ("name", "feed", "output", "attributes"),
    [
        ("DictVectorizer", {"b": 0.1, "z": 2.0}, np.float32, {"string_vocabulary": CATEGORIES}),
        ("DictVectorizer", {5: 0.1}, np.float32, {"int64_vocabulary": [9, 5]}),
        ("CastMap", {2: 1.5, 0: -2.7}, np.float32, {}),
        ("CastMap", {2: 1.5, 0: -2.7}, object, {"cast_to": "TO_STRING"}),
        (
            "CastMap",
            {2: -2.7},
            np.int64,
            {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 4},
        ),
    ],
)
def test_maps_become_a_row_as_in_onnxruntime(name, feed, output, attributes):
    key = TensorProto.STRING if "string_vocabulary" in attributes else TensorProto.INT64
    proto = ml_proto(name, [map_type(key)], [output], **attributes)
    assert_close(wb.load(proto).run({"x0": feed}), run_onnxruntime(proto, {"x0": feed}))


def test_a_sparse_key_beyond_the_length_is_refused():
    proto = ml_proto("CastMap", [map_type(TensorProto.INT64)], map_form="SPARSE", max_map=2)
    with pytest.raises(ModelError, match="key 2, but max_map is 2"):
        wb.load(proto).run({"x0": {2: 1.0}})
