"""A model joined to a loss."""

from collections.abc import Mapping
from contextlib import suppress

from workbench.arrays import FLOAT32, Array, Shape, convert, is_float
from workbench.engine.walk import walk
from workbench.errors import FeedError, ModelError, quoted
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType
from workbench.model.feeds import Signature
from workbench.model.forward import as_declared, signature_for
from workbench.primitives.elementwise import cast
from workbench.primitives.movement import reshape
from workbench.primitives.tensor import Tensor, ValueNeeded, constant, current_node, setting
from workbench.training.losses import Loss

LABELS = "labels"

Named = Mapping[str, Tensor]


class Objective:
    """Without a loss, the model's first output is the loss."""

    def __init__(self, graph: Graph, loss: Loss | None) -> None:
        self._graph, self._loss = graph, loss
        name, declared = next(iter(graph.outputs.items()))
        self._output = loss.attach(graph) if loss else name
        if not isinstance(declared, TensorType) or not is_float(declared.dtype):
            raise ModelError(
                f"The model's first output, {name!r}, is {declared}, which has no gradient. "
                "Export the model with its scores as the first output."
            )
        inputs = signature_for(graph, [self._output]).required
        self._types = required = {n: t for n, t in inputs.items() if isinstance(t, TensorType)}
        if others := inputs.keys() - required.keys():
            raise ModelError(f"Training takes tensors, but the inputs {quoted(others)} are not.")
        if loss and LABELS in required:
            raise ModelError(
                f"The model has an input named {LABELS!r}. If it computes its own loss, pass "
                "loss=None."
            )
        self.input_names = list(required)
        if loss:
            required[LABELS] = TensorType(loss.labels_dtype(declared.dtype), None)
        self.signature = Signature(required, {}, ignored=graph.inputs)

    @property
    def fixed_batch_size(self) -> int | None:
        sizes = (t.shape[0] for t in self._types.values() if t.shape)
        return next((size for size in sizes if isinstance(size, int)), None)

    def loss(self, feeds: Named, parameters: Named) -> Tensor:
        """A float32 scalar."""
        return self._loss_of(self._forward(feeds, parameters), feeds)

    def metrics(self, feeds: Named, parameters: Named) -> dict[str, Tensor]:
        output = self._forward(feeds, parameters)
        loss = self._loss_of(output, feeds)
        with setting(current_node, "metrics"):
            return {
                "loss": loss,
                **(self._loss.metrics(output, feeds[LABELS]) if self._loss else {}),
            }

    def check(self, columns: Mapping[str, Array], batch_size: int) -> None:
        """Raises now what a batch of this size from these columns would raise in mid-epoch."""

        def placeholder(name: str, shape: Shape) -> Tensor:
            return Tensor((batch_size, *shape[1:]), self._types[name].dtype)

        feeds = {name: placeholder(name, column.shape) for name, column in columns.items()}
        with suppress(ValueNeeded):  # such a model can only be checked by running it
            output = self._forward(feeds, {})
            self._loss_of(output, feeds)
            if self._loss:
                labels = convert(columns[LABELS], feeds[LABELS].dtype, repr(LABELS))
                self._loss.check_labels(output.shape, constant(labels))

    def _forward(self, feeds: Named, parameters: Named) -> Tensor:
        self.signature.check_shapes(feeds)
        given = as_declared(self._graph, parameters)
        given.update((name, feeds[name]) for name in self.input_names)
        output: Tensor = walk(self._graph, given, [self._output])[self._output]
        return output

    def _loss_of(self, output: Tensor, feeds: Named) -> Tensor:
        if not output.size:
            raise FeedError("The batch is empty, so it has no loss. Feed at least one sample.")
        with setting(current_node, "loss"):
            if self._loss:
                return cast(self._loss(output, feeds[LABELS]), FLOAT32)
            if output.size != 1:
                raise ModelError(
                    f"With loss=None the model's first output must be one number, but it has "
                    f"shape {output.shape}. Choose a loss, such as 'cross_entropy' or 'mse'."
                )
            return cast(reshape(output, ()), FLOAT32)
