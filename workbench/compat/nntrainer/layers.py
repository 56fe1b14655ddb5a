"""nntrainer's layers for vectors and images."""

from functools import reduce
from math import prod
from operator import add

from workbench import nn
from workbench.arrays import Array, Shape
from workbench.compat.nntrainer.recipe import LayerRecipe, StoredWeight, apply, padded
from workbench.compat.nntrainer.spelling import LayerProperties, parse_shape
from workbench.nn.layer import Signal
from workbench.nn.windows import Padding, same_padding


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
