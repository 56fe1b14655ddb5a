"""The workloads on every engine."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from textwrap import shorten

from benchmarks.bench import Bench
from benchmarks.processes import COMPILED, JAX, ORT, ORT_TRAINING, OURS, PYTORCH
from benchmarks.report import DASH, Ratio, Table, at_least, milliseconds, times

_ENGINES = OURS, PYTORCH, COMPILED, JAX


def measure(bench: Bench) -> Iterator[Table]:
    names = [engine.name for engine in (*_ENGINES, ORT)]
    table = Table("Workloads", ["ms per step", *names, "Ratio", "Wanted", "Share of peak"])
    absences = defaultdict(list)
    for workload in bench.workloads:
        job, engines = bench.job(workload), [*_ENGINES, ORT_TRAINING if workload.trains else ORT]
        race = bench.race(dict.fromkeys(engines, job))
        table.add(
            job.name,
            *(milliseconds(race.seconds[e]) if e in race.seconds else DASH for e in engines),
            *at_least(race.ratio, workload.wanted),
            f"{bench.share_of_peak(job, race):.0%}",
        )
        table.ratios.append(Ratio(job.name, race.ratio, workload.wanted))
        print(f"  {job.name}: {times(race.ratio)}", file=sys.stderr)
        for engine, reason in race.absent.items():
            absences[engine.name, reason].append(job.name)

    table.notes.append(f"The peak is {bench.peak / 1e9:.0f} GFLOP/s.")
    table.notes += [
        f"{engine} has no time for {', '.join(jobs)}: `{shorten(reason, 400)}`"
        for (engine, reason), jobs in absences.items()
    ]
    yield table
