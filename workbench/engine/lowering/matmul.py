"""Chooses how to compute a matrix product.

A @ B can also be computed as (Bᵀ @ Aᵀ)ᵀ, and only the right-hand operand is ever packed. For a
layer with stored weights W and a small batch X, X @ Wᵀ would repack all the weights at every step;
W @ Xᵀ packs just the batch. The result is then a transposed view, which later steps take as it is.
"""

from typing import NamedTuple

from workbench.engine.lowering.rules import lowers
from workbench.engine.plan import Plan
from workbench.kernels import packing
from workbench.kernels.matmul import TILE_ROWS, Panels, multiply, tile_cycles
from workbench.kernels.matvec import multiply_vector
from workbench.kernels.views import View
from workbench.primitives.linear import Matmul
from workbench.primitives.tensor import Tensor

# Rows this many elements apart fall into the same few cache sets.
_CONFLICTING_STRIDE = 256


class _Way(NamedTuple):
    a: View
    b: View
    flipped: bool


@lowers(Matmul)
def matmul(plan: Plan, primitive: Matmul, result: Tensor, a: View, b: View) -> None:
    ways = (_Way(a, b, flipped=False), _Way(b.T, a.T, flipped=True))
    for way in ways:
        if a.ndim == 2 and way.b.shape[1] == 1 and way.a.is_unit(1):
            plan.emit(multiply_vector(way.a, plan.dense(way.b), plan.allocate(result)))
            return

    destination = plan.destinations.get(result)
    # With no layout prescribed, keep that of the left operand: usually the activations.
    wants_flipped = not (destination or a).is_unit(-1)
    mismatch_cycles = a.shape[-2] * b.shape[-1] * (1.5 if destination else 0.5)
    best = min(ways, key=lambda w: _cycles(w) + mismatch_cycles * (w.flipped != wants_flipped))

    *batch, row, column = range(result.ndim)
    c = plan.allocate(result, (*batch, column, row) if best.flipped else None)
    plan.emit(multiply(best.a, _panels(plan, best), c.T if best.flipped else c))


def _cycles(way: _Way) -> float:
    free = way.b.buffer.constant is not None or _reads_in_place(way)
    product = tile_cycles(way.a.shape[-2], way.b.shape[-1], way.a.shape[-1])
    return product + (0 if free else packing.pack_cycles(way.b))


def _reads_in_place(way: _Way) -> bool:
    reused = way.a.shape[-2] > 4 * TILE_ROWS
    conflicts = way.b.strides[-2] % _CONFLICTING_STRIDE == 0
    return Panels.fits(way.b) and not (reused and conflicts)


def _panels(plan: Plan, way: _Way) -> Panels:
    b = way.b
    if b.buffer.constant is not None and not b.repeats:
        return packing.as_panels(plan.derive(b, packing.pack_constant))
    if _reads_in_place(way):
        return Panels.in_place(b)
    if not b.is_unit(-1) and not b.is_unit(-2):
        b = plan.dense(b)
    packed = View.fresh(packing.packed_shape(b.shape), b.dtype)
    plan.emit(packing.pack_panels(b, packed))
    return packing.as_panels(packed)
