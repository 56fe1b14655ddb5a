"""A training step's memory beside PyTorch's, growth over a long run, and ten times the batch."""

import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.engines import Job
from benchmarks.parts import Skipped
from benchmarks.processes import OURS, PYTORCH, Engine, Process
from benchmarks.report import Table, megabytes, milliseconds, times, verdict
from benchmarks.workloads import WORKLOADS, Workload

_STEPS_TO_PEAK = 4
_STEPS, _SHAPES, _QUARTERS = 100_000, 1000, 4
_TENFOLD = replace(OURS, name="Ten times the batch")


def peak(bench: Bench, engine: Engine, job: Job) -> tuple[int, int]:
    """What the job adds to a fresh process that has trained a tiny network, and the total."""
    with Process(engine) as process:
        process.call("start", bench.job(WORKLOADS["train tiny"]), 1)
        before, _ = process.call("memory")
        process.call("start", job, _STEPS_TO_PEAK)
        _, most = process.call("memory")
    return most - before, most


def peaks(bench: Bench, workloads: list[Workload]) -> Table:
    engines = [OURS.name, PYTORCH.name]
    totals = [f"{engine}, whole process" for engine in engines]
    table = Table("The peak memory of training", ["MB", *engines, "Wanted", *totals])
    for job in map(bench.job, workloads):
        bench.process(OURS).call("start", job, 1)  # compiling is no part of a step
        ours, theirs = (peak(bench, engine, job) for engine in (OURS, PYTORCH))
        added, whole = ([megabytes(ours[i]), megabytes(theirs[i])] for i in (0, 1))
        table.add(job.name, *added, verdict("no more", ours[0] <= theirs[0]), *whole)
    return table


def growth(bench: Bench) -> Table:
    table = Table("Growth of the process", ["MB", "At first", "25%", "50%", "75%", "100%"])
    steps = [_STEPS // _QUARTERS] * _QUARTERS
    sizes = [range(1 + quarter, 1 + _SHAPES, _QUARTERS) for quarter in range(_QUARTERS)]
    for name, workload, method, quarters in [
        (f"{_STEPS:,} steps", "train tiny", "run", steps),
        (f"{_SHAPES:,} batch sizes", "train MLP", "run_batch_sizes", sizes),
    ]:
        with Process(OURS) as process:
            process.call("start", bench.job(WORKLOADS[workload]), 1)
            resident = [process.call("memory")[0]]
            for quarter in quarters:
                process.call(method, quarter)
                resident.append(process.call("memory")[0])
        table.add(f"{name} of {workload}", *map(megabytes, resident))
    return table


def tenfold(bench: Bench, workloads: list[Workload]) -> Table:
    table = Table(_TENFOLD.name, ["ms per step", "The usual batch", _TENFOLD.name, "Cost"])
    for workload in workloads:
        # Repeating the samples leaves the losses as they were, so these two must agree too.
        job = bench.job(workload)
        jobs = {OURS: job, _TENFOLD: replace(job, batch_size=10 * workload.input_shape[0])}
        seconds = bench.race(jobs, rounds=bench.few_rounds).seconds
        cost = times(seconds[_TENFOLD] / seconds[OURS])
        table.add(job.name, *map(milliseconds, seconds.values()), cost)
    return table


def measure(bench: Bench) -> Iterator[Table]:
    workloads = [workload for workload in bench.workloads if workload.trains and workload.large]
    yield tenfold(bench, workloads)
    if sys.platform != "linux":
        raise Skipped("resident memory is read from Linux's /proc")
    yield peaks(bench, workloads)
    yield growth(bench)
