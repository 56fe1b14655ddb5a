"""Attention and positions, on samples of shape (steps, features)."""

from dataclasses import KW_ONLY, dataclass
from math import inf

import numpy as np

from workbench.arrays import FLOAT32
from workbench.nn.activations import dropped
from workbench.nn.dense import project
from workbench.nn.layer import SEQUENCE, Layer, Network, Signal
from workbench.nn.shapes import permuted, reshaped
from workbench.operators.operands import require_table

_SWAP_STEPS_AND_HEADS = (0, 2, 1, 3)


def _sequences(net: Network, *given: Signal) -> tuple[Signal, Signal, Signal]:
    """The query, key and value. One that is missing is the one before it."""
    query, key, value = (*given, given[-1], given[-1])[:3]
    _, keys, values = (net.sample_shape(x, SEQUENCE)[0] for x in (query, key, value))
    if keys != values:
        raise net.refusal(
            f"has {keys} keys but {values} values. Pass query, key and value in that order, the "
            "last two of one length."
        )
    return query, key, value


@dataclass(frozen=True, kw_only=True)
class _Attending(Layer):
    kind, arity = "attention", (1, 4)

    is_causal: bool = False
    dropout: float = 0.0

    def _weights(
        self, net: Network, query: Signal, key: Signal, scale: float, *masks: Signal
    ) -> Signal:
        """How much each query takes from each key. There may be an axis of heads in front."""
        shape, rank = (*query.shape[:-1], key.shape[-2]), len(key.shape)
        columns = permuted(net, key, [*range(rank - 1), rank, rank - 1])
        scores = net.node("MatMul", query, columns)
        if scale != 1:
            factor = net.constant("scale", np.array(scale, FLOAT32))
            scores = net.node("Mul", scores, factor)
        for mask in masks:
            sizes = zip(mask.shape, shape, strict=False)
            if len(mask.shape) != rank or any(size not in (1, full) for size, full in sizes):
                raise net.refusal(
                    f"has a mask of shape {mask.shape}. Give it the shape of a sample's scores, "
                    f"{shape}, with 1 for an axis along which it is the same."
                )
            scores = net.node("Add", scores, mask)
        if self.is_causal:
            visible = net.constant("visible", np.tri(*shape[-2:], dtype=bool))
            hidden = net.constant("hidden", np.array(-inf, FLOAT32))
            scores = net.node("Where", visible, scores, hidden)
        weights = net.signal(shape, "Softmax", scores)
        return weights if self.dropout == 0 else dropped(net, weights, "dropout", self.dropout)


def _mixed(net: Network, weights: Signal, value: Signal) -> Signal:
    shape = (*weights.shape[:-1], value.shape[-1])
    return net.signal(shape, "MatMul", weights, value)


@dataclass(frozen=True, kw_only=True)
class Attention(_Attending):
    """Scaled dot-product attention, without parameters.

    That is softmax(scale * query @ key.T + mask) @ value.

    It takes (query, key, value, mask), or fewer: the key defaults to the query, and the value to
    the key. `scale` defaults to 1 / sqrt(features).
    """

    scale: float | None = None

    def build(self, net: Network, *inputs: Signal) -> Signal:
        query, key, value = _sequences(net, *inputs[:3])
        features = query.shape[1]
        if key.shape[1] != features:
            raise net.refusal(
                f"has queries of {features} features, but keys of {key.shape[1]}. Put a Dense "
                "layer before one of them."
            )
        scale = features**-0.5 if self.scale is None else net.number("scale", self.scale)
        return _mixed(net, self._weights(net, query, key, scale, *inputs[3:]), value)


@dataclass(frozen=True)
class MultiheadAttention(_Attending):
    """Attention in several heads, with learned projections.

    It projects query, key and value, applies `Attention` in each head, and projects the result.

    `head_dim` defaults to features / num_heads, `value_head_dim` to `head_dim`, and `out_features`
    to the query's. A mask has the shape (heads, queries, keys). With `need_weights`, the attention
    weights are a second output.
    """

    num_heads: int
    _: KW_ONLY
    head_dim: int | None = None
    value_head_dim: int | None = None
    out_features: int | None = None
    bias: bool = True
    need_weights: bool = False
    average_attn_weights: bool = True

    def build(self, net: Network, *inputs: Signal) -> Signal | tuple[Signal, ...]:
        query, key, value = _sequences(net, *inputs[:3])
        steps, features = query.shape
        heads = net.count("num_heads", self.num_heads)
        if self.head_dim is None and features % heads:
            raise net.refusal(
                f"has {heads} heads, which do not divide its {features} features. Choose a number "
                "that does, or give head_dim."
            )
        key_size = self._size(net, "head_dim", features // heads)
        value_size = self._size(net, "value_head_dim", key_size)
        # PyTorch draws the three as one matrix when they have the same shape.
        alike = {key.shape[1], value.shape[1], heads * key_size, heads * value_size} == {features}

        def split(name: str, x: Signal, size: int) -> Signal:
            fan_out = heads * size * (3 if alike else 1)
            xavier = (x.shape[1] + fan_out) / 6
            projected = self._project(net, name, x, heads * size, xavier)
            by_head = reshaped(net, projected, (x.shape[0], heads, size))
            return permuted(net, by_head, _SWAP_STEPS_AND_HEADS)

        query, key = split("query", query, key_size), split("key", key, key_size)
        value = split("value", value, value_size)
        weights = self._weights(net, query, key, key_size**-0.5, *inputs[3:])
        by_step = permuted(net, _mixed(net, weights, value), _SWAP_STEPS_AND_HEADS)
        joined = reshaped(net, by_step, (steps, heads * value_size))
        units = self._size(net, "out_features", features)
        y = self._project(net, "output", joined, units, joined.shape[1])
        if not self.need_weights:
            return y
        if self.average_attn_weights:
            axes = net.integers("axes", [1])
            weights = net.signal(weights.shape[1:], "ReduceMean", weights, axes, keepdims=0)
        return y, weights

    def _size(self, net: Network, setting: str, default: int) -> int:
        given = getattr(self, setting)
        return default if given is None else net.count(setting, given)

    def _project(self, net: Network, name: str, x: Signal, units: int, fan: float) -> Signal:
        weights = [net.uniform(f"{name}.weight", (units, x.shape[1]), fan)]
        if self.bias:
            weights.append(net.weight(f"{name}.bias", (units,), np.zeros))
        return project(net, x, units, *weights)


@dataclass(frozen=True)
class PositionalEncoding(Layer):
    """Adds a fixed table of sines and cosines.

    It has sin(step / 10000^(2i / features)) at feature 2i, and cos at 2i + 1.
    """

    def build(self, net: Network, x: Signal) -> Signal:
        steps, features = net.sample_shape(x, SEQUENCE)
        require_table(steps, features)
        feature = np.arange(features)
        angles = np.arange(steps)[:, None] / 10000 ** (feature // 2 * 2 / features)
        table = np.where(feature % 2, np.cos(angles), np.sin(angles)).astype(FLOAT32)
        return net.signal(x.shape, "Add", x, net.constant("table", table))
