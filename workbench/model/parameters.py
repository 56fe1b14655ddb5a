"""A model's parameters, as users see them."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any, TypeVar

from workbench.arrays import Array, Shape, Spec, convert, frozen_copy
from workbench.errors import ArgumentError, unknown_name


class Parameter:
    """One named tensor of a `Model`."""

    def __init__(self, name: str, value: Array, trainable: bool) -> None:
        self._name, self._value, self._trainable = name, value, trainable
        self._shape: Shape = value.shape

    @property
    def name(self) -> str:
        return self._name

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def size(self) -> int:
        return prod(self._shape)

    @property
    def trainable(self) -> bool:
        return self._trainable

    @property
    def value(self) -> Array:
        """A read-only copy."""
        return frozen_copy(self._value)

    def __repr__(self) -> str:
        return f"Parameter({self.name!r}, {self.shape}{'' if self.trainable else ', frozen'})"


P = TypeVar("P", bound=Parameter, covariant=True)


class Parameters(Mapping[str, P]):
    """Parameters by name or alias, in the order of the contiguous buffer."""

    def __init__(
        self, parameters: Mapping[str, P], aliases: Mapping[str, str] | None = None
    ) -> None:
        self._parameters, self._aliases = parameters, aliases or {}

    @property
    def aliases(self) -> dict[str, str]:
        """The name of a parameter, by the name that it had before the export."""
        return dict(self._aliases)

    def __getitem__(self, name: str) -> P:
        if name not in self:
            raise unknown_name("parameter", name, [*self._aliases, *self._parameters])
        return self._parameters[self._aliases.get(name, name)]

    def __contains__(self, name: object) -> bool:
        return name in self._parameters or name in self._aliases

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        notes = {name: f"  # also {alias!r}" for alias, name in self._aliases.items()}
        lines = (f"{item!r}{notes.get(name, '')}" for name, item in self._parameters.items())
        return "\n".join(lines) or "No parameters"


def checked_values(
    values: Mapping[str, Any],
    current: Mapping[str, Array | Spec],
    aliases: Mapping[str, str] | None = None,
) -> dict[str, Array]:
    """New values for some of the `current` parameters, all checked before any is used."""
    if not isinstance(values, Mapping):
        raise ArgumentError(f"Expected a dict of arrays by name, not a {type(values).__name__}.")
    checked: dict[str, Array] = {}
    aliases = aliases or {}
    for given, value in values.items():
        name = aliases.get(given, given)
        if name not in current:
            raise unknown_name("parameter", given, [*aliases, *current])
        if name in checked:
            raise ArgumentError(f"{name!r} is given twice, by its name and its alias. Drop one.")
        array = convert(value, current[name].dtype, f"The value for {given!r}")
        if array.shape != current[name].shape:
            transposed = array.shape[::-1] == current[name].shape
            raise ArgumentError(
                f"The value for {given!r} has shape {array.shape}, but the parameter has "
                f"{current[name].shape}. {'Transpose it.' if transposed else 'They must be equal.'}"
            )
        checked[name] = array
    return checked
