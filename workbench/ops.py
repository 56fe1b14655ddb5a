"""The vocabulary for your own losses and operators. All of it compiles and differentiates.

A `Tensor` also has `+ - * / ** @`, `< <= > >=`, indexing, `.sum()`, `.mean()`, `.T`, `.shape` and
`.dtype`. Operands broadcast as in NumPy, but must have one type; a Python number takes that of the
tensor beside it.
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
    return reductions.Sum.of(x, axes_of(axis), keepdims=keepdims)


def mean(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return reductions.mean(x, axes_of(axis), keepdims=keepdims)


def max(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return reductions.Max.of(x, axes_of(axis), keepdims=keepdims)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return _softmax.softmax(x, axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return _softmax.log_softmax(x, axis)
