"""The GPU back end, beside PyTorch with CUDA in strict float32."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.parts import Skipped
from benchmarks.processes import OURS, Engine
from benchmarks.report import DASH, Table, at_least, milliseconds, times
from workbench import WorkbenchError
from workbench.backends.gpu.backend import open_gpu

_ON_CPU = replace(OURS, name="Our CPU")
_ON_GPU = Engine("Our GPU", "ours_gpu")
_CUDA = Engine("PyTorch with CUDA", "pytorch_cuda", in_peers_environment=True)
_TRAINING_BATCH = 256
_WANTED = {"train ResNet-20": 0.5}


def measure(bench: Bench) -> Iterator[Table]:
    try:
        adapter = open_gpu().adapter
    except WorkbenchError as error:
        raise Skipped(str(error).rstrip(".")) from None
    if adapter.is_software:
        raise Skipped(f"{adapter} says nothing about the speed of a GPU")
    engines, absences = (_ON_CPU, _ON_GPU, _CUDA), set()
    table = Table(f"On {adapter}", ["ms per step", *(x.name for x in engines), "Ratio", "Wanted"])
    for workload in bench.workloads:
        job = replace(bench.job(workload), batch_size=_TRAINING_BATCH if workload.trains else None)
        race = bench.race(dict.fromkeys(engines, job))  # both GPUs must agree with the CPU
        seconds, verdict = race.seconds, (DASH, DASH)
        if _CUDA in seconds:
            ratio, wanted = seconds[_CUDA] / seconds[_ON_GPU], _WANTED.get(job.name)
            verdict = at_least(ratio, wanted) if wanted else (times(ratio), DASH)
        cells = (milliseconds(seconds[x]) if x in seconds else DASH for x in engines)
        table.add(job.name, *cells, *verdict)
        absences.update(race.absent.values())
    table.notes.append(
        f"Training takes batches of {_TRAINING_BATCH}. The ratio is PyTorch's time divided by ours."
    )
    table.notes += [f"PyTorch has no time where {reason}." for reason in sorted(absences)]
    yield table
