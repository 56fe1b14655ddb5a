import workbench as wb
from benchmarks.engines import Job, Step
from benchmarks.workloads import ADAMW


def trainer(job: Job) -> Step:
    model = wb.load(job.model, device="gpu")
    return wb.TrainingSession(model, optimizer=wb.AdamW(**ADAMW), batch_norm="batch").step


def predictor(job: Job) -> Step:
    model = wb.load(job.model, device="gpu")
    (output,) = model.outputs
    return lambda feeds: model.run(feeds)[output]
