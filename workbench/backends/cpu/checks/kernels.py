"""Kernels that stop the run when a value must not be used."""

from typing import NamedTuple

from workbench.backends.cpu.kernel import Floats, Instruction, Integers, kernel
from workbench.compiler.views import View


class RangeArgs(NamedTuple):
    values: Integers
    size: int
    start: int
    stop: int


@kernel
def check_range(args: RangeArgs, chunk: int, scratch: Floats) -> bool:
    outside = False
    for i in range(args.size):
        outside |= (args.values[i] < args.start) | (args.values[i] >= args.stop)
    return outside


class BoundsArgs(NamedTuple):
    values: Floats
    size: int
    low: float
    high: float


@kernel
def check_bounds(args: BoundsArgs, chunk: int, scratch: Floats) -> bool:
    inside = True
    for i in range(args.size):
        inside &= (args.values[i] >= args.low) & (args.values[i] <= args.high)
    return not inside


def stop_outside(values: View, allowed: range) -> Instruction:
    """`values` is dense int64."""
    return Instruction(check_range, RangeArgs(values, values.size, allowed.start, allowed.stop))


def stop_unless_between(values: View, low: float, high: float) -> Instruction:
    """`values` is dense float32. NaN lies between no bounds."""
    return Instruction(check_bounds, BoundsArgs(values, values.size, float(low), float(high)))
