"""An objective whose backward pass is the supplied graph's own."""

from collections.abc import Collection
from pathlib import Path

import onnx_ir as ir

from workbench.arrays import FLOAT32, INT64
from workbench.engine.walk import walk
from workbench.errors import ArgumentError, ModelError, quoted
from workbench.graph.graph import Graph
from workbench.model.feeds import Signature
from workbench.operators.mode import Mode, current_mode
from workbench.operators.ort.losses import DEFAULT_IGNORE_INDEX
from workbench.primitives.elementwise import cast
from workbench.primitives.movement import full
from workbench.primitives.tensor import Tensor, constant, setting
from workbench.training.io.artifacts.files import BUFFER, RESET, is_users
from workbench.training.losses.classification import CrossEntropy
from workbench.training.losses.loss import Mean
from workbench.training.step.objective import LABELS, BackwardPass, Named, Objective, as_loss

_TARGETS = (LABELS, "target")


class Supplied(Objective):
    from_artifacts = True

    def __init__(self, training: Graph, evaluation: Graph | None, folder: Path | None) -> None:
        """`folder` is the checkpoint's, if that was a file."""
        self._training, self._evaluation, self.folder = training, evaluation, folder
        self.signature, self.batch_axes = _signature(training), (evaluation or training).batch_axes
        self._eval_signature = evaluation and _signature(evaluation)
        self.output_names = list(filter(is_users, training.outputs))
        targets = [name for name in self.signature.required if name in _TARGETS]
        self.scored_output = _entering_loss(evaluation or training, targets)
        self.default_outputs = [self.scored_output]
        self.label_names = dict.fromkeys([self.scored_output], targets[-1]) if targets else {}

    @property
    def eval_graph(self) -> Graph:
        if self._evaluation is None:
            raise ModelError("This training session has no evalModel loaded.")
        return self._evaluation

    @property
    def eval_signature(self) -> Signature:
        return self._eval_signature or _signature(self.eval_graph)

    @property
    def eval_output_names(self) -> list[str]:
        return list(self.eval_graph.outputs)

    def require_gradients(self, names: Collection[str]) -> None:
        if lacking := [name for name in names if name + BUFFER not in self._training.inputs]:
            raise ArgumentError(
                f"The training graph has no gradient for {quoted(lacking)}. Generate the artifacts "
                "again, with them in requires_grad."
            )

    def backward(
        self, feeds: Named, parameters: Named, trainable: Collection[str], key: Tensor, parts: bool
    ) -> BackwardPass:
        """Has the accumulators overwrite their buffers, which leaves this batch's gradients."""
        graph, mode = self._training, Mode(random_key=key)
        self.signature.check_shapes(feeds)
        buffers = {name + BUFFER: full(parameters[name].shape, 0, FLOAT32) for name in trainable}
        # They feed no output that a user sees, but must run.
        accumulators = [_output_of_user(graph.values[name]) for name in buffers]
        given = {**parameters, **feeds, **buffers, RESET: constant([True])}
        with setting(current_mode, mode):
            values = walk(graph, given, [*self.output_names, *accumulators])
        return BackwardPass(
            {name: values[name] for name in self.output_names},
            as_loss(values[self.output_names[0]], self.batch_axes.count(feeds)),
            {name: mode.statistics[buffers[name + BUFFER]] for name in trainable},
            {name: mode.statistics[x] for name, x in parameters.items() if x in mode.statistics},
        )

    def evaluate(self, feeds: Named, parameters: Named) -> Named:
        return self._infer(feeds, parameters, self.eval_output_names)

    def metrics(self, feeds: Named, parameters: Named) -> dict[str, Mean]:
        loss = self.eval_output_names[0]
        values = self._infer(feeds, parameters, [loss, self.scored_output])
        results = {"loss": as_loss(values[loss], self.batch_axes.count(feeds))}
        node = self.eval_graph.values[loss].producer()
        if node and node.op_type == "SoftmaxCrossEntropyLoss" and self.label_names:
            ignored = node.attributes.get_int("ignore_index", DEFAULT_IGNORE_INDEX)
            scores, labels = values[self.scored_output], feeds[self.label_names[self.scored_output]]
            results.update(
                CrossEntropy(axis=1, ignore_index=ignored).metrics(scores, cast(labels, INT64))
            )
        return results

    def inspect(
        self, feeds: Named, parameters: Named, names: Collection[str]
    ) -> tuple[Tensor, Named]:
        loss = self.eval_output_names[0]
        values = self._infer(feeds, parameters, [loss], names)
        return as_loss(values[loss], 1).value, {name: values[name] for name in names}

    def _infer(
        self, feeds: Named, parameters: Named, outputs: list[str], watched: Collection[str] = ()
    ) -> Named:
        self.eval_signature.check_shapes(feeds)
        used = {name: parameters[name] for name in self.eval_graph.parameters}
        with setting(current_mode, Mode("running")):
            return walk(self.eval_graph, {**used, **feeds}, outputs, watched)


def _signature(graph: Graph) -> Signature:
    return Signature({name: kind for name, kind in graph.inputs.items() if is_users(name)}, {})


def _output_of_user(buffer: ir.Value) -> str:
    if not buffer.consumers():
        raise ModelError(f"Nothing in the training graph adds to {buffer.name!r}.")
    return buffer.consumers()[0].outputs[0].name or ""


def _entering_loss(graph: Graph, targets: list[str]) -> str:
    """The last value through which all of the model's work reaches the loss."""
    loss = next(iter(graph.outputs))
    nodes = graph.needed_for([loss])[0]
    labelled = {graph.values[name] for name in targets if name in graph.values}
    learned = {graph.values[name] for name in graph.parameters}
    entering = set()
    for node in nodes:
        if labelled.intersection(node.inputs):
            labelled.update(node.outputs)
            entering |= learned.intersection(node.inputs)
        elif learned.intersection(node.inputs):
            learned.update(node.outputs)
    # A spelled-out loss may begin with steps that need no labels: go back to where they fork.
    forked = len(entering) > 1
    for node in reversed(nodes):
        in_loss = len(entering) > 1 or (forked and node.op_type == "Sigmoid")
        if in_loss and entering.intersection(node.outputs):
            entering = entering.difference(node.outputs) | learned.intersection(node.inputs)
    return (entering.pop().name or loss) if len(entering) == 1 else loss
