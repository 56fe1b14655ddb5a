"""Linear models and support vector machines."""

import numpy as np
import pytest

import workbench as wb
from tests.operators.ml import assert_matches_onnxruntime, ml_proto, run
from tests.support import assert_close, floats
from workbench.errors import ModelError

X = floats(30, 3)
CLASSIFIER = (np.int64, np.float32)
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


def numbers(count, seed=0):
    return floats(count, seed=seed).tolist()


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
def test_linear_models_match_onnxruntime(transform):
    weights = {"coefficients": numbers(9), "intercepts": numbers(3), "post_transform": transform}
    assert_matches_onnxruntime("LinearRegressor", X, targets=3, **weights)
    for label, labels in [
        (np.int64, {"classlabels_ints": [7, 2, 4]}),
        (object, {"classlabels_strings": ["c", "a", "b"]}),
    ]:
        outputs = (label, np.float32)
        assert_matches_onnxruntime("LinearClassifier", X, outputs=outputs, **weights, **labels)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_a_binary_classifier_with_one_score_gives_two(transform):
    assert_matches_onnxruntime(
        "LinearClassifier",
        X,
        outputs=CLASSIFIER,
        coefficients=numbers(3),
        intercepts=[0.2],
        classlabels_ints=[3, 5],
        post_transform=transform,
    )


def test_softmax_zero_leaves_zeros_out():
    x, identity = np.float32([[0, 1, 1], [0, 0, 0]]), np.eye(3).ravel().tolist()
    (y,) = run(
        "LinearRegressor", x, coefficients=identity, targets=3, post_transform="SOFTMAX_ZERO"
    )
    assert y.tolist() == [[0, 0.5, 0.5], [0, 0, 0]]


def test_probit_is_the_quantile_of_the_normal_distribution():
    x = np.float32([[0], [0.5], [0.975], [2]])
    (y,) = run("LinearRegressor", x, coefficients=[1.0], post_transform="PROBIT")
    assert_close(y, np.float32([[-np.inf], [0], [1.959964], [np.nan]]))


def test_a_linear_model_passes_gradients_to_its_input():
    model = wb.load(ml_proto("LinearRegressor", [X], coefficients=[1.0, 2, 3]))
    assert model.gradients(X[:1], [[1.0]])["x0"].tolist() == [[1, 2, 3]]


def test_the_wrong_number_of_features_is_refused():
    with pytest.raises(ModelError, match="coefficients has 4 values"):
        run("LinearRegressor", X, coefficients=numbers(4))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vector_regression_matches_onnxruntime(kernel, one_class):
    assert_matches_onnxruntime(
        "SVMRegressor",
        X,
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3],
        n_supports=4,
        support_vectors=numbers(12),
        coefficients=numbers(4),
        rho=[0.1],
        one_class=one_class,
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("counts", [[2, 3], [2, 1, 3, 2]])
@pytest.mark.parametrize("probabilities", [False, True])
def test_support_vector_classification_matches_onnxruntime(kernel, counts, probabilities):
    classes, vectors = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    platt = {"prob_a": numbers(pairs, 1), "prob_b": numbers(pairs, 2)} if probabilities else {}
    assert_matches_onnxruntime(
        "SVMClassifier",
        X,
        outputs=CLASSIFIER,
        classlabels_ints=[9, 4, 6, 1][:classes],
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 2],
        vectors_per_class=counts,
        support_vectors=numbers(3 * vectors),
        coefficients=numbers((classes - 1) * vectors),
        rho=numbers(pairs),
        **platt,
    )


def test_machines_without_support_vectors_are_linear():
    common = {"rho": [0.1], "kernel_params": [0.0, 0, 0]}
    assert_matches_onnxruntime("SVMRegressor", X, coefficients=numbers(3), **common)
    common |= {"classlabels_ints": [1, 2, 3], "outputs": CLASSIFIER}
    assert_matches_onnxruntime("SVMClassifier", X, coefficients=numbers(9), **common)
