"""A model's parameters, as users see them."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from workbench.arrays import Array, Shape, convert, frozen_copy
from workbench.errors import ArgumentError, unknown_name


class Parameter:
    """One named tensor of a `Model`."""

    def __init__(self, name: str, value: Array, trainable: bool) -> None:
        self._name, self._value, self._trainable = name, value, trainable

    @property
    def name(self) -> str:
        return self._name

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def size(self) -> int:
        return self._value.size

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
    """Parameters by name, in the order of the contiguous buffer."""

    def __init__(self, parameters: Mapping[str, P]) -> None:
        self._parameters = parameters

    def __getitem__(self, name: str) -> P:
        if name not in self._parameters:
            raise unknown_name("parameter", name, self._parameters)
        return self._parameters[name]

    def __contains__(self, name: object) -> bool:
        return name in self._parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self._parameters.values())) or "No parameters"


def checked_values(values: Mapping[str, Any], current: Mapping[str, Array]) -> dict[str, Array]:
    """New values for some of the `current` parameters, all checked before any is used."""
    if not isinstance(values, Mapping):
        raise ArgumentError(f"Expected a dict of arrays by name, not a {type(values).__name__}.")
    checked = {}
    for name, value in values.items():
        if name not in current:
            raise unknown_name("parameter", name, current)
        array = convert(value, current[name].dtype, f"The value for {name!r}")
        if array.shape != current[name].shape:
            transposed = array.shape[::-1] == current[name].shape
            raise ArgumentError(
                f"The value for {name!r} has shape {array.shape}, but the parameter has "
                f"{current[name].shape}. {'Transpose it.' if transposed else 'They must be equal.'}"
            )
        checked[name] = array
    return checked
