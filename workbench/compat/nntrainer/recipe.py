"""How one of nntrainer's layers is made of ours."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench import nn
from workbench.arrays import Array
from workbench.compat.nntrainer.spelling import LayerProperties, spell_shape
from workbench.nn.layer import Layer, Signal


class StoredWeight(NamedTuple):
    name: str
    parameter: str
    """The parameter that holds it, without the name of its layer."""
    view: Callable[[Array], Array]
    """Picks the weight's elements from the parameter, in the file's order. It computes nothing."""
    trainable: bool = True


@dataclass
class LayerRecipe:
    """What a layer's function reads, and where it lists the weights, in the file's order.

    The function takes and gives samples of shape (channel, height, width).
    """

    properties: LayerProperties
    inference: bool
    weights: list[StoredWeight] = field(default_factory=list)

    def has_bias(self) -> bool:
        self.properties.require_zero("weight_decay")
        self.properties.require_zero("bias_decay")
        return not self.properties.flag("disable_bias")

    def list_dense(self, bias: bool, prefix: str = "") -> None:
        self.weights.append(StoredWeight(f"{prefix}weight", f"{prefix}weight", lambda w: w.T))
        if bias:
            self.weights.append(StoredWeight(f"{prefix}bias", f"{prefix}bias", lambda b: b))

    def refuse_dropout(self) -> None:
        if self.inference:
            self.properties.number("dropout_rate", 0)
        else:  # after a random mask, no element can be compared
            self.properties.require_zero("dropout_rate")

    def squeezed(self, x: Signal, *axes: int) -> Signal:
        """Without these axes, which count the batch as 0 and must have size 1."""
        if any(x.shape[axis - 1] != 1 for axis in axes):
            wanted = ":".join("1" if axis in axes else name for axis, name in enumerate("BCHW"))
            raise self.properties.refusal(
                f"takes inputs of shape {wanted}, but one is B:{spell_shape(x.shape)}."
            )
        return apply(nn.Reshape([n for i, n in enumerate(x.shape, 1) if i not in axes]), x)


def apply(layer: Layer, *inputs: Signal) -> Signal:
    """For a layer with one output."""
    result: Signal = layer(*inputs)
    return result


def padded(x: Signal) -> Signal:
    """With 1s in front, up to (channel, height, width)."""
    return x if len(x.shape) == 3 else apply(nn.Reshape((1, 1, 1, *x.shape)[-3:]), x)
