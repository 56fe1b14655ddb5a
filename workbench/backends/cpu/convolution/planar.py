"""A convolution whose result has to lie plane by plane, as users get it: filters @ windows.

That saves rearranging the result, and perhaps the input, but a tile spans only one row of pixels.
"""

from math import prod
from operator import lt

from workbench.backends.cpu.convolution.windows import Padded, last
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.products.blocking import tile_cycles
from workbench.backends.cpu.products.emitting import TRANSPOSING, emit_product
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.tensor import Tensor
from workbench.primitives.windows import Window, tap_counts
from workbench.sizes.arithmetic import typically

_GATHERING = 12  # bringing a row's windows into the cache takes as long as this many filters


def is_cheaper(plan: Plan, window: Window, result: Tensor, x: View) -> bool:
    wanted = plan.wanted(result)
    if not wanted or not wanted.is_dense() or last(wanted).is_unit(-1):
        return False
    filters, depth = result.shape[1], x.shape[1] * prod(tap_counts(window))
    pixels = result.size // filters
    row = prod(result.shape[2:]) if _is_pointwise(window) else result.shape[-1]
    rows_lie_ready = x.is_unit(-1) and window[-1].stride == 1
    copied = 0 if rows_lie_ready else pixels * depth
    rearranged = result.size + (0 if last(x).is_unit(-1) else x.size)
    planar = pixels // row * tile_cycles(filters + _GATHERING, row, depth) + TRANSPOSING * copied
    return typically(lt, planar, tile_cycles(pixels, filters, depth) + TRANSPOSING * rearranged)


def convolve(plan: Plan, window: Window, result: Tensor, x: View, w: View) -> None:
    rank, epilogue = len(window), Epilogue.of(plan, result)
    windows = Padded.of(plan, last(x), [window], keep_layout=True).windows(window)
    batch, channels, taps = range(rank), 2 * rank + 1, range(rank + 1, 2 * rank + 1)
    flat = (*result.shape[:2], prod(result.shape[2:]))
    if _is_pointwise(window) and epilogue.fits(flat):  # the whole plane is one row
        planes = windows.transposed([0, channels, *range(1, channels)])
        b = Grid(plan.reshaped(planes, (*x.shape[:2], flat[-1])))
        a = Grid(w.split(w.shape[:2]).broadcast((flat[0], *w.shape[:2])))
        emit_product(plan, a, b, epilogue.arranged(lambda view: view.split(flat)))
    else:
        b = Grid(windows.transposed([*batch, channels, *taps, rank]), row_axes=rank + 1)
        a = Grid(w.broadcast((*windows.shape[:rank], *w.shape)), column_axes=rank + 1)
        by_row = [0, *range(2, rank + 1), 1, rank + 1]
        emit_product(plan, a, b, epilogue.arranged(lambda view: view.transposed(by_row)))


def _is_pointwise(window: Window) -> bool:
    return all(slide.taps == 1 for slide in window)
