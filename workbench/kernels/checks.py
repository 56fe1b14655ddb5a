"""Kernels that stop the tape when a value must not be used."""

from typing import NamedTuple

from workbench.kernels.kernel import Floats, Instruction, Integers, kernel
from workbench.kernels.views import View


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


class FiniteArgs(NamedTuple):
    values: Floats
    size: int


@kernel
def check_finite(args: FiniteArgs, chunk: int, scratch: Floats) -> bool:
    found = False
    for i in range(args.size):
        found |= args.values[i] - args.values[i] != 0  # NaN, for NaN and infinity alone
    return found


def stop_outside(values: View, allowed: range) -> Instruction:
    """`values` is dense int64."""
    return Instruction(check_range, RangeArgs(values, values.size, allowed.start, allowed.stop))


def stop_unless_finite(values: View) -> Instruction:
    """`values` is dense float32."""
    return Instruction(check_finite, FiniteArgs(values, values.size))
