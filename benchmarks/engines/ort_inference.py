import onnxruntime

from benchmarks.engines import Job, Step


def best_options(job: Job) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return options


def predictor(job: Job) -> Step:
    session = onnxruntime.InferenceSession(job.model, best_options(job), ["CPUExecutionProvider"])
    outputs = [output.name for output in session.get_outputs()]
    return lambda feeds: session.run(outputs, feeds)[0]
