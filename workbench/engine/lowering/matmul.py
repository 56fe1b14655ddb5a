"""Chooses how to compute a matrix product.

A @ B can also be computed as (Bᵀ @ Aᵀ)ᵀ, and only the right-hand operand is ever packed. For a
layer with stored weights W and a small batch X, X @ Wᵀ would repack all the weights at every step;
W @ Xᵀ packs just the batch. The result is then a transposed view, which later steps take as it is.
"""

from typing import NamedTuple

from workbench.engine.lowering.products import emit_product, packs_once, reads_in_place
from workbench.engine.lowering.rules import lowers
from workbench.engine.plan import Plan
from workbench.kernels import packing
from workbench.kernels.grids import Grid
from workbench.kernels.matmul import tile_cycles
from workbench.kernels.matvec import multiply_vector
from workbench.kernels.views import View
from workbench.primitives.linear import Matmul
from workbench.primitives.tensor import Tensor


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
    emit_product(plan, Grid(best.a), best.b, Grid(c.T if best.flipped else c))


def _cycles(way: _Way) -> float:
    free = packs_once(way.b) or reads_in_place(way.b, way.a.shape[-2])
    product = tile_cycles(way.a.shape[-2], way.b.shape[-1], way.a.shape[-1])
    return product + (0 if free else packing.pack_cycles(way.b))
