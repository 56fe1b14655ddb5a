"""The losses that `generate_artifacts` can add to a model."""

from abc import ABC, abstractmethod

import numpy as np
import numpy.typing as npt
from onnx import TensorProto

from workbench.arrays import Array
from workbench.compat.onnxruntime.training.generation.builder import Builder, Value
from workbench.errors import ArgumentError, quoted

__all__ = ["BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "MSELoss"]

_REDUCTIONS = ("mean", "sum", "none")


class Loss(ABC):
    def __init__(self, reduction: str = "mean") -> None:
        if reduction not in _REDUCTIONS:
            raise ArgumentError(
                f"reduction must be one of {quoted(_REDUCTIONS)}, not {reduction!r}."
            )
        self._reduction = reduction

    @abstractmethod
    def _add_to(self, builder: Builder, prediction: str, target: str = ...) -> Value:
        """The target becomes an input, unless the graph has a value of that name."""


class _ElementwiseLoss(Loss):
    @abstractmethod
    def _of_each(self, prediction: Value, target: Value) -> Value: ...

    def _add_to(self, builder: Builder, prediction: str, target: str = "target") -> Value:
        if target not in builder:
            builder.add_input(target, TensorProto.FLOAT, builder[prediction].dims)
        losses = self._of_each(builder[prediction], builder[target])
        name = [builder.fresh_name("loss")]
        if self._reduction == "none":
            return builder.ops("Identity", [losses], name)[0]
        return builder.ops(f"Reduce{self._reduction.title()}", [losses], name, keepdims=0)[0]


class MSELoss(_ElementwiseLoss):
    """The squared difference from the input `target`."""

    def _of_each(self, prediction: Value, target: Value) -> Value:
        return (prediction - target).op("Pow", 2.0)


class L1Loss(_ElementwiseLoss):
    """The absolute difference from the input `target`."""

    def _of_each(self, prediction: Value, target: Value) -> Value:
        return (prediction - target).op("Abs")


class BCEWithLogitsLoss(_ElementwiseLoss):
    """Binary cross-entropy against the input `target`. It is finite for every finite logit."""

    def __init__(
        self,
        weight: npt.ArrayLike | None = None,
        reduction: str = "mean",
        pos_weight: npt.ArrayLike | None = None,
    ) -> None:
        super().__init__(reduction)
        self._weight = _weights("weight", weight)
        self._pos_weight = _weights("pos_weight", pos_weight)

    def _of_each(self, prediction: Value, target: Value) -> Value:
        positive = target if self._pos_weight is None else target * self._pos_weight
        of_positives = positive * (-prediction).op("Softplus")
        losses = of_positives + (1.0 - target) * prediction.op("Softplus")
        return losses if self._weight is None else losses * self._weight


class CrossEntropyLoss(Loss):
    """Softmax cross-entropy against the int64 input `labels`, with the classes on axis 1.

    Without `ignore_index`, a label of -1 is ignored.
    """

    def __init__(
        self,
        weight: npt.ArrayLike | None = None,
        reduction: str = "mean",
        ignore_index: int | None = None,
    ) -> None:
        super().__init__(reduction)
        if not isinstance(ignore_index, int | np.integer | None):
            raise ArgumentError(f"ignore_index must be a whole number, not {ignore_index!r}.")
        self._weight = _weights("weight", weight)
        self._ignore_index = -1 if ignore_index is None else int(ignore_index)

    def _add_to(self, builder: Builder, prediction: str, target: str = "labels") -> Value:
        dims = builder[prediction].dims
        if dims is not None and len(dims) < 2:
            raise ArgumentError(
                f"Cross-entropy needs scores of shape (batch, classes, ...), but {prediction!r} "
                f"has {dims}. For one logit per sample, use BCEWithLogitsLoss."
            )
        classes = dims[1] if dims else None
        if (
            self._weight is not None
            and isinstance(classes, int)
            and self._weight.shape != (classes,)
        ):
            raise ArgumentError(
                f"weight has shape {self._weight.shape}, but there are {classes} classes."
            )
        if target not in builder:
            builder.add_input(target, TensorProto.INT64, dims and (dims[0], *dims[2:]))
        if builder[target].element_type not in (TensorProto.INT32, TensorProto.INT64):
            raise ArgumentError(
                f"The model's own {target!r} would be the labels, but holds no integers. Give "
                f"loss_input_names=[{prediction!r}, <a new name for the labels>]."
            )
        return builder.ops(
            "SoftmaxCrossEntropyLoss",
            [builder[prediction], builder[target], self._weight],
            [builder.fresh_name("loss"), builder.fresh_name("log_prob")],
            reduction=self._reduction,
            ignore_index=self._ignore_index,
        )[0]


def _weights(name: str, values: npt.ArrayLike | None) -> Array | None:
    try:
        return None if values is None else np.array(values, np.float32)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} must be an array of numbers, not {values!r}.") from None
