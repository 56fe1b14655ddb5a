"""Random numbers. Each draw takes a key of its own from the walk's mode."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array, DType
from workbench.operators.mode import mode
from workbench.operators.operands import require_table
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.opaque import in_numpy
from workbench.primitives.randomness import normal, uniform
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import ShapeError, Tensor, constant, require_eager


def _key(seed: float | None, shape: Sequence[int]) -> Tensor:
    require_table(*shape)
    return mode().next_key(seed)


def _computed_in(dtype: DType) -> DType:
    return dtype if dtype == np.float64 else FLOAT32


@operator("RandomNormal", since=1)
def random_normal(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    wanted = ir.DataType(dtype).numpy()
    draws = ew.cast(normal(_key(seed, shape), tuple(shape)), _computed_in(wanted))
    return ew.cast(draws * scale + mean, wanted)


@operator("RandomUniform", since=1)
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    wanted = ir.DataType(dtype).numpy()
    draws = ew.cast(uniform(_key(seed, shape), tuple(shape)), _computed_in(wanted))
    values = ew.cast(draws * (high - low) + low, wanted)
    # Rounding can reach the upper bound, which does not belong to the range.
    return ew.where(values < high, values, constant(low, wanted))


def _like(draw: Callable[..., Tensor], x: Tensor, *, dtype: int = 0, **attributes: Any) -> Tensor:
    return draw(shape=x.shape, dtype=dtype or ir.DataType.from_numpy(x.dtype), **attributes)


operator("RandomNormalLike", since=1)(partial(_like, random_normal))


@operator("RandomUniformLike", since=1)
def random_uniform_like(x: Tensor, *, halves: list[DType | None], **attributes: Any) -> Tensor:
    """It draws in the file's type, since rounding afterwards could reach the upper bound."""
    return _like(random_uniform, x if halves[0] is None else ew.cast(x, halves[0]), **attributes)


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

    def choose(chances: Array, draws: Array) -> Array:
        if np.isnan(chances).any():
            raise ValueError("a row of logits is NaN or infinite, and so gives no chances")
        bounds = np.cumsum(chances, 1, np.float64)
        rows = zip(bounds, draws * bounds[:, -1:], strict=True)
        return np.array([np.searchsorted(*row, side="right") for row in rows]).reshape(draws.shape)

    require_eager()  # once compiled, nothing would name this node in that error
    shape = logits.shape[0], sample_size
    chances, draws = softmax(ew.widen(logits), 1), uniform(_key(seed, shape), shape)
    return in_numpy(choose, chances, draws, shape=shape, dtype=ir.DataType(dtype).numpy())
