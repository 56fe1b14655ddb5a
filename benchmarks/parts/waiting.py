"""The time from starting Python to the first result."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import median
from tempfile import mkdtemp
from time import perf_counter

from benchmarks.bench import Bench
from benchmarks.engines import Job
from benchmarks.processes import OURS, PYTORCH, Engine, Process
from benchmarks.report import Table, verdict
from benchmarks.workloads import WORKLOADS

_START_LIBRARIES = "import os, numba, onnx_ir; numba.njit(lambda x: x + 1)(1); os._exit(0)"
# The wanted seconds.
_BEYOND_LIBRARIES, _WITH_EMPTY_CACHE, _FOR_A_LARGE_MODEL = 0.7, 15, 4


def first_result(engine: Engine, job: Job) -> float:
    started = perf_counter()
    with Process(engine) as process:
        process.call("start", job, 1)
        return perf_counter() - started


def start_libraries() -> float:
    started = perf_counter()
    subprocess.run([sys.executable, "-c", _START_LIBRARIES], check=True)
    return perf_counter() - started


def measure(bench: Bench) -> Iterator[Table]:
    table = Table("Waiting", ["From starting Python to", "Seconds", "Wanted"])
    mlp, large = bench.job(WORKLOADS["train MLP"]), bench.job(WORKLOADS["infer ResNet-18"])
    for job in mlp, large:
        bench.process(OURS).call("start", job, 1)  # fills the cache

    trials = [start_libraries, partial(first_result, PYTORCH, mlp)]
    trials += [partial(first_result, OURS, job) for job in (mlp, large)]
    rounds = [[trial() for trial in trials] for _ in range(bench.few_rounds)]
    libraries, pytorch, warm, result = map(median, zip(*rounds, strict=True))
    uncached = replace(OURS, variables=(("NUMBA_CACHE_DIR", mkdtemp(dir=bench.scratch)),))

    def add(name: str, seconds: float, limit: float) -> None:
        table.add(name, f"{seconds:.2f}", verdict(f"under {limit:.3g}", seconds < limit))

    table.add("numba and onnx-ir imported, and numba started", f"{libraries:.2f}", "")
    table.add("PyTorch's first MLP step", f"{pytorch:.2f}", "")
    add("our first MLP step", warm, min(libraries + _BEYOND_LIBRARIES, pytorch))
    add("the same with an empty cache", first_result(uncached, mlp), _WITH_EMPTY_CACHE)
    add("our first result of ResNet-18", result, _FOR_A_LARGE_MODEL)
    yield table
