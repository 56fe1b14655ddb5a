"""How a set of named tensors differs from the one that is wanted."""

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.arrays import Array, Shape, Spec
from workbench.errors import quoted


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
