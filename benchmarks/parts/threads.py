"""Two threads beside one, on free cores and on busy ones, and what an idle session costs."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import mean

from benchmarks.bench import Bench
from benchmarks.processes import OURS
from benchmarks.report import Table, at_least, milliseconds
from benchmarks.workloads import MATMUL, THREADS, WORKLOADS

_ALONE = replace(OURS, name="One thread")
_WANTED_FREE, _WANTED_BUSY = 1.7, 0.8
_IDLE_PERIODS = {"The first second after a step": 1, "The next two seconds": 2}


@contextmanager
def busy_cores() -> Iterator[None]:
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: pass"  # never outlives the run
    with ExitStack() as stack:
        for _ in range(THREADS):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin]))
            stack.callback(process.kill)
        yield


def measure(bench: Bench) -> Iterator[Table]:
    headings = ["ms per step", _ALONE.name, "Two threads", "Gain", "Wanted"]
    free = Table("Threads on free cores", headings)
    busy = Table("Threads while other programs keep both cores busy", headings)
    for workload in *bench.workloads, MATMUL:  # a lone product shows what the machine can give
        if workload.large:
            job = bench.job(workload)
            on_free = bench.race({_ALONE: replace(job, threads=1), OURS: job}).seconds
            with busy_cores():  # a median would hide the steps that wait for a core
                on_busy = bench.take_turns([_ALONE, OURS], average=mean)
            for table, seconds, wanted in (
                (free, on_free, _WANTED_FREE),
                (busy, on_busy, _WANTED_BUSY),
            ):
                gain = seconds[_ALONE] / seconds[OURS]
                table.add(job.name, *map(milliseconds, seconds.values()), *at_least(gain, wanted))
    yield from (free, busy)

    idle, process = Table("An idle session", ["Period", "Processor time, ms"]), bench.process(OURS)
    process.call("start", bench.job(WORKLOADS["train MLP"]), 1)
    used = process.call("rest_after_a_step", list(_IDLE_PERIODS.values()))
    for period, seconds in zip(_IDLE_PERIODS, used, strict=True):
        idle.add(period, f"{seconds * 1e3:.1f}")
    yield idle
