"""The distances between two sets of rows, for scikit-learn's neighbours and Gaussian processes."""

from workbench.operators.operands import require_choice, require_shape
from workbench.operators.ort.registration import ort_operator
from workbench.primitives import elementwise as ew
from workbench.primitives.reductions import SumSquares
from workbench.primitives.tensor import Tensor


@ort_operator("CDist")
def cdist(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    require_choice("metric", metric, ["euclidean", "sqeuclidean"])
    for name, x in {"A": a, "B": b}.items():
        require_shape(name, x, (x.shape[0], a.shape[-1]))
    norms = SumSquares.of(a, [1], keepdims=True) + SumSquares.of(b, [1])
    squares = ew.relu(norms - 2 * (a @ b.T))  # rounding can leave a little less than 0
    if metric == "sqeuclidean":
        return squares
    is_zero = ew.equal(squares, 0)  # where the root's slope is infinite
    return ew.where(is_zero, 0, ew.sqrt(ew.where(is_zero, 1, squares)))
