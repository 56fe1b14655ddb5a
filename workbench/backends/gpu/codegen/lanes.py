"""Shares the threads of a workgroup out among rows, each of which they fold to one value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.arrays import BOOL, FLOAT32, Array, DType
from workbench.backends.gpu.codegen.elements import wgsl_type
from workbench.backends.gpu.codegen.operations import template_of
from workbench.backends.gpu.codegen.shader import THREADS, Shader, ceil_div
from workbench.sizes.arithmetic import late

_COALESCED = 32  # neighbouring threads, whose reads become one
_BUSY_THREADS = 1 << 16  # about what a large GPU runs at once


class Fold(NamedTuple):
    operation: str
    dtype: DType = FLOAT32

    @property
    def identity(self) -> Array:
        if self.operation in ("add", "multiply"):
            return np.array(self.operation == "multiply", self.dtype)
        is_minimum = self.operation == "minimum"
        if self.dtype in (FLOAT32, BOOL):
            ends = (False, True) if self.dtype == BOOL else (-np.inf, np.inf)
            return np.array(ends[is_minimum], self.dtype)
        limits = np.iinfo(self.dtype)
        return np.array(limits.max if is_minimum else limits.min, self.dtype)

    def of(self, a: str, b: str) -> str:
        template = template_of(self.operation, [self.dtype], self.dtype)
        assert template
        return template.format(a, b)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@late
def lanes_for(rows: int, length: int, contiguous: bool) -> int:
    """How many threads share a row. If rows are `contiguous`, they are neighbours."""
    if contiguous and length >= _COALESCED // 2:
        return min(power_of_two(ceil_div(length, 4)), THREADS)
    if rows >= _BUSY_THREADS and length <= THREADS:
        return 1
    return min(power_of_two(ceil_div(length, 16)), THREADS // min(power_of_two(rows), _COALESCED))


@late
def groups_for(rows: int, lanes: int) -> int:
    return ceil_div(rows, THREADS // lanes)


class Lanes:
    """Gives each thread its `row`, and its `lane` among the `count` threads of that row."""

    def __init__(self, shader: Shader, lanes: int, contiguous: bool, group: str = "group") -> None:
        self._shader, self.count = shader, shader.arg(lanes)
        self._declared: set[str] = set()
        rows = shader.let(f"{THREADS} / {self.count}")
        # An argument, and not a choice of code, so that fewer shaders are compiled.
        neighbours = shader.let(f"{shader.arg(int(contiguous))} == 1")
        self.lane = shader.let(f"select(thread / {rows}, thread % {self.count}, {neighbours})")
        slot = f"select(thread % {rows}, thread / {self.count}, {neighbours})"
        self.row = shader.let(f"{group} * {rows} + {slot}")
        self._apart = shader.let(f"select({rows}, 1, {neighbours})")

    def fold(self, folds: Sequence[Fold], values: Sequence[str]) -> None:
        """Leaves each row's totals in these variables, for all its lanes. The order is fixed."""
        shader, lane, apart = self._shader, self.lane, self._apart
        arrays = [f"partial{n}_{wgsl_type(fold.dtype)}" for n, fold in enumerate(folds)]
        for array, fold in zip(arrays, folds, strict=True):
            if array not in self._declared:
                self._declared.add(array)
                shader.declare(
                    f"var<workgroup> {array}: array<{wgsl_type(fold.dtype)}, {THREADS}>;"
                )
        with shader.block(f"if ({self.count} > 1)"):
            for array, value in zip(arrays, values, strict=True):
                shader.add(f"{array}[thread] = {value};")
            shader.add("workgroupBarrier();")
            with shader.block(f"for (var half = {self.count} / 2; half > 0; half /= 2)"):
                with shader.block(f"if ({lane} < half)"):
                    for array, fold in zip(arrays, folds, strict=True):
                        pair = (
                            shader.let(f"{array}[thread + {n}]") for n in (0, f"half * {apart}")
                        )
                        shader.add(f"{array}[thread] = {fold.of(*pair)};")
                shader.add("workgroupBarrier();")
            for array, value in zip(arrays, values, strict=True):
                shader.add(f"{value} = {array}[thread - {lane} * {apart}];")
            shader.add("workgroupBarrier();")
