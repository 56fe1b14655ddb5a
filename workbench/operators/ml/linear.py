"""Linear models. Inputs after the first replace the attributes; see `graph/parameters/linear_models.py`."""

from collections.abc import Sequence

from workbench.operators.ml.attributes import as_matrix, as_rows, ml_operator, one_list
from workbench.operators.ml.scores import best_labels, binary_labels, both_classes, transformed
from workbench.primitives.elementwise import cast
from workbench.primitives.tensor import Tensor, constant


def linear_scores(
    x: Tensor,
    coefficients: Sequence[float],
    intercepts: Sequence[float],
    count: int,
    lifted: Sequence[Tensor] = (),
) -> Tensor:
    """`count` scores for each sample."""
    x = as_rows(x)
    if lifted:
        weights, *bias = (cast(tensor, x.dtype) for tensor in lifted)
        if weights.shape[1] != x.shape[1]:
            as_matrix("coefficients", coefficients, count, x.shape[1], x.dtype)  # which refuses
        scores = sum(bias, x @ weights.T)
        return scores if scores.shape[1] == count else both_classes(scores, is_probability=False)
    scores = x @ constant(as_matrix("coefficients", coefficients, count, x.shape[1], x.dtype).T)
    if not intercepts:
        return scores
    return scores + constant(as_matrix("intercepts", intercepts, 1, count, x.dtype))


@ml_operator("LinearRegressor", since=1)
def linear_regressor(
    x: Tensor,
    *lifted: Tensor,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    return transformed(linear_scores(x, coefficients, intercepts, targets, lifted), post_transform)


@ml_operator("LinearClassifier", since=1)
def linear_classifier(
    x: Tensor,
    *lifted: Tensor,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,  # says how the model was trained, which post_transform accounts for
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    labels = one_list("class labels", ints=classlabels_ints, strings=classlabels_strings)
    count = len(intercepts) or len(coefficients) // as_rows(x).shape[1]
    scores = linear_scores(x, coefficients, intercepts, count, lifted)
    if count == 1 and len(labels) == 2:
        # The specification is silent here. Untransformed, the pair is ONNX Runtime's (1 - s, s).
        pair = both_classes(scores, is_probability=post_transform in ("NONE", "PROBIT"))
        return binary_labels(scores > 0, labels), transformed(pair, post_transform)
    return best_labels(scores, labels), transformed(scores, post_transform)
