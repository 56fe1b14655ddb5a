"""Chooses how to compute a matrix product.

A @ B can also be computed as (Bᵀ @ Aᵀ)ᵀ, and only the right-hand operand is ever packed. For a
layer with stored weights W and a small batch X, X @ Wᵀ would repack all the weights at every step;
W @ Xᵀ packs just the batch. The result is then a transposed view, which later steps take as it is.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from operator import lt

from workbench.arrays import FLOAT32
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.products.blocking import tile_cycles
from workbench.backends.cpu.products.emitting import TRANSPOSING, emit_product, packs_once
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.matvec import multiply_vector
from workbench.backends.cpu.products.zero_rows import ZeroRows
from workbench.backends.cpu.rules import lowers
from workbench.compiler.plan import Plan
from workbench.compiler.views import Order, PackedWeights, View
from workbench.primitives.linear import Matmul
from workbench.primitives.tensor import Tensor
from workbench.sizes.arithmetic import is_large, typically

_MANY = 16
_WIDE = 256
_WORTH_SORTING = 128, 1 << 17  # rows of a gradient, and elements of the weights


@lowers(Matmul)
def matmul(plan: Plan, primitive: Matmul, result: Tensor, a: View, b: View) -> None:
    left = Grid(a, row_axes=a.ndim - b.ndim + 1)
    _, rows, depth = left.shape
    matrices = a.reshaped((*b.shape[:-2], rows, depth))
    zeros = _zero_rows(primitive, left, b)
    if isinstance(b.buffer, PackedWeights):  # only the right-hand operand can stay packed
        emit_product(plan, left, Grid(b), Epilogue.of(plan, result), zeros=zeros)
        return
    if matrices and isinstance(a.buffer, PackedWeights):
        _flipped(plan, result, matrices, b)
        return
    if matrices and b.ndim == 2:
        for matrix, vector in [(matrices, b), (b.T, matrices.T)]:
            if vector.shape[1] == 1 and matrix.is_unit(1):
                with _in_memory(plan, Epilogue.of(plan, result)) as product:
                    plan.emit(multiply_vector(matrix, plan.dense(vector), product))
                return

    # With no layout prescribed, keep that of the left operand: usually the activations.
    wanted = plan.wanted(result)
    mismatch = rows * b.shape[-1] * TRANSPOSING * (1 if wanted else 0.5)
    bonus = -mismatch if (wanted or a).is_unit(-1) else mismatch
    # Weights that come again and again, as in a recurrent layer, are packed only once.
    uses = _MANY if plan.is_invariant(b) else next(plan.once((Matmul, b), lambda: count(1)))
    if matrices and typically(
        lt, _cycles(Grid(b.T), matrices.T) - bonus, _cycles(left, b, uses**2)
    ):
        _flipped(plan, result, matrices, b, zeros if zeros and zeros.along_depth else None)
    else:
        recurs = uses > 2  # tied weights come twice, which would not repay a copy
        left, epilogue = _by_rows(plan, left, b), Epilogue.of(plan, result)
        emit_product(plan, left, Grid(b), epilogue, recurs=recurs, zeros=zeros)


def _zero_rows(primitive: Matmul, a: Grid, b: View) -> ZeroRows | None:
    if primitive.gradient is None:
        return None
    along_depth = primitive.gradient == 1
    gradient, width = (Grid(b), a.shape[1]) if along_depth else (a, b.shape[-1])
    sizes = gradient.shape[1], gradient.shape[2] * width
    pays = all(map(is_large, sizes, _WORTH_SORTING)) and gradient.view.is_unit(-1)
    return ZeroRows(gradient, along_depth) if pays else None


def _by_rows(plan: Plan, a: Grid, b: View) -> Grid:
    """A tile that reads down a wide matrix, as for a weight's gradient, keeps missing the cache."""
    if a.view.is_unit(-1) or a.view.repeats or a.view.buffer.is_known:
        return a
    if not all(is_large(size, _WIDE) for size in (*a.shape[1:], b.shape[-1])):
        return a
    return replace(a, view=plan.once((_by_rows, a.view), lambda: plan.dense(a.view)))


def _flipped(plan: Plan, result: Tensor, a: View, b: View, zeros: ZeroRows | None = None) -> None:
    batch, column = range(b.ndim - 2), result.ndim - 1
    order = (*batch, column, *range(len(batch), column))
    epilogue, shape = Epilogue.of(plan, result, order), (*a.shape[:-1], b.shape[-1])

    def emit(into: Epilogue) -> None:
        emit_product(
            plan,
            _by_rows(plan, Grid(b.T), a.T),
            Grid(a.T),
            into.arranged(lambda view: view.split(shape).T),
            zeros=zeros,
        )

    if epilogue.fits(shape):
        emit(epilogue)
    else:
        with _in_memory(plan, epilogue, order) as product:
            emit(Epilogue((product,)))


@contextmanager
def _in_memory(plan: Plan, epilogue: Epilogue, order: Order | None = None) -> Iterator[View]:
    """Dense memory for a product, from which it then goes through the epilogue."""
    result = epilogue.outputs[0]
    if epilogue.is_plain and result.is_dense(order):
        yield result
    else:
        yield (product := View.fresh(result.shape, FLOAT32, order))
        plan.emit(epilogue.fed_from(product))


def _cycles(a: Grid, b: View, uses: int = 1) -> float:
    _, rows, depth = a.shape
    packing = 0 if packs_once(b) or b.is_unit(-1) else depth * b.shape[-1] * TRANSPOSING / uses
    return tile_cycles(rows, b.shape[-1], depth) + packing
