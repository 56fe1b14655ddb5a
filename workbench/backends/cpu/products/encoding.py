"""Rearranges stored weights into coded panels, once, while planning."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import cast

import numpy as np

from workbench.arrays import FLOAT32, Array, aligned_zeros, is_integer, round_up
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.products.codings import Blocks, Coding, Halves, SignedBytes
from workbench.backends.cpu.products.panels import Panels, panel_width
from workbench.compiler.plan import Plan
from workbench.compiler.views import PackedWeights
from workbench.primitives.conversion import finite_range
from workbench.primitives.quantization.packed import Dequantize

_BLOCK_STEPS = 32, 16


def coded_panels(plan: Plan, b: Grid) -> Panels | None:
    """If `b` is packed weights, and a coding holds them."""
    weights = b.view.buffer
    if not isinstance(weights, PackedWeights) or not b.view.is_constant:
        return None
    if isinstance(weights.unpack, Dequantize):
        if b.view.ndim != 2 or not is_integer(weights.stored[0].dtype):
            return None
        if b.view != weights.view:
            weights = _transposed(weights)
        if not replace(b.view, buffer=weights).coincides_with(weights.view):
            return None
        if panels := _block_panels(plan, weights):
            return panels
        panels = _block_panels(plan, _transposed(weights))
        return panels and panels.transposed(b.shape[2])

    def encode() -> Array:
        bits = b.view.within(weights.laid_out(weights.stored[0].view(np.uint16)))
        return _grouped(bits.reshape(*b.shape, 1), Halves.steps)

    return _panels(plan, b, Halves(weights.stored[0].dtype), encode)


def byte_panels(plan: Plan, b: Grid, per_word: int, words: Callable[[], Array]) -> Panels:
    """Of constant bytes, which `words` gives as `signed_words` does."""
    coding = SignedBytes(per_word)
    return _panels(plan, b, coding, lambda: _grouped(words().swapaxes(2, 3), coding.steps))


def signed_words(b: Grid, per_word: int) -> Array:
    """(matrices, words, bytes, columns) of int8. Each run of the last row axis begins a word."""
    stored = b.view.array_at(b.view.buffer.address)
    signed = stored if stored.dtype.kind == "i" else (stored ^ np.uint8(128)).view(np.int8)
    return _padded(signed, -2, per_word).reshape(b.shape[0], -1, per_word, b.shape[2])


def _panels(plan: Plan, b: Grid, coding: Coding, encode: Callable[[], Array]) -> Panels:
    return Panels.coded(plan.shared(b.view, (coding, b.row_axes), encode), coding)


def _padded(x: Array, axis: int, multiple: int) -> Array:
    margins = [(0, 0)] * x.ndim
    margins[axis] = 0, -x.shape[axis] % multiple
    return np.pad(x, margins) if margins[axis][1] else x


def _by_group(x: Array, rows: int) -> Array:
    """From (matrices, rows, columns, parts) to (matrices, panels, groups, vectors, ...)."""
    x = _padded(_padded(x, 1, rows), 2, width := panel_width(x.shape[2]))
    matrices, depth, columns, parts = x.shape
    split = x.reshape(matrices, depth // rows, rows, columns // width, width // LANES, LANES, parts)
    return split.transpose(0, 3, 1, 4, 2, 5, 6)


def _joined(*parts: Array) -> Array:
    """Each group's parts one after another, as words."""
    sizes = [prod(part.shape[4:]) * part.itemsize for part in parts]
    memory, start = aligned_zeros((*parts[0].shape[:4], sum(sizes)), np.uint8), 0
    for part, size in zip(parts, sizes, strict=True):
        place = memory[..., start : start + size].view(part.dtype).reshape(part.shape)
        for index in range(part.shape[-1]):  # NumPy is slow along a short axis
            place[..., index] = part[..., index]
        start += size
    return memory.view(FLOAT32)


def _grouped(elements: Array, steps: int) -> Array:
    return _joined(_by_group(elements, steps))


def _transposed(weights: PackedWeights) -> PackedWeights:
    form = cast(Dequantize, weights.unpack)
    stored = [x.T for x in weights.stored]
    return PackedWeights(replace(form, axis=1 - form.axis), stored, weights.view.shape[::-1])


def _block_panels(plan: Plan, weights: PackedWeights) -> Panels | None:
    """If enough neighbouring rows share their scales."""
    form, (codes, *parameters) = cast(Dequantize, weights.unpack), weights.stored
    (depth, columns), (scale, zero) = weights.view.shape, np.broadcast_arrays(*parameters)
    low, high = finite_range(codes.dtype)
    bits = form.bits or int(high - low).bit_length()
    # How many neighbours share a scale along each axis, or 0 if all do.
    down, across = (
        0 if n == 1 else form.block if axis == form.axis else 1
        for axis, n in enumerate(scale.shape)
    )
    if bits > 8 or (steps := next((n for n in _BLOCK_STEPS if not down % n), None)) is None:
        return None
    zero = zero - np.float32(low)  # codes are stored from 0 up
    usual = next((n for n in (0, 2 ** (bits - 1)) if (zero == n).all()), None)

    def sampled(parameter: Array) -> Array:
        rows = parameter[np.arange(0, depth, steps) // (down or depth)]
        return _by_group(rows[None, :, np.arange(columns) // (across or columns), None], 1)

    def encode() -> Array:
        words = _words(codes, bits, form.axis if form.bits else None, (depth, columns), steps)
        stored = [scale] if usual is not None else [scale, zero]
        return _joined(
            _by_group(words[None, :, :, None], steps * bits // 32), *map(sampled, stored)
        )

    coding = Blocks(bits, usual, form.table, steps, form.meets_bytes and bits < 8)
    return _panels(plan, Grid(weights.view), coding, encode)


def _words(
    codes: Array, bits: int, packed_axis: int | None, shape: tuple[int, ...], steps: int
) -> Array:
    """(depth, columns) of codes as words that hold several rows each, the first lowest."""
    (depth, columns), count, mask = shape, 8 // bits, np.uint8(2**bits - 1)
    by_column = codes.T.view(np.uint8)
    if packed_axis is None:
        by_column = (by_column ^ np.uint8(-finite_range(codes.dtype)[0])) & mask
    elif packed_axis == 1:
        fields = [by_column >> np.uint8(shift) & mask for shift in range(0, 8, bits)]
        by_column = np.stack(fields, 1).reshape(-1, depth)[:columns]
    if packed_axis != 0:
        rows = _padded(by_column, 1, count)
        by_column = np.bitwise_or.reduce(
            [rows[:, i::count] << np.uint8(i * bits) for i in range(count)]
        )
    whole = _padded(by_column, 1, steps // count)[:, : round_up(depth, steps) // count]
    return np.ascontiguousarray(whole).view("<u4").T
