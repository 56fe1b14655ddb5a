"""Dense layers and dropout."""

from workbench.arrays import BOOL
from workbench.operators.mode import mode
from workbench.operators.operands import present
from workbench.operators.registry import operator
from workbench.primitives.elementwise import cast, where, widen, widen_to_float
from workbench.primitives.movement import broadcast_to, full
from workbench.primitives.randomness import coin_flips
from workbench.primitives.tensor import ShapeError, Tensor

operator("MatMul", since=1)(lambda a, b: a @ b)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else factor * x


@operator("Gemm", since=1)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,  # before opset 7; it only allowed what is now always allowed
) -> Tensor:
    if b.ndim != 2:
        raise ShapeError(f"the second operand must be a matrix, but has shape {b.shape}")
    # Among integers, a factor of 0.5 would become 0.
    wide = widen_to_float if alpha % 1 or beta % 1 else widen
    left, right = wide(a.T if transA and a.ndim > 1 else a), wide(b.T if transB else b)
    product = _scaled(left @ right, alpha)
    if beta and (c := present(c)) is not None:
        product = product + broadcast_to(_scaled(wide(c), beta), product.shape)
    return cast(product, a.dtype)


def _drop(x: Tensor, ratio: float) -> tuple[Tensor, Tensor]:
    if not ratio:
        return x, full(x.shape, True, BOOL)
    if not 0 < ratio < 1:
        raise ValueError(f"the ratio must be at least 0 and below 1, but is {ratio}")
    kept = coin_flips(mode().next_key(), x.shape, 1 - ratio)
    return where(kept, x * (1 / (1 - ratio)), 0), kept


@operator("Dropout", since=1)
def dropout_1(
    x: Tensor, *, ratio: float = 0.5, is_test: int = 0, consumed_inputs: object = None
) -> tuple[Tensor, Tensor]:
    y, kept = _drop(x, ratio if mode().trains and not is_test else 0)
    return y, cast(kept, x.dtype)


# From opset 7 to 11 a file cannot ask for training mode.
operator("Dropout", since=7)(lambda x, *, ratio=0.5: dropout_1(x, is_test=1))
operator("Dropout", since=10)(lambda x, *, ratio=0.5: _drop(x, 0))


@operator("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    doc_string: str | None = None,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    if not mode().drops or not (mode().wakes(doc_string) or training_mode):
        return _drop(x, 0)
    return _drop(x, 0.5 if ratio is None else float(ratio.numpy().item()))
