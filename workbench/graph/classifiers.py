"""Classifiers whose output is a label, as scikit-learn's are: their scores and their classes."""

from typing import NamedTuple

import onnx_ir as ir

from workbench.graph.nodes import array_of

_KEEP_A_LABEL = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze"}
_LOOK_UP = {"ArrayFeatureExtractor", "Gather"}
_KEEP_SCORES = {"Cast", "Div", "Identity", "LogSoftmax", "Normalizer", "Sigmoid", "Softmax"}


class Classifier(NamedTuple):
    scores: str
    """The value with a score for each class."""
    labels: tuple[int, ...] | tuple[str, ...] | None = None
    """What the file calls those classes."""


def find_classifier(graph: ir.Graph) -> Classifier:
    """The first output, unless that is a label or a map which the graph makes from scores."""
    first = graph.outputs[0]
    for output in graph.outputs:
        found = _behind(output)
        if found and (output is first or found.scores == first.name):
            return found
    return Classifier(first.name or "")


def _behind(value: ir.Value | None) -> Classifier | None:
    labels = None
    while value is not None and (node := value.producer()) is not None and node.inputs:
        if node.op_type in ("ArgMax", "ZipMap") and node.inputs[0]:
            return Classifier(_final(node.inputs[0]), labels or _listed(node))
        if node.op_type.endswith("Classifier") and len(node.outputs) == 2:
            is_label = value is node.outputs[0]
            return Classifier(_final(node.outputs[1]), _listed(node)) if is_label else None
        if node.op_type in _LOOK_UP and node.inputs[0] and len(node.inputs) == 2:
            table = ir.convenience.get_const_tensor(node.inputs[0])
            if table is None or table.dtype.is_floating_point() or len(table.shape) != 1:
                return None
            labels, value = tuple(array_of(table).tolist()), node.inputs[1]
        else:
            value = node.inputs[0] if node.op_type in _KEEP_A_LABEL else None
    return None


def _final(scores: ir.Value) -> str:
    """The form in which the model gives these scores out, if it does."""
    pending = [scores]
    for value in pending:
        if value.is_graph_output() or any(node.op_type == "ZipMap" for node in value.consumers()):
            return value.name or ""
        uses = value.uses()
        pending += [node.outputs[0] for node, i in uses if not i and node.op_type in _KEEP_SCORES]
    return scores.name or ""


def _listed(node: ir.Node) -> tuple[int, ...] | tuple[str, ...] | None:
    lists = (a.value for name, a in node.attributes.items() if name.startswith("classlabels_"))
    return next((tuple(labels) for labels in lists if labels), None)
