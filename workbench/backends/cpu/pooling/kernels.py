"""Pooling and its gradients, a vector of channels at a time.

`cells` is a grid of (image, window, tap) over a padded input, and the per-window arrays are dense
(image, window, channel). Channels have unit stride everywhere.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from workbench.backends.cpu.codegen import functions
from workbench.backends.cpu.codegen.simd import count_blocks, least, load, store
from workbench.backends.cpu.codegen.staging import staged
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import Value, select, splat
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    Integers,
    NativeFunction,
    ceil_div,
    chunk_size,
    kernel,
)
from workbench.compiler.views import View

_STRIP = 4 * LANES


class PoolArgs(NamedTuple):
    cells: Floats
    pooled: Floats
    image_offsets: Integers
    window_offsets: Integers
    tap_offsets: Integers
    windows: int
    taps: int
    channels: int
    tasks: int
    tasks_per_chunk: int
    # Only for gradients: one value per window, and where they go, laid out like `cells`.
    values: Floats
    spread: Floats
    adding: int  # or else every cell is in exactly one window, and is simply written


def _pooling(
    name: str, identity: float, combine: Callable[[Value, Value], Value]
) -> NativeFunction:
    start = staged(lambda: splat(identity, LANES))
    absorb = staged(lambda total, cell: combine(total, cell))

    def pool(args: PoolArgs, chunk: int, scratch: Floats) -> None:
        """A task is one window."""
        first = chunk * args.tasks_per_chunk
        image, window = first // args.windows, first % args.windows
        for task in range(first, least(first + args.tasks_per_chunk, args.tasks)):
            corner = args.cells + args.image_offsets[image] + args.window_offsets[window]
            for channel in range(0, args.channels, LANES):
                total, lanes = start(), args.channels - channel
                for tap in range(args.taps):
                    total = absorb(
                        total, load(corner + args.tap_offsets[tap] + channel, lanes, LANES, 0)
                    )
                store(args.pooled + task * args.channels + channel, lanes, total)
            image, window = (image + 1, 0) if window + 1 == args.windows else (image, window + 1)

    return kernel(pool, name)


def _unpooling(name: str, only_maximum: bool) -> NativeFunction:
    def unpool(args: PoolArgs, chunk: int, scratch: Floats) -> None:
        """A task is a strip of channels in one image: windows overlap, but tasks do not."""
        strips = count_blocks(args.channels, _STRIP)
        first = chunk * args.tasks_per_chunk
        for task in range(first, least(first + args.tasks_per_chunk, args.tasks)):
            image, left = task // strips, task % strips * _STRIP
            for window in range(args.windows):
                corner = args.image_offsets[image] + args.window_offsets[window]
                for channel in range(left, least(left + _STRIP, args.channels), LANES):
                    at = (image * args.windows + window) * args.channels + channel
                    lanes = args.channels - channel
                    value = load(args.values + at, lanes, LANES, 0)
                    peak = load(args.pooled + at, lanes, LANES, 0)
                    for tap in range(args.taps):
                        cell, share = corner + channel + args.tap_offsets[tap], value
                        if only_maximum:
                            share, value = _claim(
                                value, load(args.cells + cell, lanes, LANES, 0), peak
                            )
                        if args.adding:
                            share += load(args.spread + cell, lanes, LANES, 0)
                        store(args.spread + cell, lanes, share)

    return kernel(unpool, name)


@staged
def _claim(value: Value, cell: Value, peak: Value) -> tuple[Value, Value]:
    """What this cell takes of the value, and what is left for later ones."""
    wins = cell.equals(peak)
    return select(wins, value, 0), select(wins, 0, value)


MAX_POOL = _pooling("max_pool", -math.inf, functions.maximum)
SUM_POOL = _pooling("sum_pool", 0, operator.add)
MAX_UNPOOL = _unpooling("max_unpool", only_maximum=True)
SUM_UNPOOL = _unpooling("sum_unpool", only_maximum=False)


def over_windows(
    function: NativeFunction,
    cells: Grid,
    pooled: View,
    values: View | None = None,
    spread: View | None = None,
    adding: bool = True,
) -> Instruction:
    """Pools `cells` into `pooled`; or, given `values`, adds them to `spread`."""
    (images, windows, taps), channels = cells.shape, pooled.shape[-1]
    tasks = images * (ceil_div(channels, _STRIP) if values else windows)
    per_chunk = chunk_size(
        tasks, 3 * (taps + 2) * images * windows * ceil_div(channels, LANES) / tasks
    )
    args = PoolArgs(
        cells=cells.view,
        pooled=pooled,
        image_offsets=cells.batch_offsets,
        window_offsets=cells.row_offsets,
        tap_offsets=cells.column_offsets,
        windows=windows,
        taps=taps,
        channels=channels,
        tasks=tasks,
        tasks_per_chunk=per_chunk,
        values=values or 0,
        spread=spread or 0,
        adding=int(adding),
    )
    return Instruction(function, args, ceil_div(tasks, per_chunk))
