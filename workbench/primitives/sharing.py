"""Lets a model's executables share the large constants that tracing folds from its weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from weakref import WeakValueDictionary

from workbench.arrays import Array

_WORTH_SHARING, _COMPARED_BY_VALUE = 1 << 16, 1 << 14  # bytes

_folded: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()


class _Place:
    """Stands for a weight. It keeps that alive, so that no other gets its address."""

    def __init__(self, weight: Array) -> None:
        self._weight = weight
        self._where = weight.ctypes.data, weight.shape, weight.strides, weight.dtype

    def __hash__(self) -> int:
        return hash(self._where)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Place) and self._where == other._where


def recipe_of(primitive: Hashable, operands: Sequence[tuple[Array, Hashable]]) -> Hashable:
    """What a result is made of, given its operands and their recipes; or None if that is unknown.

    Only what is made of weights has one. A model's weights are read-only.
    """
    if all(x.nbytes <= _COMPARED_BY_VALUE and recipe is None for x, recipe in operands):
        return None
    parts: list[Hashable] = [primitive]
    for x, recipe in operands:
        if recipe is None and x.nbytes <= _COMPARED_BY_VALUE and not x.dtype.hasobject:
            recipe = x.shape, x.dtype, x.tobytes()
        elif recipe is None and x.flags.writeable:
            return None
        parts.append(_Place(x) if recipe is None else recipe)
    return tuple(parts)


def shared(recipe: Hashable, fold: Callable[[], Array]) -> Array:
    """It lasts for as long as an executable uses it."""
    try:
        if (known := _folded.get(recipe)) is not None:
            return known
    except TypeError:  # a primitive of a user's may hold anything
        return fold()
    if (value := fold()).nbytes >= _WORTH_SHARING:
        _folded[recipe] = value
    return value
