"""The usual objective: a model joined to a loss for one or more of its outputs."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, INT64, Array, is_float
from workbench.data.in_model import schema_of, takes_nan
from workbench.engine.support import check_support
from workbench.engine.walk import walk
from workbench.errors import ArgumentError, FeedError, ModelError, quoted, unknown_name
from workbench.graph.graph import Graph
from workbench.graph.nodes import values_read
from workbench.graph.types import TensorType, UnknownType
from workbench.model.feeds import ClassLabels, Numbers, Signature
from workbench.model.forward import as_declared, signature_for
from workbench.operators.mode import BatchNorm, Mode, current_mode
from workbench.primitives.differentiation import gradients, recorded, watch
from workbench.primitives.elementwise import add, cast, equal, where
from workbench.primitives.loops.rolled import rolling
from workbench.primitives.movement import expand_dims
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import (
    Tensor,
    ValueNeeded,
    constant,
    current_node,
    setting,
    tracing,
)
from workbench.training.losses.classification import BCEWithLogits, CrossEntropy
from workbench.training.losses.loss import L1, MSE, Huber, Loss, Mean, UsersLoss
from workbench.training.losses.next_token import MASK, NextToken, logits_of, own_labels, token_input
from workbench.training.step.diagnosis import require_gradient_paths
from workbench.training.step.objective import LABELS, BackwardPass, Named, Objective, as_loss

OneLoss: TypeAlias = str | Loss | Callable[[Tensor, Tensor], Tensor]
LossChoice: TypeAlias = OneLoss | Mapping[str, OneLoss] | None

_NAMED_LOSSES = {
    "cross_entropy": CrossEntropy(),
    "bce_with_logits": BCEWithLogits(),
    "next_token": NextToken(),
    "mse": MSE(),
    "l1": L1(),
    "huber": Huber(),
}


class _Term(NamedTuple):
    loss: Loss
    output: str
    labels: str
    classes: tuple[int, ...] | tuple[str, ...] | None
    """What the file calls the classes that this loss is for."""
    tokens: str | None = None
    """The input that stands in for the labels, if none are fed."""


class Supervised(Objective):
    """With no loss, the model's first output is the loss."""

    def __init__(
        self, graph: Graph, loss: LossChoice, batch_norm: BatchNorm, why_fixed: str = ""
    ) -> None:
        """`why_fixed` says what kept the model's batch size from being made free."""
        self._graph, self._batch_norm, self._why_fixed = graph, batch_norm, why_fixed
        self._choice = dict(loss) if isinstance(loss, Mapping) else loss
        self.terms = _terms(graph, loss)
        self.scored_output = self.terms[0].output if self.terms else next(iter(graph.outputs))
        self.reads = [term.output for term in self.terms] or [self.scored_output]
        check_support(graph.ir, graph.needed_for(self.reads)[0])
        self.label_names = {term.output: term.labels for term in self.terms}
        self.output_names, self.batch_axes = ["loss"], graph.batch_axes
        self.conditional = _read_conditionally(graph, self.reads)
        self._parts = [x for x in self.terms if len(self.terms) > 1 and _weighs_apart(x, graph)]
        self.loss_parts = len(self._parts)
        self.schema = schema_of(graph)
        kinds = [type(term.loss) for term in self.terms]
        self.classifies = kinds in ([CrossEntropy], [BCEWithLogits], [NextToken])
        self.is_binary = kinds == [BCEWithLogits]
        self.takes_nan = takes_nan(graph)

        inputs = signature_for(graph, self.reads).required
        if others := [name for name, kind in inputs.items() if not isinstance(kind, TensorType)]:
            raise ModelError(f"Training takes tensors, but the inputs {quoted(others)} are not.")
        if taken := inputs.keys() & self.label_names.values():
            raise ModelError(
                f"The model has an input named {quoted(taken)}. If it computes its own loss, pass "
                "loss=None."
            )
        self._inputs = list(inputs)
        optional: dict[str, Any] = {}
        for term in self.terms:
            dtype = term.loss.labels_dtype
            kind = Numbers() if dtype is None else TensorType(dtype, None)
            if term.tokens:
                optional |= {term.labels: kind} | ({} if MASK in inputs else {MASK: Numbers()})
            else:
                inputs[term.labels] = ClassLabels(term.classes) if term.classes else kind
        self.signature = Signature(inputs, optional, ignored=graph.inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Supervised, (self._graph, self._choice, self._batch_norm, self._why_fixed)

    def of_graph(self, graph: Graph) -> "Supervised":
        """The same losses, for another form of the model."""
        return Supervised(graph, self._choice, self._batch_norm, self._why_fixed)

    @property
    def eval_graph(self) -> Graph:
        return self._graph

    def backward(
        self, feeds: Named, parameters: Named, trainable: Collection[str], key: Tensor, parts: bool
    ) -> BackwardPass:
        def gradients_of(loss: Mean) -> Named:
            grads = gradients({loss.value: constant(1, FLOAT32)}, list(watched.values()))
            return dict(zip(watched, grads, strict=True))

        watched = {name: watch(parameters[name]) for name in trainable}
        given = self._as_computed({**parameters, **watched})
        mode = Mode(self._batch_norm, key)
        values = self._walk(feeds, given, mode)
        loss = self._total(values, feeds)
        by_name = gradients_of(loss)
        require_gradient_paths(loss.value, watched, by_name)
        moved = {
            n: cast(mode.statistics[x], FLOAT32) for n, x in given.items() if x in mode.statistics
        }
        terms = self._parts if parts else []
        by_part = [(part := _scaled(term, values, feeds), gradients_of(part)) for term in terms]
        return BackwardPass({"loss": loss.value}, loss, by_name, moved, by_part)

    def evaluate(self, feeds: Named, parameters: Named) -> Named:
        return {"loss": self._total(self._infer(feeds, parameters), feeds).value}

    def metrics(self, feeds: Named, parameters: Named) -> dict[str, Mean]:
        values = self._infer(feeds, parameters)
        results = {"loss": self._total(values, feeds)}
        with setting(current_node, "metrics"):
            for term in self.terms:
                loss, output, labels = term.loss, term.output, _targets(term, feeds)
                own = loss.metrics(values[output], labels)
                if len(self.terms) > 1:
                    own = {"loss": loss.value(values[output], labels), **own}
                    own = {f"{output}_{name}": value for name, value in own.items()}
                results.update(own)
        return results

    def inspect(
        self, feeds: Named, parameters: Named, names: Collection[str]
    ) -> tuple[Tensor, Named]:
        values = self._infer(feeds, parameters, names)
        return self._total(values, feeds).value, {n: values[n] for n in names}

    def summarised(self, means: dict[str, float]) -> dict[str, float]:
        """Each of several losses has weights of its own, so their sum is taken last."""
        with np.errstate(over="ignore"):
            means = {
                n: float(np.exp(x)) if n.endswith("perplexity") else x for n, x in means.items()
            }
        if len(self.terms) < 2:
            return means
        return {**means, "loss": sum(t.loss.scale * means[f"{t.output}_loss"] for t in self.terms)}

    def check(self, columns: Mapping[str, Array], batch_size: int) -> None:
        first = self.signature.convert(self.batch_axes.take(columns, slice(1)))
        feeds = {}
        for name, x in first.items():
            if (axis := self.batch_axes.axis_of(name, x)) is None:
                feeds[name] = constant(x)
            else:
                feeds[name] = Tensor((*x.shape[:axis], batch_size, *x.shape[axis + 1 :]), x.dtype)
        parameters = {name: Tensor(x.shape, FLOAT32) for name, x in self._graph.parameters.items()}
        # A model that needs values can only be checked by running it.
        with suppress(ValueNeeded), setting(tracing, True), setting(rolling, True):
            values = self._infer(feeds, parameters)
            self._total(values, feeds)
            for loss, output, labels, classes, _ in self.terms:
                if labels in feeds and (not classes or isinstance(classes[0], str)):
                    loss.check_labels(values[output], feeds[labels], columns[labels])

    def _infer(self, feeds: Named, parameters: Named, watched: Collection[str] = ()) -> Named:
        return self._walk(feeds, self._as_computed(parameters), Mode("running"), watched)

    def _walk(
        self, feeds: Named, parameters: Named, mode: Mode, watched: Collection[str] = ()
    ) -> Named:
        self.signature.check_shapes(feeds, self._why_fixed)
        given = {**parameters, **recorded({name: feeds[name] for name in self._inputs})}
        with setting(current_mode, mode):
            values = walk(self._graph, given, self.reads, watched)
        for name in self.reads:
            value = values[name]
            _require_floats(name, value if not isinstance(value, Tensor) else value.dtype)
            if not value.size:
                raise FeedError("The batch is empty, so it has no loss. Feed at least one sample.")
        return values

    def _as_computed(self, parameters: Named) -> Named:
        """In float32, unless the graph's own type is wider."""
        wide = {
            name: x for name, x in parameters.items() if self._graph.parameters[name].itemsize > 4
        }
        return recorded({**parameters, **as_declared(self._graph, wide)})

    def _total(self, values: Named, feeds: Named) -> Mean:
        """A float32 scalar."""
        samples = self.batch_axes.count(feeds)
        with setting(current_node, "loss"):
            if not self.terms:
                return as_loss(values[self.scored_output], samples)
            means = [_scaled(term, values, feeds) for term in self.terms]
            return Mean(
                reduce(add, (mean.value for mean in means)),
                means[0].weight if len(means) == 1 else constant(samples, FLOAT32),
            )


def _scaled(term: _Term, values: Named, feeds: Named) -> Mean:
    with setting(current_node, "loss"):
        value, weight = term.loss.value(values[term.output], _targets(term, feeds))
        return Mean(
            cast(value if term.loss.scale == 1 else term.loss.scale * value, FLOAT32), weight
        )


def _weighs_apart(term: _Term, graph: Graph) -> bool:
    """Unless every sample of every batch is known to count the same."""
    shape = graph.values[term.output].shape
    is_regular = shape is not None and all(isinstance(size, int) for size in shape[1:])
    has_rows = all(axis in (0, None) for axis in graph.batch_axes.by_input.values())
    is_by_sample = shape and len(shape) and _leading_size(graph) == shape[0]
    return term.loss.has_own_weights or not (is_regular and has_rows and is_by_sample)


def _leading_size(graph: Graph) -> object:
    shape = graph.values[next(iter(graph.inputs))].shape if graph.inputs else None
    return shape[0] if shape and len(shape) else None


def _targets(term: _Term, feeds: Named) -> Tensor:
    """A model whose classes are 3, 5 and 7 takes those as labels."""
    if term.tokens and term.labels not in feeds:
        return own_labels(feeds[term.tokens], feeds.get(MASK))
    labels, classes = feeds[term.labels], term.classes
    if not classes or isinstance(classes[0], str) or classes == tuple(range(len(classes))):
        return labels
    matches = equal(expand_dims(labels, [-1]), constant(classes, INT64))
    return Sum.of(where(matches, constant(np.arange(len(classes)), INT64), 0), [-1])


def _read_conditionally(graph: Graph, outputs: Collection[str]) -> set[str]:
    """The parameters that reach the outputs only by way of an If or a Loop."""

    def branches(node: ir.Node) -> bool:
        function = graph.flows.function_of(node)
        return node.op_type in ("If", "Loop") or any(map(branches, function or ()))

    certain = {graph.values[name] for name in outputs}
    for node in reversed(graph.nodes):
        if not certain.isdisjoint(node.outputs) and not branches(node):
            certain.update(values_read(node))
    return {name for name in graph.parameters if graph.values[name] not in certain}


def _require_floats(name: str, kind: Any) -> None:
    dtype = kind.dtype if isinstance(kind, TensorType) else kind
    if not isinstance(dtype, np.dtype) or not is_float(dtype):
        raise ModelError(
            f"The loss would be taken of {name!r}, which is no float tensor and so has no "
            "gradient. Name the scores instead, as in workbench.losses.CrossEntropy(output=...)."
        )


def _terms(graph: Graph, choice: LossChoice) -> list[_Term]:
    if choice is None:
        return []
    several = isinstance(choice, Mapping)
    if isinstance(choice, Mapping):
        losses = [replace(_chosen(loss), output=output) for output, loss in choice.items()]
    else:
        losses = [_chosen(choice)]
    if not losses:
        raise ArgumentError("The dict of losses is empty. Give one for at least one output.")
    terms = []
    for loss in losses:
        is_decoder = isinstance(loss, NextToken)
        usual = logits_of(graph) if is_decoder else graph.classifier.scores
        (output,) = graph.value_names(loss.output or usual)
        if (node := graph.values[output].producer()) and node.op_type == "ZipMap":
            output = graph.classifier.scores
        if not isinstance(declared := graph.outputs.get(output), UnknownType | None):
            _require_floats(output, declared)
        classes = graph.classifier.labels if output == graph.classifier.scores else None
        if not isinstance(loss, CrossEntropy) or loss.ignore_index is not None:
            classes = None
        labels = f"{LABELS}/{loss.output}" if several else LABELS
        tokens = token_input(signature_for(graph, [output]).required) if is_decoder else None
        terms.append(_Term(loss, output, labels, classes, tokens))
    return terms


def _chosen(choice: OneLoss) -> Loss:
    if isinstance(choice, Loss):
        return choice
    if callable(choice) and not isinstance(choice, type):
        return UsersLoss(function=choice)
    if not isinstance(choice, str) or choice not in _NAMED_LOSSES:
        raise unknown_name("loss", choice, _NAMED_LOSSES)
    return _NAMED_LOSSES[choice]
