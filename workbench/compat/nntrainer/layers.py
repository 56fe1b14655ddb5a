"""nntrainer's layers, each made of ours."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from operator import add
from typing import Any, NamedTuple

import numpy as np

from workbench import nn
from workbench.arrays import Array, Shape
from workbench.compat.nntrainer.spelling import LayerProperties, parse_shape, spell_shape
from workbench.nn.convolution import Padding, same_padding
from workbench.nn.layer import Layer, Signal

_FUNCTIONS = ("tanh", "sigmoid", "relu")
# Where ONNX keeps each of nntrainer's gates.
_RNN_GATES, _GRU_GATES, _LSTM_GATES = (0,), (0, 1, 2), (0, 2, 3, 1)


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


def fully_connected(recipe: LayerRecipe, x: Signal) -> Signal:
    units, bias = recipe.properties.integer("unit"), recipe.has_bias()
    recipe.list_dense(bias)
    channels, height, width = x.shape
    rows = nn.Reshape((channels * height, width))(x)
    return apply(nn.Reshape((channels, height, units)), nn.Dense(units, bias=bias)(rows))


def conv1d(recipe: LayerRecipe, x: Signal) -> Signal:
    y = _convolved(recipe, nn.Conv1d, recipe.squeezed(x, 2))
    return apply(nn.Reshape((y.shape[0], 1, y.shape[1])), y)


def conv2d(recipe: LayerRecipe, x: Signal) -> Signal:
    return _convolved(recipe, nn.Conv2d, x)


def _convolved(recipe: LayerRecipe, layer: type[nn.Conv1d | nn.Conv2d], x: Signal) -> Signal:
    properties, rank, bias = recipe.properties, len(x.shape) - 1, recipe.has_bias()
    filters, kernel = properties.integer("filters"), properties.integers("kernel_size", [rank])
    stride, dilation = (
        properties.integers(key, [rank], ",".join("1" * rank)) for key in ("stride", "dilation")
    )
    if rank == 1 and properties.text("padding", "valid") == "causal":
        span = (kernel[0] - 1) * dilation[0] + 1
        padding: Padding = [(same_padding(x.shape[1], span, stride[0]), 0)]
    else:
        padding = _padding(properties, rank)
    recipe.weights.append(
        StoredWeight("weight", "weight", lambda w: w.reshape(*w.shape[:2], -1, w.shape[-1]))
    )
    if bias:
        recipe.weights.append(StoredWeight("bias", "bias", lambda b: b.reshape(-1, 1, 1)))
    return apply(
        layer(filters, kernel, stride=stride, padding=padding, dilation=dilation, bias=bias), x
    )


def _padding(properties: LayerProperties, rank: int) -> Padding:
    if (name := properties.text("padding", "valid")) in ("valid", "same"):
        return name
    sides = properties.integers("padding", sorted({1, rank, 2 * rank}), minimum=0)
    if len(sides) == 2 * rank:
        return list(zip(sides[::2], sides[1::2], strict=True))
    return sides if len(sides) == rank else sides[0]


def _axes(properties: LayerProperties, most: int, default: int | None = None) -> Shape:
    axes = properties.integers("axis", range(1, most + 1), default)
    if max(axes) > 3:
        raise properties.bad("axis", "1, 2 or 3")
    return axes


def _list_along(recipe: LayerRecipe, x: Signal, axes: Shape, trainable: bool, **names: str) -> None:
    """Weights that have the sizes of x on these axes, and 1 on the others."""

    def view(weight: Array) -> Array:
        return weight.reshape([size if i in axes else 1 for i, size in enumerate(x.shape, 1)])

    recipe.weights += [StoredWeight(name, ours, view, trainable) for name, ours in names.items()]


def batch_normalization(recipe: LayerRecipe, x: Signal) -> Signal:
    properties = recipe.properties
    (axis,) = axes = _axes(properties, 1, 1 if x.shape[0] > 1 else 3)
    if (kept := properties.number("momentum", 0.99)) > 1:
        raise properties.bad("momentum", "at most 1")
    _list_along(recipe, x, axes, False, moving_mean="running_mean", moving_variance="running_var")
    _list_along(recipe, x, axes, True, gamma="weight", beta="bias")
    order = [0, 1, 2, 3]
    order[1], order[axis] = axis, 1
    layer = nn.BatchNorm(eps=properties.number("epsilon", 0.001), momentum=1 - kept)
    return apply(nn.Permute(order), layer(nn.Permute(order)(x)))


def layer_normalization(recipe: LayerRecipe, x: Signal) -> Signal:
    axes = _axes(recipe.properties, 3)
    _list_along(recipe, x, axes, True, gamma="weight", beta="bias")
    return apply(nn.LayerNorm(dim=axes, eps=recipe.properties.number("epsilon", 0.001)), x)


def rmsnorm(recipe: LayerRecipe, x: Signal) -> Signal:
    _list_along(recipe, x, (3,), False, gamma="weight")
    return apply(nn.RMSNorm(eps=recipe.properties.number("epsilon", 0.001)), x)


def dropout(recipe: LayerRecipe, x: Signal) -> Signal:
    if (rate := recipe.properties.number("dropout_rate", 0)) > 1:
        raise recipe.properties.bad("dropout_rate", "at most 1")
    if rate == 1:  # ONNX's Dropout does not allow it
        return x if recipe.inference else x * 0
    return apply(nn.Dropout(rate), x)


def embedding(recipe: LayerRecipe, x: Signal) -> Signal:
    if x.shape[:2] != (1, 1):
        raise recipe.properties.refusal("takes an input of shape B:1:1:L.")
    rows, width = map(recipe.properties.integer, ("in_dim", "out_dim"))
    recipe.weights.append(StoredWeight("table", "weight", lambda table: table))
    return apply(nn.Reshape((1, -1, width)), nn.Embedding(rows, width)(x))


def addition(recipe: LayerRecipe, x: Signal, *others: Signal) -> Signal:
    _require_one_shape(recipe, x, *others)
    return reduce(add, others, x)


def swiglu(recipe: LayerRecipe, gate: Signal, x: Signal) -> Signal:
    _require_one_shape(recipe, gate, x)
    return apply(nn.SiLU(), gate) * x


def _require_one_shape(recipe: LayerRecipe, *inputs: Signal) -> None:
    if len({x.shape for x in inputs}) > 1:
        raise recipe.properties.refusal("takes inputs of one shape, but they differ.")


def concat(recipe: LayerRecipe, x: Signal, *others: Signal) -> Signal:
    (axis,) = _axes(recipe.properties, 1, 3 if x.shape[0] > 1 else 1)
    return apply(nn.Concat(dim=axis), x, *others) if others else x


def upsample2d(recipe: LayerRecipe, x: Signal) -> Signal:
    mode = recipe.properties.choice("upsample", ("nearest", "bilinear"))
    return apply(nn.Upsample(recipe.properties.integers("kernel_size", [2]), mode=mode), x)


def reshape(recipe: LayerRecipe, x: Signal) -> Signal:
    if (target := recipe.properties.text("target_shape")) == "-1":
        return padded(nn.Flatten()(x))
    shape = parse_shape(target)[1:]
    if prod(shape) != prod(x.shape):
        raise recipe.properties.bad("target_shape", f"-1, or C:H:W of {prod(x.shape)} elements")
    return apply(nn.Reshape(shape), x)


def transpose(recipe: LayerRecipe, x: Signal) -> Signal:
    return apply(nn.Permute((0, 2, 1, 3)), x)


def permute(recipe: LayerRecipe, x: Signal) -> Signal:
    if sorted(direction := recipe.properties.integers("direction", [3])) != [1, 2, 3]:
        raise recipe.properties.bad("direction", "1, 2 and 3 in some order")
    return apply(nn.Permute((0, *direction)), x)


def _recurrence(recipe: LayerRecipe, gates: tuple[int, ...]) -> dict[str, Any]:
    """Lists the weights, and returns the settings that a layer and its cell share."""
    properties, bias = recipe.properties, recipe.has_bias()
    recipe.refuse_dropout()
    units = properties.integer("unit")

    def reordered(rows: Array) -> Array:
        blocks = np.split(rows, len(gates))
        return np.concatenate([blocks[gate] for gate in gates]).T

    def half(index: int, name: str) -> StoredWeight:
        return StoredWeight(name, "bias", lambda both: reordered(np.split(both[0], 2)[index]))

    recipe.weights += [
        StoredWeight(n, n, lambda w: reordered(w[0])) for n in ("weight_ih", "weight_hh")
    ]
    # With one bias, the half that belongs to the state is in no record, and so stays zero.
    biases = ["bias_h"] if properties.flag("integrate_bias") else ["bias_ih", "bias_hh"]
    if bias:
        recipe.weights += [half(index, name) for index, name in enumerate(biases)]

    function = properties.choice("hidden_state_activation", _FUNCTIONS, "tanh")
    settings = {"hidden_size": units, "bias": bias, "nonlinearity": function}
    if gates != _RNN_GATES:
        function = properties.choice("recurrent_activation", _FUNCTIONS, "sigmoid")
        settings["gate_nonlinearity"] = function
    if gates == _GRU_GATES:
        settings["reset_after"] = properties.flag("reset_after", True)
    return settings


def _over_sequence(
    recipe: LayerRecipe, layer: type[nn.RNN | nn.GRU | nn.LSTM], gates: tuple[int, ...], x: Signal
) -> Signal:
    every_step = recipe.properties.flag("return_sequences")
    settings = _recurrence(recipe, gates)
    return apply(layer(**settings, return_sequences=every_step), recipe.squeezed(x, 1))


def rnn(recipe: LayerRecipe, x: Signal) -> Signal:
    return _over_sequence(recipe, nn.RNN, _RNN_GATES, x)


def gru(recipe: LayerRecipe, x: Signal) -> Signal:
    return _over_sequence(recipe, nn.GRU, _GRU_GATES, x)


def lstm(recipe: LayerRecipe, x: Signal) -> Signal:
    if recipe.properties.flag("bidirectional"):
        raise recipe.properties.bad("bidirectional", "false: only one direction is supported")
    return _over_sequence(recipe, nn.LSTM, _LSTM_GATES, x)


def _vectors(recipe: LayerRecipe, *inputs: Signal) -> list[Signal]:
    return [recipe.squeezed(x, 1, 2) for x in inputs]


def rnncell(recipe: LayerRecipe, x: Signal, h: Signal) -> Signal:
    return apply(nn.RNNCell(**_recurrence(recipe, _RNN_GATES)), *_vectors(recipe, x, h))


def grucell(recipe: LayerRecipe, x: Signal, h: Signal) -> Signal:
    return apply(nn.GRUCell(**_recurrence(recipe, _GRU_GATES)), *_vectors(recipe, x, h))


def lstmcell(recipe: LayerRecipe, x: Signal, h: Signal, c: Signal) -> tuple[Signal, ...]:
    return tuple(nn.LSTMCell(**_recurrence(recipe, _LSTM_GATES))(*_vectors(recipe, x, h, c)))


def attention(
    recipe: LayerRecipe, query: Signal, value: Signal, key: Signal | None = None
) -> Signal:
    properties = recipe.properties
    query, key, value = (recipe.squeezed(x, 1) for x in (query, key or value, value))
    if (causal := properties.flag("causal_mask")) and query.shape[0] != key.shape[0]:
        raise properties.refusal("takes as many queries as keys when it has causal_mask=true.")
    scale = None if properties.flag("scaled_dot_product") else 1
    return apply(nn.Attention(scale=scale, is_causal=causal), query, key, value)


def multi_head_attention(
    recipe: LayerRecipe, query: Signal, key: Signal, value: Signal, mask: Signal | None = None
) -> Signal | tuple[Signal, ...]:
    properties, bias, width = recipe.properties, recipe.has_bias(), query.shape[-1]
    recipe.refuse_dropout()
    heads = properties.integer("num_heads", 1)
    key_size = properties.integer("projected_key_dim", None if width % heads else width // heads)
    weights = properties.choice("return_attention_weight", ("none", "before", "after"), "none")
    for projection in ("query", "key", "value", "output"):
        recipe.list_dense(bias, f"{projection}.")
    layer = nn.MultiheadAttention(
        heads,
        head_dim=key_size,
        value_head_dim=properties.integer("projected_value_dim", key_size),
        out_features=properties.integer("output_shape", width),
        bias=bias,
        need_weights=weights != "none",
        average_attn_weights=properties.flag("average_attention_weight", True),
    )
    sequences = [recipe.squeezed(x, 1) for x in (query, key, value)]
    result: Signal | tuple[Signal, ...] = layer(*sequences, *([mask] if mask else []))
    return result


def positional_encoding(recipe: LayerRecipe, x: Signal) -> Signal:
    if recipe.properties.integer("max_timestep") < x.shape[1]:
        raise recipe.properties.bad("max_timestep", f"at least the input's height, {x.shape[1]}")
    return apply(nn.PositionalEncoding(), recipe.squeezed(x, 1))
