"""Attention and positions, on samples of shape (steps, features)."""

from dataclasses import KW_ONLY, dataclass
from math import inf

import numpy as np

from workbench.arrays import FLOAT32
from workbench.nn.activations import dropped
from workbench.nn.arguments import SEQUENCE, count, number, sample_shape
from workbench.nn.builder import Builder, Layer, Signal
from workbench.nn.dense import project
from workbench.nn.shapes import permuted, reshaped
from workbench.operators.operands import require_table

_SWAP_STEPS_AND_HEADS = (0, 2, 1, 3)


def _sequences(builder: Builder, *given: Signal) -> tuple[Signal, Signal, Signal]:
    """The query, key and value. One that is missing is the one before it."""
    query, key, value = (*given, given[-1], given[-1])[:3]
    _, keys, values = (sample_shape(builder, x, SEQUENCE)[0] for x in (query, key, value))
    if keys != values:
        raise builder.refusal(
            f"has {keys} keys but {values} values. Pass query, key and value in that order, the "
            "last two of one length."
        )
    return query, key, value


@dataclass(frozen=True, kw_only=True)
class _Attending(Layer):
    _kind, _inputs = "attention", (1, 4)

    is_causal: bool = False
    dropout: float = 0.0

    def _weights(
        self, builder: Builder, query: Signal, key: Signal, scale: float, *masks: Signal
    ) -> Signal:
        """How much each query takes from each key. There may be an axis of heads in front."""
        shape, rank = (*query.shape[:-1], key.shape[-2]), len(key.shape)
        columns = permuted(builder, key, [*range(rank - 1), rank, rank - 1])
        scores = builder.node("MatMul", query.name, columns.name)
        if scale != 1:
            factor = builder.constant("scale", np.array(scale, FLOAT32))
            scores = builder.node("Mul", scores, factor)
        for mask in masks:
            sizes = zip(mask.shape, shape, strict=False)
            if len(mask.shape) != rank or any(size not in (1, full) for size, full in sizes):
                raise builder.refusal(
                    f"has a mask of shape {mask.shape}. Give it the shape of a sample's scores, "
                    f"{shape}, with 1 for an axis along which it is the same."
                )
            scores = builder.node("Add", scores, mask.name)
        if self.is_causal:
            visible = builder.constant("visible", np.tri(*shape[-2:], dtype=bool))
            hidden = builder.constant("hidden", np.array(-inf, FLOAT32))
            scores = builder.node("Where", visible, scores, hidden)
        weights = builder.signal(shape, "Softmax", scores)
        return weights if self.dropout == 0 else dropped(builder, weights, "dropout", self.dropout)


def _mixed(builder: Builder, weights: Signal, value: Signal) -> Signal:
    shape = (*weights.shape[:-1], value.shape[-1])
    return builder.signal(shape, "MatMul", weights.name, value.name)


@dataclass(frozen=True, kw_only=True)
class Attention(_Attending):
    """softmax(scale * query @ key.T + mask) @ value, without parameters.

    It takes (query, key, value, mask), or fewer: the key defaults to the query, and the value to
    the key. `scale` defaults to 1 / sqrt(features).
    """

    scale: float | None = None

    def _build(self, builder: Builder, *inputs: Signal) -> Signal:
        query, key, value = _sequences(builder, *inputs[:3])
        features = query.shape[1]
        if key.shape[1] != features:
            raise builder.refusal(
                f"has queries of {features} features, but keys of {key.shape[1]}. Put a Dense "
                "layer before one of them."
            )
        scale = features**-0.5 if self.scale is None else number(builder, "scale", self.scale)
        return _mixed(builder, self._weights(builder, query, key, scale, *inputs[3:]), value)


@dataclass(frozen=True)
class MultiheadAttention(_Attending):
    """Projects query, key and value, applies `Attention` in each head, and projects the result.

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

    def _build(self, builder: Builder, *inputs: Signal) -> Signal | tuple[Signal, ...]:
        query, key, value = _sequences(builder, *inputs[:3])
        steps, features = query.shape
        heads = count(builder, "num_heads", self.num_heads)
        if self.head_dim is None and features % heads:
            raise builder.refusal(
                f"has {heads} heads, which do not divide its {features} features. Choose a number "
                "that does, or give head_dim."
            )
        key_size = self._size(builder, "head_dim", features // heads)
        value_size = self._size(builder, "value_head_dim", key_size)
        # PyTorch draws the three as one matrix when they have the same shape.
        alike = {key.shape[1], value.shape[1], heads * key_size, heads * value_size} == {features}

        def split(name: str, x: Signal, size: int) -> Signal:
            fan_out = heads * size * (3 if alike else 1)
            xavier = (x.shape[1] + fan_out) / 6
            projected = self._project(builder, name, x, heads * size, xavier)
            by_head = reshaped(builder, projected, (x.shape[0], heads, size))
            return permuted(builder, by_head, _SWAP_STEPS_AND_HEADS)

        query, key = split("query", query, key_size), split("key", key, key_size)
        value = split("value", value, value_size)
        weights = self._weights(builder, query, key, key_size**-0.5, *inputs[3:])
        by_step = permuted(builder, _mixed(builder, weights, value), _SWAP_STEPS_AND_HEADS)
        joined = reshaped(builder, by_step, (steps, heads * value_size))
        units = self._size(builder, "out_features", features)
        y = self._project(builder, "output", joined, units, joined.shape[1])
        if not self.need_weights:
            return y
        if self.average_attn_weights:
            axes = builder.integers("axes", [1])
            weights = builder.signal(
                weights.shape[1:], "ReduceMean", weights.name, axes, keepdims=0
            )
        return y, weights

    def _size(self, builder: Builder, setting: str, default: int) -> int:
        given = getattr(self, setting)
        return default if given is None else count(builder, setting, given)

    def _project(self, builder: Builder, name: str, x: Signal, units: int, fan: float) -> Signal:
        weights = [builder.uniform(f"{name}.weight", (units, x.shape[1]), fan)]
        if self.bias:
            weights.append(builder.weight(f"{name}.bias", (units,), np.zeros))
        return project(builder, x, units, *weights)


@dataclass(frozen=True)
class PositionalEncoding(Layer):
    """Adds a fixed table: sin(step / 10000^(2i / features)) at feature 2i, and cos at 2i + 1."""

    def _build(self, builder: Builder, x: Signal) -> Signal:
        steps, features = sample_shape(builder, x, SEQUENCE)
        require_table(steps, features)
        feature = np.arange(features)
        angles = np.arange(steps)[:, None] / 10000 ** (feature // 2 * 2 / features)
        table = np.where(feature % 2, np.cos(angles), np.sin(angles)).astype(FLOAT32)
        return builder.signal(x.shape, "Add", x.name, builder.constant("table", table))
