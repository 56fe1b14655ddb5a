import onnxruntime

from benchmarks.engines import Job, Step
from benchmarks.streams import Run, Stream
from benchmarks.workloads import THREADS


def best_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return options


def predictor(job: Job) -> Step:
    options = best_options(job.threads)
    session = onnxruntime.InferenceSession(job.model, options, ["CPUExecutionProvider"])
    outputs = [output.name for output in session.get_outputs()]
    return lambda feeds: session.run(outputs, feeds)[0]


def runner(stream: Stream) -> Run:
    options = best_options(THREADS)
    session = onnxruntime.InferenceSession(stream.model, options, ["CPUExecutionProvider"])
    outputs = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(outputs, session.run(outputs, feeds), strict=True))
