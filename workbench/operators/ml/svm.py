"""Support vector machines, in LIBSVM's layout."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from workbench.arrays import FLOAT32, Array
from workbench.operators.ml.attributes import as_matrix, as_rows, choose, ml_operator, one_list
from workbench.operators.ml.linear import linear_scores
from workbench.operators.ml.scores import best_labels, both_classes, transformed
from workbench.primitives.elementwise import cast, clip, exp, power, sigmoid, tanh, where
from workbench.primitives.opaque import in_numpy
from workbench.primitives.reductions import SumSquares
from workbench.primitives.tensor import Tensor, constant

# LIBSVM's limits, so that the probabilities are those of the library that trained the model.
_LEAST_PROBABILITY = 1e-7
_COUPLING_TOLERANCE = 0.005
_COUPLING_ROUNDS = 100


def _kernel(
    x: Tensor, support_vectors: Sequence[float], count: int, kind: str, params: Sequence[float]
) -> Tensor:
    """(samples, support vectors), in float64: the terms of a decision nearly cancel."""
    x = cast(as_rows(x), np.float64)
    vectors = constant(as_matrix("support_vectors", support_vectors, count, x.shape[1], x.dtype))
    gamma, coef0, degree = params or (0.0, 0.0, 0.0)
    products = x @ vectors.T

    def radial() -> Tensor:
        squares = SumSquares.of(x, [1], keepdims=True) + SumSquares.of(vectors, [1])
        return exp(-gamma * clip(squares - 2 * products, 0, None))

    kernels: dict[str, Callable[[], Tensor]] = {
        "LINEAR": lambda: products,
        "POLY": lambda: power(gamma * products + coef0, constant(degree, x.dtype)),
        "RBF": radial,
        "SIGMOID": lambda: tanh(gamma * products + coef0),
    }
    return choose("kernel_type", kind, kernels)()


@ml_operator("SVMRegressor", since=1)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Sequence[float] = (),
) -> Tensor:
    if n_supports:
        x = _kernel(x, support_vectors, n_supports, kernel_type, kernel_params)
    scores = linear_scores(x, coefficients, rho, 1)
    return transformed(where(scores > 0, 1, -1) if one_class else scores, post_transform)


@ml_operator("SVMClassifier", since=1)
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Tensor, Tensor]:
    labels = one_list("class labels", ints=classlabels_ints, strings=classlabels_strings)
    classes, count = len(labels), sum(vectors_per_class)
    if not count:
        intercepts = [*rho] * classes if len(rho) == 1 else rho
        scores = linear_scores(x, coefficients, intercepts, classes)
        return best_labels(scores, labels), transformed(scores, post_transform)

    pairs = classes * (classes - 1) // 2
    if len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise ValueError(f"vectors_per_class needs a count for each of the {classes} classes")
    kernel = _kernel(x, support_vectors, count, kernel_type, kernel_params)

    def per_pair(name: str, values: Sequence[float]) -> Tensor:
        return constant(as_matrix(name, values, 1, pairs, kernel.dtype))

    offsets = per_pair("rho", rho)
    duals = as_matrix("coefficients", coefficients, classes - 1, count, kernel.dtype)
    decisions = kernel @ constant(_weights_by_pair(duals, vectors_per_class)) + offsets
    if prob_a:
        wins = sigmoid(-(decisions * per_pair("prob_a", prob_a) + per_pair("prob_b", prob_b)))
        couple = partial(_coupled_probabilities, classes=classes)
        scores = in_numpy(couple, wins, shape=(wins.shape[0], classes), dtype=wins.dtype)
    else:
        scores = both_classes(decisions, is_probability=False) if classes == 2 else decisions
    return best_labels(_votes(decisions, classes), labels), transformed(scores, post_transform)


def _weights_by_pair(duals: Array, vectors_per_class: Sequence[int]) -> Array:
    """(support vectors, pairs of classes). A vector counts only in the pairs of its own class."""
    classes = len(vectors_per_class)
    first, second = np.triu_indices(classes, 1)
    owner = np.repeat(np.arange(classes), vectors_per_class)[:, None]
    return np.select([owner == first, owner == second], [duals[second - 1].T, duals[first].T])


def _votes(decisions: Tensor, classes: int) -> Tensor:
    """How many of its pairs each class wins. A positive decision is for the first of the two."""
    first, second = (np.eye(classes, dtype=FLOAT32)[side] for side in np.triu_indices(classes, 1))
    return cast(decisions > 0, FLOAT32) @ constant(first - second) + constant(second.sum(0))


def _coupled_probabilities(wins: Array, classes: int) -> Array:
    """Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng (2004)."""
    first, second = np.triu_indices(classes, 1)
    wins = wins.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    beats = np.zeros((len(wins), classes, classes))
    beats[:, first, second], beats[:, second, first] = wins, 1 - wins
    quadratic = -beats * beats.transpose(0, 2, 1)
    quadratic[:, range(classes), range(classes)] = np.square(beats).sum(1)

    probabilities = np.full((len(wins), classes), 1 / classes)
    for _ in range(_COUPLING_ROUNDS):
        slopes, objective = _slopes(quadratic, probabilities)
        unsettled = np.abs(slopes - objective[:, None]).max(1) >= _COUPLING_TOLERANCE / classes
        if not unsettled.any():
            break
        q, p = quadratic[unsettled], probabilities[unsettled]
        for index in range(classes):
            slopes, objective = _slopes(q, p)
            p[:, index] += (objective - slopes[:, index]) / q[:, index, index]
            p /= p.sum(1, keepdims=True)
        probabilities[unsettled] = p
    probabilities[np.isnan(wins).any(1)] = np.nan
    return probabilities


def _slopes(quadratic: Array, probabilities: Array) -> tuple[Array, Array]:
    """Qp and pᵀQp for each sample. At the solution, every element of the one equals the other."""
    slopes = np.einsum("nij,nj->ni", quadratic, probabilities)
    return slopes, (probabilities * slopes).sum(1)
