"""A frozen copy of all parameters, which shares what it can with earlier ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from workbench.arrays import Array, frozen_copy
from workbench.training.copies import lasts, same_bits


@dataclass(frozen=True, eq=False)
class Buffer:
    parameters: Mapping[str, Array]
    """Read-only."""
    step: int | None
    """None for a file that does not tell."""

    def equals(self, values: Mapping[str, Array]) -> bool:
        return same_bits([(x, values[name]) for name, x in self.parameters.items()])


def copied(
    values: Mapping[str, Array], step: int | None, known: Iterable[Mapping[str, Array]]
) -> Buffer:
    """A tensor that one of the `known` sets has too, such as a frozen one, is not stored again."""
    known = list(known)

    def shared(name: str, value: Array) -> Array:
        others = (group[name] for group in known if name in group and lasts(group[name]))
        equal = next((other for other in others if same_bits([(value, other)])), None)
        return frozen_copy(value) if equal is None else equal

    return Buffer(MappingProxyType({name: shared(name, x) for name, x in values.items()}), step)
