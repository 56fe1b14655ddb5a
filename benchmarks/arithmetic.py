"""Counts the floating-point operations in a job's matmuls and convolutions."""

from math import prod

import onnx

import workbench as wb
from benchmarks.engines import Job

Shapes = dict[str, tuple[int, ...]]


def operations(job: Job) -> int:
    """Of one step, as the definitions have it: a cleverer algorithm may need fewer."""
    graph, model, feeds = onnx.load(job.model).graph, wb.load(job.model), job.batches()[0]
    feeds = {name: feeds[name] for name in model.inputs}
    products = [node for node in graph.node if node.op_type in ("MatMul", "Gemm", "Conv", "LSTM")]
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    needed = {name for node in products for name in (node.input[0], node.output[0])}
    values = feeds | model.run(feeds, sorted(needed - feeds.keys() - shapes.keys()))
    shapes |= {name: value.shape for name, value in values.items()}

    def passes(node: onnx.NodeProto) -> int:
        """Training adds a product for each operand's gradient, of which the data needs none."""
        return 1 if not job.trains else 2 if node.input[0] in feeds else 3

    return sum(2 * passes(node) * _multiplications(node, shapes) for node in products)


def _multiplications(node: onnx.NodeProto, shapes: Shapes) -> int:
    x, y = shapes[node.input[0]], shapes[node.output[0]]
    if node.op_type == "LSTM":
        return prod(x[:2]) * sum(prod(shapes[weights]) for weights in node.input[1:3])
    if node.op_type == "Conv":
        return prod(y) * prod(shapes[node.input[1]][1:])
    return prod(y) * x[-1]
