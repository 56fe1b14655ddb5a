"""The code for processors without AVX-512, beside the code for those with it."""

from collections.abc import Iterator
from dataclasses import replace

import llvmlite.binding as llvm

from benchmarks.bench import Bench
from benchmarks.parts import Skipped
from benchmarks.processes import OURS
from benchmarks.report import Table, milliseconds, verdict

_TARGET = ("NUMBA_CPU_NAME", "x86-64-v3"), ("NUMBA_CPU_FEATURES", "+avx,+avx2,+fma,-avx512f")
_AVX2 = replace(OURS, name="AVX2", variables=_TARGET)
_WANTED = 0.4


def measure(bench: Bench) -> Iterator[Table]:
    if not llvm.get_host_cpu_features().get("avx512f"):
        raise Skipped("this processor has no AVX-512 to compare with")
    table = Table("Vector width", ["ms per step", "AVX-512", _AVX2.name, "Speed kept", "Wanted"])
    for workload in bench.workloads:
        seconds = bench.race(dict.fromkeys([OURS, _AVX2], bench.job(workload))).seconds
        kept = seconds[OURS] / seconds[_AVX2]
        wanted = verdict(f"{_WANTED:.0%}", kept >= _WANTED)
        table.add(workload.name, *map(milliseconds, seconds.values()), f"{kept:.0%}", wanted)
    yield table
