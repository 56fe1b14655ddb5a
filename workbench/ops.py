"""Functions of `Tensor`s for your own losses and operators, which broadcast as in NumPy. All but
`in_numpy` run natively and train.

`abs`, `exp`, `log`, `relu`, `sigmoid`, `softplus`, `sqrt` and `tanh` act on each element of one
tensor, and `equal`, `maximum` and `minimum` on those of two.

A `Tensor` also has `+ - * / ** @`, `< <= > >=`, indexing, `.sum()`, `.mean()`, `.T`, `.shape` and
`.dtype`. Operands broadcast as in NumPy, but must have one type; a Python number takes that of the
tensor beside it.

>>> def log_loss(output, labels):
...     return wb.ops.log(1 + (output - labels) ** 2).mean()
>>> wb.TrainingSession(model, loss=log_loss).step({"input": [[0, 1]], "labels": [[1.0, 0.0]]})
"""

from workbench.primitives import elementwise, reductions
from workbench.primitives import softmax as _softmax
from workbench.primitives.elementwise import cast, clip, where
from workbench.primitives.indexing import gather
from workbench.primitives.movement import concatenate, reshape, transpose
from workbench.primitives.opaque import in_numpy
from workbench.primitives.tensor import Axis, Tensor, axes_of, constant

__all__ = [
    "abs",
    "cast",
    "clip",
    "concatenate",
    "constant",
    "equal",
    "exp",
    "gather",
    "in_numpy",
    "log",
    "log_softmax",
    "max",
    "maximum",
    "mean",
    "minimum",
    "relu",
    "reshape",
    "sigmoid",
    "softmax",
    "softplus",
    "sqrt",
    "sum",
    "tanh",
    "transpose",
    "where",
]

abs = elementwise.absolute
equal = elementwise.equal
exp = elementwise.exp
log = elementwise.log
maximum = elementwise.maximum
minimum = elementwise.minimum
relu = elementwise.relu
sigmoid = elementwise.sigmoid
softplus = elementwise.softplus
sqrt = elementwise.sqrt
tanh = elementwise.tanh


def sum(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The sum along `axis`, or of all elements."""
    return reductions.Sum.of(x, axes_of(axis), keepdims=keepdims)


def mean(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The mean along `axis`, or of all elements."""
    return reductions.mean(x, axes_of(axis), keepdims=keepdims)


def max(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The largest element along `axis`, or of all."""
    return reductions.Max.of(x, axes_of(axis), keepdims=keepdims)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Probabilities along `axis`, in proportion to exp(x)."""
    return _softmax.softmax(x, axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, computed without overflow."""
    return _softmax.log_softmax(x, axis)
