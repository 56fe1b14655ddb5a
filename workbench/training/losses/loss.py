"""What a loss is, and the losses that compare element by element."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from workbench.arrays import FLOAT32, Array, DType, Shape, is_float
from workbench.errors import ArgumentError, FeedError
from workbench.primitives import elementwise as ew
from workbench.primitives.differentiation import watch
from workbench.primitives.movement import reshape
from workbench.primitives.reductions import mean
from workbench.primitives.tensor import ShapeError, Tensor, ancestry, constant, operands_of
from workbench.training.settings import Checked


class Mean(NamedTuple):
    """A mean over a batch, and the weight with which it enters a mean over many."""

    value: Tensor
    weight: Tensor

    @classmethod
    def of(cls, terms: Tensor) -> Mean:
        return cls(mean(terms), constant(terms.size, FLOAT32))


@dataclass(frozen=True, kw_only=True)
class Loss(Checked, ABC):
    """`output` names the value that it is taken of; the default is the model's first output.
    `scale` weighs it against other losses.
    """

    output: str | None = None
    scale: float = 1.0
    labels_dtype: ClassVar[DType | None] = FLOAT32
    """None takes integers as int64, and other numbers as float32."""

    def __post_init__(self) -> None:
        self._numbers("scale")

    @property
    def has_own_weights(self) -> bool:
        """Whether the labels decide how much a batch counts."""
        return False

    def check_labels(self, output: Tensor, labels: Tensor, all_labels: Array) -> None:
        """Given a batch's placeholders, refuses a whole dataset's labels before training."""

    @abstractmethod
    def value(self, output: Tensor, labels: Tensor) -> Mean: ...

    def metrics(self, output: Tensor, labels: Tensor) -> dict[str, Mean]:
        """What evaluation reports beside the loss."""
        return {}


def without_ones(shape: Shape) -> Shape:
    return shape[:1] + tuple(size for size in shape[1:] if size != 1)


def aligned(labels: Tensor, output: Tensor) -> Tensor:
    # Broadcasting (batch,) against (batch, 1) would compare every sample with every other.
    if without_ones(labels.shape) != without_ones(output.shape):
        raise FeedError(
            f"The labels have shape {labels.shape}, but must have the output's, {output.shape}."
        )
    return reshape(ew.cast(labels, output.dtype), output.shape)


class MSE(Loss):
    """The mean squared difference."""

    def value(self, output: Tensor, labels: Tensor) -> Mean:
        error = output - aligned(labels, output)
        return Mean.of(error * error)


class L1(Loss):
    """The mean absolute difference."""

    def value(self, output: Tensor, labels: Tensor) -> Mean:
        return Mean.of(ew.absolute(output - aligned(labels, output)))


@dataclass(frozen=True, kw_only=True)
class Huber(Loss):
    """Half the squared difference up to `delta`, and linear beyond."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._numbers("delta", zero=False)

    def value(self, output: Tensor, labels: Tensor) -> Mean:
        error = output - aligned(labels, output)
        near = ew.clip(error, -self.delta, self.delta)
        return Mean.of(near * (error - 0.5 * near))


@dataclass(frozen=True, kw_only=True)
class UsersLoss(Loss):
    function: Callable[[Tensor, Tensor], Tensor] = field(repr=False)
    labels_dtype = None

    def value(self, output: Tensor, labels: Tensor) -> Mean:
        if without_ones(labels.shape) == without_ones(output.shape):
            labels = aligned(labels, output)
        output, labels = (watch(x) if x.is_constant else x for x in (output, labels))
        try:
            terms = self.function(output, labels)
        except (ShapeError, TypeError, AttributeError) as error:
            raise ArgumentError(
                f"The loss function failed on {output} and the labels {labels}: {error}. Write it "
                "with Tensor's operators and workbench.ops, where cast and reshape are too."
            ) from error
        if not isinstance(terms, Tensor) or not is_float(terms.dtype):
            raise ArgumentError(
                f"The loss function must return a float Tensor, not {terms!r}. Write it with "
                "Tensor's operators and workbench.ops."
            )
        _refuse_pairs(terms, output, labels)
        return Mean(mean(terms), constant(output.shape[0] if output.ndim else 1, FLOAT32))


def _refuse_pairs(terms: Tensor, output: Tensor, labels: Tensor) -> None:
    """A function that flattens only one of the two would compare each sample with every other."""
    samples = output.shape[0] if output.ndim else 1
    for x in ancestry([terms], stop=lambda x: x.serial <= max(output.serial, labels.serial)):
        shapes = {y.shape for y in operands_of(x)} if x.serial > output.serial else set()
        if samples > 1 and x.shape == (samples, samples) and shapes >= {(samples,), (samples, 1)}:
            raise ArgumentError(
                f"The loss function joins shapes ({samples},) and ({samples}, 1), which compares "
                f"each sample with every other. It is given the output as {output.shape} and the "
                f"labels as {labels.shape}; reshape both or neither."
            )
