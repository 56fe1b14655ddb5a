"""Loss functions: from a model's output and the labels to one number."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from workbench.arrays import INT64, DType, Shape
from workbench.errors import FeedError, ModelError, unknown_name
from workbench.graph.graph import Graph
from workbench.primitives.elementwise import cast, equal
from workbench.primitives.movement import reshape
from workbench.primitives.reductions import ArgMax, mean
from workbench.primitives.softmax import checked_labels, cross_entropy
from workbench.primitives.tensor import Tensor


class Loss(ABC):
    def attach(self, graph: Graph) -> str:
        """The value of the graph that this loss is taken of."""
        return next(iter(graph.outputs))

    def labels_dtype(self, output: DType) -> DType:
        return output

    def check_labels(self, output_shape: Shape, labels: Tensor) -> None:  # noqa: B027
        """Refuses a whole dataset's labels, before training on any of them."""

    @abstractmethod
    def __call__(self, output: Tensor, labels: Tensor) -> Tensor: ...

    def metrics(self, output: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Means over the batch that evaluation reports beside the loss."""
        return {}


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """For logits of shape (batch, classes), and one class number per sample."""

    def attach(self, graph: Graph) -> str:
        # A final softmax is part of this loss already; taking it twice would flatten the gradients.
        output = value = graph.values[super().attach(graph)]
        while (node := value.producer()) and node.inputs and node.inputs[0]:
            if node.op_type in ("Softmax", "LogSoftmax"):
                return node.inputs[0].name or ""
            if node.op_type != "Identity":
                break
            value = node.inputs[0]
        return output.name or ""

    def labels_dtype(self, output: DType) -> DType:
        return INT64

    def check_labels(self, output_shape: Shape, labels: Tensor) -> None:
        checked_labels(labels, output_shape[1])

    def __call__(self, output: Tensor, labels: Tensor) -> Tensor:
        if output.ndim != 2 or output.shape[1] < 2:
            raise ModelError(
                f"cross_entropy needs scores of shape (batch, classes) for at least two classes, "
                f"but the model gives {output.shape}. For a regression, pass loss='mse'."
            )
        if labels.shape != output.shape[:1]:
            advice = {
                output.shape: "For one-hot labels, pass labels.argmax(1).",
                (output.shape[0], 1): "Drop the second axis: labels.ravel().",
            }.get(labels.shape, "Give one class number per sample.")
            raise FeedError(
                f"'labels' has shape {labels.shape}, but must have {output.shape[:1]}. {advice}"
            )
        return mean(cross_entropy(output, labels, axis=1))

    def metrics(self, output: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"accuracy": mean(cast(equal(ArgMax.of(output, [1]), labels), "float64"))}


@dataclass(frozen=True)
class MeanSquaredError(Loss):
    def __call__(self, output: Tensor, labels: Tensor) -> Tensor:
        # Broadcasting (batch,) against (batch, 1) would compare every sample with every other.
        if output.shape not in (labels.shape, (*labels.shape, 1)):
            raise FeedError(
                f"'labels' has shape {labels.shape}, but must have the output's, {output.shape}."
            )
        error = output - reshape(cast(labels, output.dtype), output.shape)
        return mean(error * error)


_LOSSES: dict[str, Loss] = {"cross_entropy": CrossEntropy(), "mse": MeanSquaredError()}


def find_loss(name: str) -> Loss:
    if not isinstance(name, str) or name not in _LOSSES:
        raise unknown_name("loss", name, _LOSSES)
    return _LOSSES[name]
