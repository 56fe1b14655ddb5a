"""What a session minimises."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from workbench.arrays import FLOAT32, Array
from workbench.data.schema import Schema
from workbench.errors import ModelError
from workbench.graph.batching import BatchAxes
from workbench.graph.graph import Graph
from workbench.model.feeds import Signature
from workbench.primitives.elementwise import cast
from workbench.primitives.movement import reshape
from workbench.primitives.tensor import Tensor, constant
from workbench.training.losses.loss import LABELS as LABELS
from workbench.training.losses.loss import Decisions, Mean

Named = Mapping[str, Tensor]


class BackwardPass(NamedTuple):
    """One pass forward and backward."""

    outputs: Named
    """What a train step returns."""
    loss: Mean
    gradients: Named
    statistics: Named
    """New values for the running statistics that moved."""
    parts: Sequence[tuple[Mean, Named]] = ()
    """If asked for, each of the objective's `loss_parts`, with its gradients."""


def as_loss(output: Tensor, samples: int) -> Mean:
    """The loss of a graph that computes its own."""
    if output.size != 1:
        raise ModelError(
            f"The graph's first output is taken as the loss, but has shape {output.shape} and not "
            "one number. Choose a loss, such as 'cross_entropy' or 'mse'."
        )
    return Mean(cast(reshape(output, ()), FLOAT32), constant(samples, FLOAT32))


class Objective(ABC):
    signature: Signature
    """Of a train step."""
    label_names: Mapping[str, str]
    """The feeds that are targets, by the output that each is for."""
    batch_axes: BatchAxes
    output_names: list[str]
    scored_output: str
    """What users' metrics are given."""
    reads: Sequence[str] = ()
    """The values of the eval graph that the loss is made of, if it is not in that graph."""

    default_outputs: list[str] | None = None
    """Of predictions and exports, if not the graph's own."""

    schema = Schema()
    """What the model's file says of its data."""
    classifies = False
    """Whether the loss is a cross-entropy, whose unit is the same for all data."""
    is_binary = False
    """Whether the labels say yes or no."""
    conditional: Collection[str] = ()
    """The parameters that only a branch or a loop reads, so that a step may pass them by."""
    takes_nan = False
    """Whether the model fills in missing values by itself."""
    loss_parts = 0
    """How many of several losses weigh a batch by something other than its samples."""
    loss_feeds: Collection[str] = ()
    """What the loss may be fed besides the labels, and a prediction has no use for."""
    metric_names: Collection[str] = ("accuracy",)
    """Those that can be asked for by name."""
    from_artifacts = False
    """Whether it runs ONNX Runtime's training graphs."""

    @property
    @abstractmethod
    def eval_graph(self) -> Graph:
        """What predictions run."""

    @property
    def eval_signature(self) -> Signature:
        return self.signature

    @property
    def eval_output_names(self) -> list[str]:
        return self.output_names

    def require_gradients(self, names: Collection[str]) -> None:  # noqa: B027
        """Refuses to train parameters whose gradients it cannot give."""

    @abstractmethod
    def backward(
        self, feeds: Named, parameters: Named, trainable: Collection[str], key: Tensor, parts: bool
    ) -> BackwardPass:
        """`key` is this step's source of random numbers. `parts` asks for the pass's `parts`."""

    @abstractmethod
    def evaluate(self, feeds: Named, parameters: Named) -> Named:
        """What an eval step returns."""

    @abstractmethod
    def metrics(self, feeds: Named, parameters: Named) -> dict[str, Mean]:
        """The "loss" without dropout and with running statistics, and whatever else is reported."""

    def judged(
        self, feeds: Named, parameters: Named
    ) -> tuple[dict[str, Mean], dict[str, Decisions]]:
        """The `metrics`, and each classifier's decisions by the prefix of its metrics' names."""
        return self.metrics(feeds, parameters), {}

    @abstractmethod
    def inspect(
        self, feeds: Named, parameters: Named, names: Collection[str]
    ) -> tuple[Tensor, Named]:
        """The loss as in `metrics`, and these values of the eval graph, watched for gradients."""

    def summarised(self, means: dict[str, float]) -> dict[str, float]:
        """What is reported, given the means of `metrics` over a whole dataset."""
        return means

    def check(self, columns: Mapping[str, Array], batch_size: int) -> None:  # noqa: B027
        """Raises now what a batch of this size from these columns would raise in mid-epoch."""
