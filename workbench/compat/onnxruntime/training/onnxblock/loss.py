"""The losses that `generate_artifacts` can add to a model."""

from abc import abstractmethod

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.arrays import Array
from workbench.compat.onnxruntime.training.generation.values import Dims, GraphValue, NameScope
from workbench.compat.onnxruntime.training.onnxblock.block import Block, fresh_name, typed_values
from workbench.errors import ArgumentError, quoted, unknown_name
from workbench.graph.building import Builder
from workbench.graph.contents import values_by_name
from workbench.graph.types import dtype_of

__all__ = ["BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "MSELoss"]

_REDUCTIONS = ("mean", "sum", "none")


class Loss(Block):
    def __init__(self, reduction: str = "mean") -> None:
        if reduction not in _REDUCTIONS:
            raise ArgumentError(
                f"reduction must be one of {quoted(_REDUCTIONS)}, not {reduction!r}."
            )
        self.reduction = reduction

    @abstractmethod
    def add_to(self, prediction: GraphValue, target: str = ...) -> GraphValue:
        """The target becomes an input, unless the graph has a value of that name."""

    def _build(self, prediction: str, target: str | None) -> str:
        """Copies to the base only what `add_to` adds, since the caller may hold parts of it."""
        graph, (model, values) = self.base.graph, typed_values(self.base)
        if prediction not in values:
            raise unknown_name("value in the graph", prediction, values)
        nodes, scope = len(model.graph), NameScope(Builder(model), "loss")
        result = self.add_to(scope[values[prediction]], target or fresh_name(graph, "input")).ir
        result.name = fresh_name(graph, "loss")
        graph.node.extend(map(ir.serde.serialize_node, list(model.graph)[nodes:]))
        graph.input.extend(
            ir.serde.serialize_value(x) for x in model.graph.inputs if x.name not in values
        )
        graph.initializer.extend(
            ir.serde.serialize_tensor(x.const_value)
            for name, x in model.graph.initializers.items()
            if name not in values and x.const_value is not None
        )
        return result.name


class _ElementwiseLoss(Loss):
    @abstractmethod
    def _of_each(self, prediction: GraphValue, target: GraphValue) -> GraphValue: ...

    def build(self, loss_input_name: str, target_name: str | None = "target") -> str:
        return self._build(loss_input_name, target_name)

    def add_to(self, prediction: GraphValue, target: str = "target") -> GraphValue:
        given = _target(prediction, target, ir.DataType.FLOAT, prediction.dims)
        losses = self._of_each(prediction, given)
        if self.reduction == "none":
            return losses
        return losses.op(f"Reduce{self.reduction.title()}", keepdims=0)


class MSELoss(_ElementwiseLoss):
    """The squared difference from the target."""

    def _of_each(self, prediction: GraphValue, target: GraphValue) -> GraphValue:
        return (prediction - target).op("Pow", 2.0)


class L1Loss(_ElementwiseLoss):
    """The absolute difference from the target."""

    def _of_each(self, prediction: GraphValue, target: GraphValue) -> GraphValue:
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

    def _of_each(self, prediction: GraphValue, target: GraphValue) -> GraphValue:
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

    def build(self, scores_input_name: str, labels_name: str = "labels") -> str:
        return self._build(scores_input_name, labels_name)

    def add_to(self, prediction: GraphValue, target: str = "labels") -> GraphValue:
        name, dims = prediction.ir.name, prediction.dims
        if dims is not None and len(dims) < 2:
            raise ArgumentError(
                f"Cross-entropy needs scores of shape (batch, classes, ...), but {name!r} "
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
        labels = _target(prediction, target, ir.DataType.INT64, dims and (dims[0], *dims[2:]))
        if dtype_of(labels.ir) not in ("int32", "int64"):
            raise ArgumentError(
                f"The model's own {target!r} would be the labels, but holds no integers. Give "
                f"loss_input_names=[{name!r}, <a new name for the labels>]."
            )
        inputs = [prediction, labels, self._weight]
        attributes = {"reduction": self.reduction, "ignore_index": self._ignore_index}
        return prediction.scope.ops("SoftmaxCrossEntropyLoss", inputs, 2, **attributes)[0]


def _target(prediction: GraphValue, name: str, dtype: ir.DataType, dims: Dims | None) -> GraphValue:
    graph = prediction.scope.builder.model.graph
    if (target := values_by_name(graph).get(name)) is None:
        graph.inputs.append(target := ir.val(name, dtype, dims))
    return prediction.scope[target]


def _weights(name: str, values: npt.ArrayLike | None) -> Array | None:
    try:
        return None if values is None else np.array(values, np.float32)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} must be an array of numbers, not {values!r}.") from None
