"""The usual objective: a model joined to a loss for one or more of its outputs."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array, is_float
from workbench.data.meaning import Meaning
from workbench.engine.support import check_support
from workbench.engine.walk import walk
from workbench.errors import ArgumentError, FeedError, ModelError, quoted, unknown_name
from workbench.graph.batch_axis import batch_axes
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType, UnknownType
from workbench.model.feeds import Numbers, Signature
from workbench.model.forward import as_declared, signature_for
from workbench.operators.mode import BatchNorm, Mode, current_mode
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.elementwise import add, cast
from workbench.primitives.tensor import Tensor, ValueNeeded, constant, current_node, setting
from workbench.training.classification import BCEWithLogits, CrossEntropy
from workbench.training.diagnosis import require_gradient_paths
from workbench.training.losses import (
    L1,
    MSE,
    Huber,
    Loss,
    Mean,
    UsersLoss,
    input_of,
    without_ending,
)
from workbench.training.objective import LABELS, Backward, Named, Objective, as_loss, batch_size_of

OneLoss: TypeAlias = str | Loss | Callable[[Tensor, Tensor], Tensor]
LossChoice: TypeAlias = OneLoss | Mapping[str, OneLoss] | None

_NAMED_LOSSES = {
    "cross_entropy": CrossEntropy(),
    "bce_with_logits": BCEWithLogits(),
    "mse": MSE(),
    "l1": L1(),
    "huber": Huber(),
}


class _Term(NamedTuple):
    loss: Loss
    output: str
    ending: ir.Node | None
    labels: str


class Supervised(Objective):
    """With no loss, the model's first output is the loss."""

    def __init__(
        self, graph: Graph, loss: LossChoice, batch_norm: BatchNorm, why_fixed: str = ""
    ) -> None:
        """`why_fixed` says what kept the model's batch size from being made free."""
        self._graph, self._batch_norm, self._why_fixed = graph, batch_norm, why_fixed
        self._choice = dict(loss) if isinstance(loss, Mapping) else loss
        self._terms = _terms(graph, loss)
        self.scored_output = self._terms[0].output if self._terms else next(iter(graph.outputs))
        self.reads = [term.output for term in self._terms] or [self.scored_output]
        check_support(graph.ir, graph.needed_for(self.reads)[0])
        self.label_names = {term.output: term.labels for term in self._terms}
        self.output_names = ["loss"]
        self.stored_meaning = Meaning.stored_in(graph)
        self.takes_nan = any(node.op_type in ("Imputer", "IsNaN") for node in graph.nodes)

        inputs = signature_for(graph, self.reads).required
        if others := [name for name, kind in inputs.items() if not isinstance(kind, TensorType)]:
            raise ModelError(f"Training takes tensors, but the inputs {quoted(others)} are not.")
        if taken := inputs.keys() & self.label_names.values():
            raise ModelError(
                f"The model has an input named {quoted(taken)}. If it computes its own loss, pass "
                "loss=None."
            )
        self._inputs = list(inputs)
        for term in self._terms:
            dtype = term.loss._labels_dtype
            inputs[term.labels] = Numbers() if dtype is None else TensorType(dtype, None)
        self.signature = Signature(inputs, {}, ignored=graph.inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """The terms point at nodes, so they are found anew."""
        arguments = self._graph, self._choice, self._batch_norm, self._why_fixed
        return Supervised, arguments, {"meaning": self.meaning}

    @property
    def eval_graph(self) -> Graph:
        return self._graph

    def backward(
        self, feeds: Named, parameters: Named, trainable: Collection[str], key: Tensor
    ) -> Backward:
        watched = {name: watch(parameters[name]) for name in trainable}
        given = self._as_computed({**parameters, **watched})
        mode = Mode(self._batch_norm, key)
        loss = self._total(self._forward(feeds, given, mode), feeds)
        grads = gradients({loss.value: constant(1, FLOAT32)}, list(watched.values()))
        by_name = dict(zip(watched, grads, strict=True))
        require_gradient_paths(loss.value, watched, by_name)
        moved = {
            n: cast(mode.statistics[x], FLOAT32) for n, x in given.items() if x in mode.statistics
        }
        return Backward({"loss": loss.value}, loss, by_name, moved)

    def evaluate(self, feeds: Named, parameters: Named) -> Named:
        return {"loss": self._total(self._inference(feeds, parameters), feeds).value}

    def metrics(self, feeds: Named, parameters: Named) -> dict[str, Mean]:
        values = self._inference(feeds, parameters)
        results = {"loss": self._total(values, feeds)}
        with setting(current_node, "metrics"):
            for loss, output, _, labels in self._terms:
                own = loss._metrics(values[output], feeds[labels])
                if len(self._terms) > 1:
                    own = {"loss": loss._value(values[output], feeds[labels]), **own}
                    own = {f"{output}_{name}": value for name, value in own.items()}
                results.update(own)
        return results

    def inspect(
        self, feeds: Named, parameters: Named, names: Collection[str]
    ) -> tuple[Tensor, Named]:
        values = self._walk(feeds, self._as_computed(parameters), Mode("running"), names)
        return self._total(self._scores(values), feeds).value, {n: values[n] for n in names}

    def summarised(self, means: dict[str, float]) -> dict[str, float]:
        """Each of several losses has weights of its own, so their sum is taken last."""
        if len(self._terms) < 2:
            return means
        return {**means, "loss": sum(t.loss.scale * means[f"{t.output}_loss"] for t in self._terms)}

    def check(self, columns: Mapping[str, Array], batch_size: int) -> None:
        if time_major := [
            n for n, a in batch_axes(self._graph.ir, self._graph.inputs).items() if a
        ]:
            raise FeedError(
                f"The samples of {quoted(time_major)} lie along the second axis, and time along "
                "the first, so they cannot be batched by rows. Pass a list of feeds, one per batch."
            )
        first_rows = self.signature.convert({name: x[:1] for name, x in columns.items()})
        feeds = {n: Tensor((batch_size, *x.shape[1:]), x.dtype) for n, x in first_rows.items()}
        with suppress(ValueNeeded):  # such a model can only be checked by running it
            values = self._inference(feeds, {})
            self._total(values, feeds)
            for loss, output, _, labels in self._terms:
                loss._check_labels(values[output], feeds[labels], columns[labels])

    def _inference(self, feeds: Named, parameters: Named) -> Named:
        return self._forward(feeds, self._as_computed(parameters), Mode("running"))

    def _forward(self, feeds: Named, parameters: Named, mode: Mode) -> Named:
        return self._scores(self._walk(feeds, parameters, mode))

    def _walk(
        self, feeds: Named, parameters: Named, mode: Mode, watched: Collection[str] = ()
    ) -> Named:
        self.signature.check_shapes(feeds, self._why_fixed)
        endings = [term.ending for term in self._terms if term.ending]
        names = [*self.reads, *map(input_of, endings)]
        ended = [node.outputs[0].name or "" for node in endings]
        with setting(current_mode, mode):
            inputs = {name: feeds[name] for name in self._inputs}
            given = {**parameters, **inputs}
            values = walk(self._graph, given, names, [*ended, *watched], widen=True)
        for name in [*names, *ended]:
            value = values[name]
            _require_floats(name, value if not isinstance(value, Tensor) else value.dtype)
            if not value.size:
                raise FeedError("The batch is empty, so it has no loss. Feed at least one sample.")
        return values

    def _scores(self, values: Named) -> Named:
        scores = {name: values[name] for name in self.reads}
        for _, output, node, _ in self._terms:
            if node:
                ended = values[node.outputs[0].name or ""]
                scores[output] = without_ending(values[output], ended, values[input_of(node)])
        return scores

    def _as_computed(self, parameters: Named) -> Named:
        """In float32, unless the graph's own type is wider."""
        wide = {
            name: x for name, x in parameters.items() if self._graph.parameters[name].itemsize > 4
        }
        return {**parameters, **as_declared(self._graph, wide)}

    def _total(self, values: Named, feeds: Named) -> Mean:
        """A float32 scalar."""
        with setting(current_node, "loss"):
            if not self._terms:
                return as_loss(values[self.scored_output], feeds)
            means = [t.loss._value(values[t.output], feeds[t.labels]) for t in self._terms]
            scaled = (
                cast(mean.value if term.loss.scale == 1 else term.loss.scale * mean.value, FLOAT32)
                for term, mean in zip(self._terms, means, strict=True)
            )
            return Mean(
                reduce(add, scaled), means[0].weight if len(means) == 1 else batch_size_of(feeds)
            )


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
        (output,) = graph.value_names(loss.output or next(iter(graph.outputs)))
        if not isinstance(declared := graph.outputs.get(output), UnknownType | None):
            _require_floats(output, declared)
        attached, ending = loss._attach(graph, output)
        terms.append(_Term(attached, output, ending, f"{LABELS}/{output}" if several else LABELS))
    return terms


def _chosen(choice: OneLoss) -> Loss:
    if isinstance(choice, Loss):
        return choice
    if callable(choice) and not isinstance(choice, type):
        return UsersLoss(function=choice)
    if not isinstance(choice, str) or choice not in _NAMED_LOSSES:
        raise unknown_name("loss", choice, _NAMED_LOSSES)
    return _NAMED_LOSSES[choice]
