"""The usual objective: a model joined to a loss for one or more of its outputs."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array, as_array, convert, is_float
from workbench.data.in_model import schema_of, takes_nan
from workbench.engine.support import check_support
from workbench.engine.walk import walk
from workbench.errors import FeedError, ModelError, quoted
from workbench.graph.graph import Graph
from workbench.graph.nodes import values_read
from workbench.graph.types import TensorType
from workbench.model.feeds import ClassLabels, Numbers, Signature
from workbench.model.forward import as_declared, signature_for
from workbench.operators.mode import BatchNorm, Mode, current_mode
from workbench.primitives.differentiation import gradients, recorded, watch
from workbench.primitives.elementwise import add, cast
from workbench.primitives.loops.rolled import rolling
from workbench.primitives.tensor import (
    Tensor,
    ValueNeeded,
    constant,
    current_node,
    setting,
    tracing,
)
from workbench.training.losses.classification import BCEWithLogits, CrossEntropy
from workbench.training.losses.loss import Decisions, Mean
from workbench.training.losses.next_token import MASK, NextToken
from workbench.training.losses.own import UsersLoss
from workbench.training.losses.terms import LossChoice, Term, require_floats, terms_of
from workbench.training.step.diagnosis import require_gradient_paths
from workbench.training.step.objective import BackwardPass, Named, Objective, as_loss


class _Signature(Signature):
    """Cross-entropy's labels are class numbers, unless they are rows with fractions."""

    may_be_soft: Collection[str | None] = ()

    def convert_one(self, name: str, feed: Any) -> Any:
        if name in self.may_be_soft:
            labels = as_array(feed, what := f"Input {name!r}")
            if labels.ndim > 1 and is_float(labels.dtype) and (labels != np.rint(labels)).any():
                return convert(labels, FLOAT32, what)
        return super().convert_one(name, feed)


