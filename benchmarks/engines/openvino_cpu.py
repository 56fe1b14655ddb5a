import openvino

from benchmarks.engines import Feeds
from benchmarks.streams import Run, Stream
from benchmarks.workloads import THREADS

_SETTINGS = {
    "INFERENCE_NUM_THREADS": THREADS,
    "INFERENCE_PRECISION_HINT": "f32",
    "PERFORMANCE_HINT": "LATENCY",
}


def runner(stream: Stream) -> Run:
    compiled = openvino.Core().compile_model(stream.model, "CPU", _SETTINGS)
    request = compiled.create_infer_request()
    # An output's tensor can have several names. Its node has the file's, and a suffix.
    names = [output.node.friendly_name.partition("/sink_port")[0] for output in compiled.outputs]

    def run(feeds: Feeds) -> Feeds:
        return dict(zip(names, request.infer(feeds, share_inputs=True).to_tuple(), strict=True))

    return run
