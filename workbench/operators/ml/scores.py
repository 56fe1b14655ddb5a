"""Turns a model's raw scores into its outputs: transformed scores, and labels."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array
from workbench.operators.ml.attributes import choose
from workbench.primitives.elementwise import cast, equal, sigmoid, where
from workbench.primitives.indexing import gather
from workbench.primitives.movement import concatenate, reshape
from workbench.primitives.opaque import in_numpy
from workbench.primitives.reductions import ArgMax
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import Tensor, constant


def _softmax_of_nonzero(scores: Tensor) -> Tensor:
    zero = equal(scores, 0)
    return where(zero, 0, softmax(where(zero, -np.inf, scores), -1))


def _normal_quantiles(p: Array) -> Array:
    quantiles = np.select([p == 0, p == 1], [-np.inf, np.inf], np.nan)
    inside = (p > 0) & (p < 1)
    quantiles[inside] = list(map(NormalDist().inv_cdf, p[inside].tolist()))
    return quantiles


# In the order of TreeEnsemble's numbers for them.
TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: softmax(scores, -1),
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": lambda p: in_numpy(_normal_quantiles, p, shape=p.shape, dtype=p.dtype),
}


def transformed(scores: Tensor, post_transform: str) -> Tensor:
    return cast(choose("post_transform", post_transform, TRANSFORMS)(scores), FLOAT32)


def best_labels(scores: Tensor, labels: Array) -> Tensor:
    """The label of each row's greatest score; at a tie, the first."""
    if scores.shape[1] != len(labels):
        raise ValueError(f"it has {len(labels)} labels, but scores {scores.shape[1]} classes")
    return gather(constant(labels), ArgMax.of(scores, [1]), 0)


def both_classes(score: Tensor, *, is_probability: bool) -> Tensor:
    """A binary model scores only its second class. This puts the first one's score before it."""
    return concatenate([1 - score if is_probability else -score, score], 1)


def binary_labels(is_second: Tensor, labels: Array) -> Tensor:
    return gather(constant(labels), reshape(cast(is_second, INT64), is_second.shape[:1]), 0)
