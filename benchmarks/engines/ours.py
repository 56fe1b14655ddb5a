import workbench as wb
from benchmarks.engines import Job, Step
from benchmarks.streams import (
    CLASSES,
    FINE_TUNING_RATE,
    LORA_RANK,
    LORA_TARGETS,
    PADDING_LABEL,
    Run,
    Stream,
    fresh_weight,
)
from benchmarks.workloads import ADAMW, THREADS


def trainer(job: Job) -> Step:
    wb.set_num_threads(job.threads)
    model = wb.load(job.model)
    return wb.TrainingSession(model, optimizer=wb.AdamW(**ADAMW), batch_norm="batch").step


def predictor(job: Job) -> Step:
    wb.set_num_threads(job.threads)
    model = wb.load(job.model)
    (output,) = model.outputs
    return lambda feeds: model.run(feeds)[output]


def runner(stream: Stream) -> Run:
    wb.set_num_threads(THREADS)
    model = wb.load(stream.model)
    if not stream.trains:
        return model.run
    if stream.task == "LoRA":
        model = model.with_lora(LORA_RANK, targets=[f"*.{name}.weight" for name in LORA_TARGETS])
        loss = wb.losses.CrossEntropy(axis=-1, ignore_index=PADDING_LABEL)
    else:
        model, loss = model.replace_head(CLASSES), wb.losses.CrossEntropy()
    optimizer = wb.AdamW(**ADAMW | {"lr": FINE_TUNING_RATE})
    session = wb.TrainingSession(model, loss=loss, optimizer=optimizer)
    drawn = [x for x in session.parameters.values() if x.name.endswith(("lora_A", "head.weight"))]
    session.load_parameters({x.name: fresh_weight(x.name, x.shape) for x in drawn if x.trainable})
    return lambda feeds: {"loss": session.step(feeds)}
