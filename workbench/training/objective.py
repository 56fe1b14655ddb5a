"""What a session minimises."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import NamedTuple

from workbench.arrays import Array
from workbench.model.feeds import Signature
from workbench.primitives.tensor import Tensor
from workbench.training.losses import Mean

LABELS = "labels"

Named = Mapping[str, Tensor]


class Backward(NamedTuple):
    """One pass forward and backward."""

    outputs: Named
    """What a train step returns."""
    loss: Mean
    gradients: Named
    statistics: Named
    """New values for the running statistics that moved."""


class Objective(ABC):
    signature: Signature
    """Of a train step."""
    eval_signature: Signature
    label_names: Mapping[str, str]
    """The feeds that are targets, by the output that each is for."""
    output_names: list[str]
    eval_output_names: list[str]
    scored_output: str
    """What users' metrics are given."""

    @abstractmethod
    def backward(
        self, feeds: Named, parameters: Named, trainable: Collection[str], key: Tensor
    ) -> Backward:
        """`key` is this step's source of random numbers."""

    @abstractmethod
    def evaluate(self, feeds: Named, parameters: Named) -> Named:
        """What an eval step returns."""

    @abstractmethod
    def metrics(self, feeds: Named, parameters: Named) -> dict[str, Mean]:
        """The "loss" without dropout and with running statistics, and whatever else is reported."""

    def check(self, columns: Mapping[str, Array], batch_size: int) -> None:  # noqa: B027
        """Raises now what a batch of this size from these columns would raise in mid-epoch."""

    @property
    def fixed_batch_size(self) -> int | None:
        shapes = (getattr(declared, "shape", None) for declared in self.signature.required.values())
        return next((shape[0] for shape in shapes if shape and isinstance(shape[0], int)), None)
