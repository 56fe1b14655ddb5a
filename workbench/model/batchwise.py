"""Proves from shapes alone that a plain network treats each sample by itself.

Most convolutional and dense networks are that plain, and so need no trial runs to be rebatched.
"""

from collections.abc import Mapping

import onnx_ir as ir

from workbench.arrays import Shape
from workbench.engine.walk import Scope
from workbench.errors import WorkbenchError
from workbench.graph.batch_axis import Mend, Rescale
from workbench.graph.graph import Graph
from workbench.graph.nodes import values_read
from workbench.graph.types import TensorType
from workbench.operators.mode import Mode, current_mode
from workbench.primitives.tensor import Tensor, ValueNeeded, setting, tracing

_LAYERS = {
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "Dropout", "Elu", "Erf"),
    *("Gelu", "GlobalAveragePool", "GlobalMaxPool", "HardSigmoid", "HardSwish", "Identity"),
    *("InstanceNormalization", "LRN", "LeakyRelu", "MaxPool", "Relu", "Reshape", "Sigmoid", "Tanh"),
}
_BROADCASTING = {"Add", "Clip", "Div", "Mul", "PRelu", "Sub", "Sum"}


def plain_mends(graph: Graph, axes: Mapping[str, int], size: int) -> list[Mend] | None:
    """What frees the first axis of all inputs and outputs. None if that is not plain to see."""
    feeds = {}
    for name, declared in graph.inputs.items():
        if not isinstance(declared, TensorType) or axes.get(name) != 0:
            return None
        shape = tuple(n for n in declared.shape or () if isinstance(n, int))
        if shape != declared.shape:
            return None
        feeds[name] = Tensor(shape, declared.dtype)
    scope, mends = Scope.of(graph, feeds), list[Mend]()
    batched = {graph.values[name] for name in feeds}

    with setting(tracing, True), setting(current_mode, Mode("running")):
        for position, node in enumerate(graph.nodes):
            try:
                scope.run(node, graph.node_ids[node])
            except (WorkbenchError, ValueNeeded):
                return None
            if batched.isdisjoint(values_read(node)):
                continue
            result, *others = node.outputs
            tensors = {x: scope.read(x) for x in (*node.inputs, result) if x}
            shapes: dict[ir.Value, Shape] = {x: getattr(t, "shape", ()) for x, t in tensors.items()}
            if shapes[result][:1] != (size,) or any(x.uses() for x in others):
                return None
            if not _keeps_samples_apart(node, batched, shapes):
                return None
            batched.add(result)
            if node.op_type == "Reshape":
                mends.append(Rescale(position, 1, 0, shapes[result]))
    return mends if batched.issuperset(graph.ir.graph.outputs) else None


def _keeps_samples_apart(
    node: ir.Node, batched: set[ir.Value], shapes: Mapping[ir.Value, Shape]
) -> bool:
    if node.domain or "broadcast" in node.attributes:  # which followed other rules before opset 7
        return False
    first, *others = inputs = [x for x in node.inputs if x]
    rank, setting_of = len(shapes[node.outputs[0]]), node.attributes.get_int

    def broadcasts(x: ir.Value) -> bool:
        if x in batched:
            return len(shapes[x]) == rank
        return len(shapes[x]) < rank or shapes[x][0] == 1

    if node.op_type in _BROADCASTING:
        return all(map(broadcasts, inputs))
    if node.op_type == "Concat":
        return batched.issuperset(inputs) and setting_of("axis", 1) % rank != 0
    if first not in batched or not batched.isdisjoint(others):
        return False
    match node.op_type:
        case "Gemm":
            return not setting_of("transA", 0) and all(map(broadcasts, others[1:]))
        case "MatMul":
            return rank > 1 and len(shapes[others[0]]) == 2
        case "Flatten":
            return setting_of("axis", 1) == 1
        case "Softmax" | "LogSoftmax":
            return rank > 1 and setting_of("axis", 1) % rank != 0
        case "Transpose":
            return next(iter(node.attributes.get_ints("perm", ())), None) == 0
        case "Reshape" if not others:  # its shape was an attribute before opset 5
            return False
    return node.op_type in _LAYERS
