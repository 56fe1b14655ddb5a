"""What a loss is, and the losses that compare element by element."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from workbench.arrays import FLOAT32, Array, DType, Shape
from workbench.errors import FeedError
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import reshape
from workbench.primitives.reductions import mean
from workbench.primitives.tensor import Tensor, constant
from workbench.training.settings import Checked

LABELS, SAMPLE_WEIGHT = "labels", "sample_weight"

Named = Mapping[str, Tensor]


class Mean(NamedTuple):
    """A mean over a batch, and the weight with which it enters a mean over many."""

    value: Tensor
    weight: Tensor

    @classmethod
    def of(cls, terms: Tensor) -> Mean:
        return cls(mean(terms), constant(terms.size, FLOAT32))


class Decisions(NamedTuple):
    """Class numbers, with a negative truth where none counts; or booleans, a column per class."""

    guesses: Tensor
    truths: Tensor
    classes: Tensor


@dataclass(frozen=True, kw_only=True)
class Loss(Checked, ABC):
    """`output` names the value that it is taken of; the default is the model's first output.
    `scale` weighs it against other losses.
    """

    output: str | None = None
    scale: float = 1.0
    labels_dtype: ClassVar[DType | None] = FLOAT32
    """None takes integers as int64, and other numbers as float32."""
    metric_names: ClassVar[tuple[str, ...]] = ()
    """Those of `metrics`, and those that can be had of its `decisions`."""

    def __post_init__(self) -> None:
        self._numbers("scale")

    @property
    def has_own_weights(self) -> bool:
        """Whether the labels decide how much a batch counts."""
        return False

    def check_labels(self, output: Tensor, labels: Tensor, all_labels: Array) -> None:
        """Given a batch's placeholders, refuses a whole dataset's labels before training."""

    @abstractmethod
    def value(self, output: Tensor, labels: Tensor, named: Named) -> Mean:
        """`named` has what else the loss reads, such as the sample weights if any are fed."""

    def metrics(self, output: Tensor, labels: Tensor) -> dict[str, Mean]:
        """What evaluation reports beside the loss."""
        return {}

    def decisions(self, output: Tensor, labels: Tensor) -> Decisions | None:
        """If it classifies."""
        return None


def without_ones(shape: Shape) -> Shape:
    return shape[:1] + tuple(size for size in shape[1:] if size != 1)


def aligned(labels: Tensor, output: Tensor) -> Tensor:
    # Broadcasting (batch,) against (batch, 1) would compare every sample with every other.
    if without_ones(labels.shape) != without_ones(output.shape):
        raise FeedError(
            f"The labels have shape {labels.shape}, but must have the output's, {output.shape}."
        )
    return reshape(ew.cast(labels, output.dtype), output.shape)


def weighted(terms: Tensor, named: Named) -> Tensor:
    """The sample weights multiply the terms. They do not change what a mean divides by."""
    if (weights := named.get(SAMPLE_WEIGHT)) is None:
        return terms
    if not weights.ndim or weights.shape != terms.shape[: weights.ndim]:
        raise FeedError(
            f"{SAMPLE_WEIGHT!r} has shape {weights.shape}, but the losses that it weighs have "
            f"{terms.shape}. Give one number per sample, or per label."
        )
    spread = reshape(weights, (*weights.shape, *[1] * (terms.ndim - weights.ndim)))
    return terms * ew.cast(spread, terms.dtype)


class MSE(Loss):
    """The mean squared difference."""

    def value(self, output: Tensor, labels: Tensor, named: Named) -> Mean:
        error = output - aligned(labels, output)
        return Mean.of(weighted(error * error, named))


class L1(Loss):
    """The mean absolute difference."""

    def value(self, output: Tensor, labels: Tensor, named: Named) -> Mean:
        return Mean.of(weighted(ew.absolute(output - aligned(labels, output)), named))


@dataclass(frozen=True, kw_only=True)
class Huber(Loss):
    """Half the squared difference up to `delta`, and linear beyond."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._numbers("delta", zero=False)

    def value(self, output: Tensor, labels: Tensor, named: Named) -> Mean:
        error = output - aligned(labels, output)
        near = ew.clip(error, -self.delta, self.delta)
        return Mean.of(weighted(near * (error - 0.5 * near), named))
