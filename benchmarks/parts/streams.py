"""Published models on calls of varying sizes, beside ONNX Runtime and PyTorch."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from statistics import mean, median
from time import perf_counter

import numpy as np

from benchmarks import published
from benchmarks.bench import LOSS_TOLERANCES, OUTPUT_TOLERANCES, Bench, disagreement
from benchmarks.parts import Skipped
from benchmarks.processes import ORT, OURS, TRANSFORMERS, BenchmarkError, Engine, Process
from benchmarks.report import DASH, Ratio, Table, at_least, milliseconds, verdict
from benchmarks.streams import STREAMS, Stream

_WANTED = {"MiniLM": 1.1, "SmolLM2": 1.2, "MiniLM, new head": 1.5, "SmolLM2, LoRA": 1.5}
"""The others are to draw level."""
_MEMORY_FACTOR, _MEMORY_FOR_LIBRARIES = 1.5, 250e6
_SECONDS_TO_A_RESULT = {"MiniLM": 3, "SmolLM2": 6}
_REHEARSED_SHARE = 0.2


@dataclass(frozen=True)
class Outcome:
    seconds: float
    """The mean of the counted calls."""
    peak: int
    file: Path

    def results(self) -> Iterator[np.ndarray]:
        with self.file.open("rb") as file:
            while file.peek():
                yield np.load(file)


def with_files(stream: Stream) -> Stream:
    source = published.SOURCES[stream.file]() if stream.trains else None
    return replace(stream, model=published.FILES[stream.file](), source=source)


def played(bench: Bench, engine: Engine, stream: Stream) -> Outcome:
    file = bench.scratch / f"{engine.module}.results"
    with Process(engine) as process:
        try:
            times = process.call("play", stream, file)
        except BenchmarkError as error:
            raise BenchmarkError(f"{engine.name} on {stream.name}: {error}") from None
        return Outcome(mean(times), process.call("memory")[1], file)


def compile_kernels(bench: Bench, stream: Stream) -> None:
    played(bench, OURS, replace(stream.shortened(_REHEARSED_SHARE), seed=1))


def peak_cell(outcome: Outcome | None) -> str:
    return f"{outcome.peak / 1e6:,.0f}" if outcome else DASH


def memory_cells(ours: Outcome | None, theirs: Outcome | None, stream: Stream) -> list[str]:
    """Our peak, the peer's, and the wanted one."""
    peaks = [peak_cell(ours), peak_cell(theirs)]
    if not (ours and theirs):
        return [*peaks, DASH]
    roomy = _MEMORY_FACTOR * theirs.peak + _MEMORY_FOR_LIBRARIES
    limit = theirs.peak if stream.trains else roomy
    return [*peaks, verdict(f"under {limit / 1e6:,.0f}", ours.peak < limit)]


def compared(bench: Bench, stream: Stream, peer: Engine) -> tuple[Outcome, Outcome]:
    """The engines take turns, since a shared host's speed drifts. The median time counts."""
    compile_kernels(bench, stream)
    rounds = [[played(bench, x, stream) for x in (OURS, peer)] for _ in range(bench.few_rounds)]
    ours, theirs = (
        replace(own[0], seconds=median(x.seconds for x in own)) for own in zip(*rounds, strict=True)
    )
    usual = LOSS_TOLERANCES if stream.trains else OUTPUT_TOLERANCES
    first = (stream.tolerance,) if stream.tolerance else usual
    if reason := disagreement(theirs.results(), ours.results(), chain(first, repeat(first[-1]))):
        raise BenchmarkError(f"{peer.name} on {stream.name}: {reason}")
    return ours, theirs


def first_result(engine: Engine, stream: Stream) -> float:
    started = perf_counter()
    with Process(engine) as process:
        process.call("begin", stream)
        return perf_counter() - started


def speeds(
    bench: Bench, title: str, streams: list[Stream], peer: Engine, faults: list[str]
) -> Table:
    """A stream that fails is added to `faults`, and the others go on."""
    memory = ["Our MB", "Its MB", "Wanted"]
    table = Table(title, ["Mean ms per call", OURS.name, peer.name, "Ratio", "Wanted", *memory])
    for stream in streams:
        try:
            ours, theirs = compared(bench, stream, peer)
        except BenchmarkError as error:
            faults.append(str(error))
            continue
        ratio = theirs.seconds / ours.seconds
        wanted = _WANTED.get(stream.name, 1)
        table.add(
            stream.name,
            *(milliseconds(outcome.seconds) for outcome in (ours, theirs)),
            *at_least(ratio, wanted),
            *memory_cells(ours, theirs, stream),
        )
        table.ratios.append(Ratio(f"stream {stream.name}", ratio, wanted))
        print(f"  {stream.name}: {ratio:.2f}×", file=sys.stderr)
    return table


def waits(bench: Bench, streams: list[Stream]) -> Table:
    table = Table("From starting Python to a result", ["Seconds", OURS.name, ORT.name, "Wanted"])
    for stream in streams:
        if limit := _SECONDS_TO_A_RESULT.get(stream.name):
            ours, theirs = (
                median(first_result(engine, stream) for _ in range(bench.few_rounds))
                for engine in (OURS, ORT)
            )
            wanted = verdict(f"under {limit}", ours < limit)
            table.add(stream.name, f"{ours:.2f}", f"{theirs:.2f}", wanted)
    return table


def available(wanted: list[Stream]) -> tuple[list[Stream], list[str]]:
    """The streams with their files, and why the others have none."""
    if sys.platform != "linux":
        raise Skipped("resident memory is read from Linux's /proc")
    streams, absent = [], []
    for stream in wanted:
        try:
            streams.append(with_files(stream))
        except Skipped as reason:
            absent.append(f"{stream.name} ({reason})")
    return streams, absent


def measure(bench: Bench) -> Iterator[Table]:
    (streams, absent), faults = available(bench.streams_among(STREAMS)), []
    inference, training = ([x for x in streams if x.trains == trains] for trains in (False, True))
    yield speeds(bench, "Streams of inference", inference, ORT, faults)
    yield speeds(bench, "Streams of training", training, TRANSFORMERS, faults)
    yield waits(bench, streams)
    if faults:
        raise BenchmarkError("\n".join(faults))
    if absent:
        raise Skipped("; ".join(absent))
