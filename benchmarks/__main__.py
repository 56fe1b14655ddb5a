"""Measures Workbench beside PyTorch, JAX and ONNX Runtime, and prints Markdown tables."""

import argparse
import math
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks import chart
from benchmarks.bench import Bench
from benchmarks.parts import (
    Skipped,
    avx2,
    convolutions,
    deployed,
    gpu,
    memory,
    minilm,
    speed,
    streams,
    threads,
    waiting,
)
from benchmarks.processes import BenchmarkError
from benchmarks.report import Ratio
from benchmarks.streams import DEPLOYED, STREAMS
from benchmarks.workloads import THREADS, WORKLOADS

PARTS = {
    "workloads": speed,
    "convolutions": convolutions,
    "minilm": minilm,
    "streams": streams,
    "deployed": deployed,
    "threads": threads,
    "avx2": avx2,
    "waiting": waiting,
    "memory": memory,
    "gpu": gpu,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:14}{p.__doc__}" for name, p in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="part", help="default: all")
    parser.add_argument(
        "--only",
        default="",
        metavar="TEXT",
        help="just the workloads and streams with this in their name",
    )
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    parser.add_argument(
        "--length",
        type=float,
        default=1,
        metavar="SHARE",
        help="scales the number of calls in each stream; default: %(default)s",
    )
    parser.add_argument("--chart", type=Path, metavar="PATH", help="draw the ratios: .png or .svg")
    arguments = parser.parse_args()
    arguments.workloads = [w for w in WORKLOADS.values() if arguments.only in w.name]
    if not 0 < arguments.length < math.inf:
        parser.error("--length must be a positive number")
    every = [*STREAMS, *DEPLOYED]
    arguments.streams = [s.shortened(arguments.length) for s in every if arguments.only in s.name]
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if not arguments.workloads and not arguments.streams:
        names = [*WORKLOADS, *(stream.name for stream in every)]
        parser.error(f"{arguments.only!r} is in none of {'; '.join(names)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.chart and arguments.chart.suffix not in (".png", ".svg"):
        parser.error("--chart must end in .png or .svg")
    return arguments


def run(bench: Bench, parts: list[str]) -> tuple[list[Ratio], list[str]]:
    """Prints each table when it is ready. Returns the ratios, and the parts that failed."""
    ratios, failed = [], []
    for name in parts:
        print(f"Measuring {name}...", file=sys.stderr)
        started = perf_counter()
        try:
            for table in PARTS[name].measure(bench):
                if table.rows:
                    print(table, flush=True)
                ratios += table.ratios
        except Skipped as reason:
            print(f"Skipped {name}: {reason}.\n", flush=True)
        except BenchmarkError as error:
            print(f"Could not measure {name}. {error}\n", flush=True)
            failed.append(name)
        print(f"That took {perf_counter() - started:.0f} s.", file=sys.stderr)
    return ratios, failed


def main() -> None:
    arguments = parse_arguments()
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting for its thread count
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        bench = Bench(
            stack, Path(scratch), arguments.workloads, arguments.streams, arguments.rounds
        )
        ratios, failed = run(bench, arguments.parts or list(PARTS))
    if arguments.chart and ratios:
        chart.draw(ratios, arguments.chart)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")
    if arguments.chart and not ratios:
        sys.exit(
            "There is no chart: its ratios come from workloads, convolutions, minilm, streams "
            "and deployed."
        )


if __name__ == "__main__":
    main()
