"""Models in int8, float16, 4 bits and fused, beside ONNX Runtime and OpenVINO."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from math import sqrt
from subprocess import CalledProcessError

import numpy as np

from benchmarks.bench import OUTPUT_TOLERANCES, Bench
from benchmarks.environment import overlay
from benchmarks.parts import Skipped
from benchmarks.parts.streams import (
    Outcome,
    available,
    compile_kernels,
    memory_cells,
    peak_cell,
    played,
)
from benchmarks.processes import OPENVINO, ORT, OURS, BenchmarkError, Engine
from benchmarks.report import DASH, Ratio, Table, at_least, milliseconds
from benchmarks.streams import DEPLOYED, Stream

_ENGINES = OURS, ORT, OPENVINO
_AS_FAST_AS_OPENVINO = {"ResNet-18 QDQ"}


def difference(outcome: Outcome, expected: Outcome, stream: Stream) -> float:
    """Relative RMS, over the whole stream. Raises if the two disagree."""
    errors = squares = 0.0
    pairs = zip(outcome.results(), expected.results(), strict=True)
    for call, (result, wanted) in enumerate(pairs, 1):
        if result.shape != wanted.shape:
            raise BenchmarkError(f"result {call} has shape {result.shape}, not {wanted.shape}")
        if stream.task == "generate" and result.argmax() != wanted.argmax():
            raise BenchmarkError(f"greedy token {call} is {result.argmax()}, not {wanted.argmax()}")
        errors += np.square(result - wanted, dtype=np.float64).sum()
        squares += np.square(wanted, dtype=np.float64).sum()
    measured, tolerance = sqrt(errors / squares), stream.tolerance or OUTPUT_TOLERANCES[0]
    if not measured <= tolerance:
        raise BenchmarkError(f"it differs from {ORT.name} by {measured:.2g}, above {tolerance:g}")
    return measured


def contest(
    bench: Bench, stream: Stream
) -> tuple[dict[Engine, Outcome], dict[Engine, float], dict[Engine, str]]:
    """The engines that agree with ONNX Runtime and their differences, and the others' reasons."""
    outcomes, differences, absent = {}, {}, {}
    for engine in ORT, OURS, OPENVINO:
        try:
            if engine == OURS:
                compile_kernels(bench, stream)
            outcome = played(bench, engine, stream)
            if ORT in outcomes:
                differences[engine] = difference(outcome, outcomes[ORT], stream)
            outcomes[engine] = outcome
        except BenchmarkError as error:
            label = f"{engine.name} on {stream.name}: "
            last_words = str(error).removeprefix(label).strip().rpartition("\n")[2]
            absent[engine] = label + last_words
    return outcomes, differences, absent


def measure(bench: Bench) -> Iterator[Table]:
    (streams, missing), faults = available(bench.streams_among(DEPLOYED)), []
    names = [engine.name for engine in _ENGINES]
    speed = Table("Deployed files", ["Mean ms per call", *names, "Ratio", "Wanted"])
    memory = Table("Their peak memory", ["MB", OURS.name, ORT.name, "Wanted", OPENVINO.name])
    agreement = Table(
        f"Their differences from {ORT.name}", ["Relative RMS", OURS.name, OPENVINO.name]
    )
    if streams:
        with suppress(CalledProcessError):  # then OpenVINO is absent, and the others go on
            overlay()
    for stream in streams:
        outcomes, differences, absent = contest(bench, stream)
        faults += [absent[engine] for engine in (OURS, ORT) if engine in absent]
        speed.notes += [absent[OPENVINO]] if OPENVINO in absent else []
        verdicts = DASH, DASH
        if OURS in outcomes and ORT in outcomes:
            also = stream.name in _AS_FAST_AS_OPENVINO and OPENVINO in outcomes
            peer = min([ORT, OPENVINO] if also else [ORT], key=lambda e: outcomes[e].seconds)
            ratio = outcomes[peer].seconds / outcomes[OURS].seconds
            verdicts = at_least(ratio, 1)
            speed.ratios.append(Ratio(stream.name, ratio, 1))
            if also:
                speed.notes.append(f"The ratio of {stream.name} is to the faster peer.")
            if stream.task == "generate":
                agreement.notes.append(f"{stream.name} gives {ORT.name}'s greedy tokens.")
        times = [milliseconds(outcomes[e].seconds) if e in outcomes else DASH for e in _ENGINES]
        speed.add(stream.name, *times, *verdicts)
        peaks = memory_cells(outcomes.get(OURS), outcomes.get(ORT), stream)
        memory.add(stream.name, *peaks, peak_cell(outcomes.get(OPENVINO)))
        gaps = [f"{differences[e]:.1e}" if e in differences else DASH for e in (OURS, OPENVINO)]
        agreement.add(stream.name, *gaps)
        print(f"  {stream.name}: {verdicts[0]}", file=sys.stderr)
    yield from (speed, memory, agreement)
    if faults:
        raise BenchmarkError("\n".join(faults))
    if missing:
        raise Skipped("; ".join(missing))
