"""A published sentence encoder at fixed sizes, beside ONNX Runtime."""

from collections.abc import Iterator

import numpy as np

from benchmarks import published
from benchmarks.bench import Bench
from benchmarks.engines import Job
from benchmarks.processes import ORT, OURS
from benchmarks.report import Ratio, Table, at_least, milliseconds

_SHAPES = (1, 16), (1, 128), (8, 64)
_WANTED = 1


def minilm(bench: Bench, sentences: int, tokens: int) -> Job:
    path = published.FILES["minilm"]()
    job = Job(f"MiniLM, {sentences} × {tokens} tokens", bench.scratch / f"{sentences}x{tokens}")
    if not job.folder.exists():
        job.folder.mkdir()
        job.model.symlink_to(path)
        ids = np.random.default_rng(0).integers(1000, 30_000, (1, sentences, tokens))
        mask, types = np.ones_like(ids), np.zeros_like(ids)
        np.savez(job.folder / "data.npz", input_ids=ids, attention_mask=mask, token_type_ids=types)
    return job


def measure(bench: Bench) -> Iterator[Table]:
    table = Table(published.MINILM, ["ms", OURS.name, ORT.name, "Ratio", "Wanted", "Share of peak"])
    for shape in _SHAPES:
        job = minilm(bench, *shape)
        race = bench.race({OURS: job, ORT: job})
        table.add(
            job.name,
            *map(milliseconds, race.seconds.values()),
            *at_least(race.ratio, _WANTED),
            f"{bench.share_of_peak(job, race):.0%}",
        )
        table.ratios.append(Ratio(job.name, race.ratio, _WANTED))
    yield table
