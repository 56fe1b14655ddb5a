"""How a set of named tensors differs from the one that is wanted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from workbench.arrays import Array, Shape, Spec
from workbench.errors import quoted

_GLANCE = 64  # values, which nearly always tell two tensors apart
_CHUNK = 1 << 20  # values


@dataclass(frozen=True)
class Mismatch:
    """False if there is none."""

    missing: list[str]
    unexpected: list[str]
    misshapen: dict[str, tuple[Shape, Shape]]
    """The shape found, and the shape wanted."""

    @classmethod
    def between(cls, given: Mapping[str, Array], wanted: Mapping[str, Array | Spec]) -> "Mismatch":
        shapes = {
            name: (x.shape, wanted[name].shape) for name, x in given.items() if name in wanted
        }
        return cls(
            missing=[name for name in wanted if name not in given],
            unexpected=[name for name in given if name not in wanted],
            misshapen={name: pair for name, pair in shapes.items() if pair[0] != pair[1]},
        )

    def __bool__(self) -> bool:
        return bool(self.missing or self.unexpected or self.misshapen)

    def __str__(self) -> str:
        shapes = [f"{name!r} is {a}, not {b}" for name, (a, b) in self.misshapen.items()]
        parts = {
            "missing": self.missing and quoted(self.missing, limit=20),
            "unexpected": self.unexpected and quoted(self.unexpected, limit=20),
            "misshapen": ", ".join(shapes[:20]) + (" and more" if shapes[20:] else ""),
        }
        return "; ".join(f"{kind}: {names}" for kind, names in parts.items() if names) or "all fit"


def same_masks(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    return first.keys() == second.keys() and all(
        x is second[name] or np.array_equal(x, second[name]) for name, x in first.items()
    )


def same_bits(pairs: Iterable[tuple[Array, Array]]) -> bool:
    """Unlike their values, this tells the two zeros apart, and takes NaN for itself."""
    flat = []
    for a, b in pairs:
        if a.shape != b.shape or a.dtype != b.dtype:
            return False
        flat.append([x.reshape(-1).view(f"u{x.itemsize}") for x in (a, b)])
    return all(np.array_equal(a[:_GLANCE], b[:_GLANCE]) for a, b in flat) and all(
        np.array_equal(a[start : start + _CHUNK], b[start : start + _CHUNK])
        for a, b in flat
        for start in range(_GLANCE, len(a), _CHUNK)
    )