class Supervised(Objective):
    """With no loss, the model's first output is the loss."""

    def __init__(
        self, graph: Graph, loss: LossChoice, batch_norm: BatchNorm, why_fixed: str = ""
    ) -> None:
        """`why_fixed` says what kept the model's batch size from being made free."""
        self._graph, self._batch_norm, self._why_fixed = graph, batch_norm, why_fixed
        self.choice = dict(loss) if isinstance(loss, Mapping) else loss
        self.terms = terms_of(graph, loss)
        self.scored_output = self.terms[0].output if self.terms else next(iter(graph.outputs))
        self._scores = [term.output for term in self.terms] or [self.scored_output]
        further = (name for term in self.terms for name in term.values.values())
        self.reads = list(dict.fromkeys([*self._scores, *further]))
        check_support(graph.ir, graph.needed_for(self.reads)[0])
        self.label_names = {term.output: term.labels for term in self.terms if term.labels}
        self.output_names, self.batch_axes = ["loss"], graph.batch_axes
        self.conditional = _read_conditionally(graph, self.reads)
        self._parts = [x for x in self.terms if len(self.terms) > 1 and _weighs_apart(x, graph)]
        self.loss_parts = len(self._parts)
        self.schema = schema_of(graph)
        kinds = [type(term.loss) for term in self.terms]
        self.classifies = kinds in ([CrossEntropy], [BCEWithLogits], [NextToken])
        self.is_binary = kinds == [BCEWithLogits]
        self.takes_nan = takes_nan(graph)
        self.metric_names = {name for term in self.terms for name in term.loss.metric_names}

        inputs = signature_for(graph, self.reads).required
        if others := [name for name, kind in inputs.items() if not isinstance(kind, TensorType)]:
            raise ModelError(f"Training takes tensors, but the inputs {quoted(others)} are not.")
        if taken := inputs.keys() & self.label_names.values():
            raise ModelError(
                f"The model has an input named {quoted(taken)}. If it computes its own loss, pass "
                "loss=None."
            )
        self._inputs = list(inputs)
        required, optional = _feeds_of(self.terms, graph)
        self.loss_feeds = [*required, *optional]
        optional = {name: kind for name, kind in optional.items() if name not in inputs}
        self.signature = signature = _Signature(inputs | required, optional, ignored=graph.inputs)
        signature.may_be_soft = {x.labels for x in self.terms if isinstance(x.loss, CrossEntropy)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Supervised, (self._graph, self.choice, self._batch_norm, self._why_fixed)

    def of_graph(self, graph: Graph) -> "Supervised":
        """The same losses, for another form of the model."""
        return Supervised(graph, self.choice, self._batch_norm, self._why_fixed)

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
        return self._metrics(self._infer(feeds, parameters), feeds)

    def judged(
        self, feeds: Named, parameters: Named
    ) -> tuple[dict[str, Mean], dict[str, Decisions]]:
        values, decisions = self._infer(feeds, parameters), {}
        with setting(current_node, "metrics"):
            for term in self.terms:
                if found := term.loss.decisions(values[term.output], term.targets(feeds)):
                    decisions[self._prefix(term)] = found
        return self._metrics(values, feeds), decisions

    def _metrics(self, values: Named, feeds: Named) -> dict[str, Mean]:
        results = {"loss": self._total(values, feeds)}
        with setting(current_node, "metrics"):
            for term in self.terms:
                own = term.loss.metrics(values[term.output], term.targets(feeds))
                if prefix := self._prefix(term):
                    own = {"loss": term.value(values, feeds), **own}
                results.update((prefix + name, value) for name, value in own.items())
        return results

    def _prefix(self, term: Term) -> str:
        return f"{term.output}_" if len(self.terms) > 1 else ""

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
            for term in self.terms:
                name, classes = term.labels or "", term.classes
                if name in feeds and (not classes or isinstance(classes[0], str)):
                    term.loss.check_labels(values[term.output], feeds[name], columns[name])

    def _infer(self, feeds: Named, parameters: Named, watched: Collection[str] = ()) -> Named:
        return self._walk(feeds, self._as_computed(parameters), Mode("running"), watched)

    def _walk(
        self, feeds: Named, parameters: Named, mode: Mode, watched: Collection[str] = ()
    ) -> Named:
        self.signature.check_shapes(feeds, self._why_fixed)
        given = {**parameters, **recorded({name: feeds[name] for name in self._inputs})}
        with setting(current_mode, mode):
            values = walk(self._graph, given, self.reads, watched)
        for name in self._scores:
            value = values[name]
            require_floats(name, value if not isinstance(value, Tensor) else value.dtype)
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


def _feeds_of(terms: Iterable[Term], graph: Graph) -> tuple[dict[str, Any], dict[str, Any]]:
    """The types of what the losses must be fed, and of what they may be."""
    required: dict[str, Any] = {}
    optional: dict[str, Any] = {}
    for term in terms:
        further = required if isinstance(term.loss, UsersLoss) else optional
        further |= {name: graph.inputs.get(name, Numbers()) for name in term.feeds.values()}
        dtype = term.loss.labels_dtype
        kind = Numbers() if dtype is None else TensorType(dtype, None)
        if term.labels and term.tokens:
            optional |= {term.labels: kind, MASK: Numbers()}
        elif term.labels:
            required[term.labels] = ClassLabels(term.classes) if term.classes else kind
    return required, {name: kind for name, kind in optional.items() if name not in required}


def _scaled(term: Term, values: Named, feeds: Named) -> Mean:
    with setting(current_node, "loss"):
        value, weight = term.value(values, feeds)
        return Mean(
            cast(value if term.loss.scale == 1 else term.loss.scale * value, FLOAT32), weight
        )


def _weighs_apart(term: Term, graph: Graph) -> bool:
    """Unless every sample of every batch is known to count the same."""
    shape = graph.values[term.output].shape
    is_regular = shape is not None and all(isinstance(size, int) for size in shape[1:])
    has_rows = all(axis in (0, None) for axis in graph.batch_axes.by_input.values())
    is_by_sample = shape and len(shape) and _leading_size(graph) == shape[0]
    return term.loss.has_own_weights or not (is_regular and has_rows and is_by_sample)


def _leading_size(graph: Graph) -> object:
    shape = graph.values[next(iter(graph.inputs))].shape if graph.inputs else None
    return shape[0] if shape and len(shape) else None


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
