"""A frozen copy of all parameters, which shares what it can with earlier ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from workbench.arrays import FLOAT32, Array, frozen_copy, is_mapped

_GLANCE = 64  # values, which nearly always tell two tensors apart


@dataclass(frozen=True, eq=False)
class Buffer:
    parameters: Mapping[str, Array]
    """Read-only."""
    step: int | None
    """None for a file that does not tell."""

    def equals(self, values: Mapping[str, Array]) -> bool:
        return _same([(x, values[name]) for name, x in self.parameters.items()])


def copied(
    values: Mapping[str, Array], step: int | None, known: Iterable[Mapping[str, Array]]
) -> Buffer:
    """A tensor that one of the `known` sets has too, such as a frozen one, is not stored again."""
    known = list(known)

    def shared(name: str, value: Array) -> Array:
        others = (group[name] for group in known if name in group and _lasts(group[name]))
        equal = next((other for other in others if _same([(value, other)])), None)
        return frozen_copy(value) if equal is None else equal

    return Buffer(MappingProxyType({name: shared(name, x) for name, x in values.items()}), step)


def _lasts(tensor: Array) -> bool:
    """A model's own tensor may be of another type, or mapped from a file that can change."""
    return tensor.dtype == FLOAT32 and not tensor.flags.writeable and not is_mapped(tensor)


def _same(pairs: list[tuple[Array, Array]]) -> bool:
    """Bit for bit, so that NaN equals itself."""
    bits = [[x.reshape(-1).view(np.uint32) for x in pair] for pair in pairs]
    return all(np.array_equal(a[:end], b[:end]) for end in (_GLANCE, None) for a, b in bits)
