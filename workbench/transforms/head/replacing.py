"""Chooses how a model gets a new head, from what its output is."""

import onnx_ir as ir

from workbench.errors import ModelError
from workbench.graph.edits import with_functions_inlined
from workbench.graph.graph import Graph
from workbench.graph.metadata import CLASS_NAMES
from workbench.graph.nodes import values_read
from workbench.graph.parameters.sharing import with_copies_untied
from workbench.primitives.reading.scores import Scores, read_scores
from workbench.transforms.cut import cut, example_or_none, example_values
from workbench.transforms.head.last_layer import find_head, head_at, with_fresh_head
from workbench.transforms.head.new_ending import append_ending, last_layer
from workbench.transforms.head.pooled import with_pooled_head
from workbench.transforms.head.quantized import with_float_last_layer


def replace_head(graph: Graph, classes: int, seed: int, per_token: bool = False) -> ir.Model:
    model = with_copies_untied(graph.ir)
    graph = Graph(with_functions_inlined(model) if model.functions else model)
    if not find_head(graph.ir) and graph.classifier.scores != next(iter(graph.outputs)):
        graph = Graph(cut(graph, [graph.classifier.scores]))  # the labels were the old classes'
    graph = with_float_last_layer(graph)
    model = (_with_token_head if per_token else _with_new_head)(graph, classes, seed)
    model.metadata_props.pop(CLASS_NAMES, None)  # they were those of the old head
    return model


def _with_token_head(graph: Graph, classes: int, seed: int) -> ir.Model:
    output = next(iter(graph.outputs))
    if example_values(graph, [output])[output].ndim != 3:
        raise ModelError(
            f"The first output, {output!r}, has no features for each token. Cut the model at its "
            "last hidden state with cut(name), then call replace_head."
        )
    if find_head(graph.ir):
        return with_fresh_head(graph, classes, seed)
    return with_pooled_head(graph, classes, seed, per_token=True)


def _with_new_head(graph: Graph, classes: int, seed: int) -> ir.Model:
    output = next(iter(graph.outputs))
    if not find_head(graph.ir):
        example = example_values(graph, [output])
        if output not in example or (scores := read_scores(example[output])).kind == "logits":
            return with_pooled_head(graph, classes, seed)
        return _with_new_ending(graph, scores, classes, seed)
    model = with_fresh_head(graph, classes, seed)
    last = model.graph.outputs[0].producer()
    if last and last.op_type in ("Add", "Conv", "Gemm", "MatMul"):
        return model
    # The nodes after the head may spell out the old number of classes, or average over them.
    if (before := example_or_none(graph, [output])) is None:
        return model
    after, old = example_or_none(Graph(model), [output]), before[output]
    is_verdict = old.dtype.kind in "iu" or (last is not None and last.op_type == "TopK")
    if after and (is_verdict or classes in after[output].shape[1:] or classes == 1):
        return model
    if (scores := read_scores(old)).kind != "logits":
        return _with_new_ending(graph, scores, classes, seed)
    raise ModelError(
        f"The nodes that make {output!r} from the last layer do not work for {classes} "
        "classes. End the model at that layer with cut(name), then call replace_head."
    )


def _with_new_ending(graph: Graph, scores: Scores, classes: int, seed: int) -> ir.Model:
    """Other outputs stay, unless they are made from the old head."""
    output, *others = graph.outputs
    layer = last_layer(graph, output)
    head = head_at(layer, graph.flows, any_kernel=True)
    spoilt = set(layer.outputs)
    for node in graph.nodes:
        spoilt.update(() if spoilt.isdisjoint(values_read(node)) else node.outputs)
    kept = [name for name in others if graph.values[name] not in spoilt]
    if head:
        shortened = Graph(cut(graph, [head.result.name or "", *kept]))
        model = with_fresh_head(shortened, classes, seed, any_kernel=True)
    else:  # a linear model, whose input is the features
        features = next(x.name or "" for x in layer.inputs if x)
        model = with_pooled_head(Graph(cut(graph, [features])), classes, seed)
    logits = model.graph.outputs[0].name or ""
    shape = example_values(Graph(model), [logits])[logits].shape
    axis = 1 if head and head.layer.op_type == "Conv" else len(shape) - 1
    append_ending(model, graph.values[output], scores, shape, axis)
    return model
