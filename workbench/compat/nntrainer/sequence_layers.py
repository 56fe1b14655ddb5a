"""nntrainer's recurrent layers and attention."""

from typing import Any

import numpy as np

from workbench import nn
from workbench.arrays import Array
from workbench.compat.nntrainer.recipe import LayerRecipe, StoredWeight, apply
from workbench.nn.layer import Signal

_FUNCTIONS = ("tanh", "sigmoid", "relu")
# Where ONNX keeps each of nntrainer's gates.
_RNN_GATES, _GRU_GATES, _LSTM_GATES = (0,), (0, 1, 2), (0, 2, 3, 1)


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
