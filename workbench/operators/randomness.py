"""Random numbers: fresh ones at each run, or, given a seed, always the same."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array
from workbench.operators.operands import require_table
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.opaque import in_numpy
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import ShapeError, Tensor, constant, require_eager


def _generator(seed: float | None, shape: Sequence[int]) -> np.random.Generator:
    require_table(*shape)
    if seed is None:
        require_eager()
        return np.random.default_rng()
    return np.random.default_rng(int(np.float64(seed).view(np.uint64)))


@operator("RandomNormal", since=1)
def random_normal(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    values = _generator(seed, shape).normal(mean, scale, shape)
    return constant(values, ir.DataType(dtype).numpy())


@operator("RandomUniform", since=1)
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    draws = _generator(seed, shape).uniform(low, high, shape)
    values = np.asarray(draws, ir.DataType(dtype).numpy())
    # Rounding can reach the upper bound, which does not belong to the range.
    return constant(np.where(values < high, values, low), values.dtype)


def _like(draw: Callable[..., Tensor], x: Tensor, *, dtype: int = 0, **attributes: Any) -> Tensor:
    return draw(shape=x.shape, dtype=dtype or ir.DataType.from_numpy(x.dtype), **attributes)


operator("RandomNormalLike", since=1)(partial(_like, random_normal))
operator("RandomUniformLike", since=1)(partial(_like, random_uniform))


@operator("Bernoulli", since=15)
def bernoulli(chances: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    wide = ew.widen(chances)
    hits = _like(random_uniform, wide, seed=seed) < wide
    return ew.cast(hits, ir.DataType(dtype).numpy() if dtype else chances.dtype)


@operator("Multinomial", since=7)
def multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    if logits.ndim != 2 or not logits.shape[1]:
        raise ShapeError(f"the logits must have shape (batch, classes), not {logits.shape}")
    shape = logits.shape[0], sample_size
    draws = _generator(seed, shape).random(shape)

    def choose(chances: Array) -> Array:
        if np.isnan(chances).any():
            raise ValueError("a row of logits is NaN or infinite, and so gives no chances")
        bounds = np.cumsum(chances, 1, np.float64)
        rows = zip(bounds, draws * bounds[:, -1:], strict=True)
        return np.array([np.searchsorted(*row, side="right") for row in rows]).reshape(draws.shape)

    require_eager()  # on a tape, nothing would name this node in that error
    chances = softmax(ew.widen(logits), 1)
    return in_numpy(choose, chances, shape=draws.shape, dtype=ir.DataType(dtype).numpy())
