from pathlib import Path

import workbench as wb
from benchmarks.engines import Step
from benchmarks.workloads import ADAMW, THREADS, Workload


def prepare(workload: Workload, folder: Path) -> Step:
    wb.set_num_threads(THREADS)
    session = wb.TrainingSession(wb.load(folder / "model.onnx"), optimizer=wb.AdamW(**ADAMW))
    return lambda x, y: session.step({"input": x, "labels": y})
