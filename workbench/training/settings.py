"""Checks for the numbers in optimizers, schedules and losses."""

import inspect
import math
from numbers import Real
from typing import Any

from workbench.errors import ArgumentError, whole_number

_LARGEST = 1e38  # that float32 holds


def number(name: str, value: object, *, below: float = _LARGEST, zero: bool = True) -> float:
    """`value` as a float that is not negative, or an error that names the argument."""
    real = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if 0 < real < below or (zero and real == 0):
        return real
    limit = "" if below == _LARGEST else f" and below {below:g}"
    least = "of at least 0" if zero else "above 0"
    raise ArgumentError(f"{name} must be a finite number {least}{limit}, not {value!r}.")


def fraction(name: str, value: object) -> float:
    """`value` as a float from 0 to 1, or an error that names the argument."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1:
        return float(value)
    raise ArgumentError(f"{name} must be a number from 0 to 1, not {value!r}.")


def takes_two(function: Any) -> bool:
    """Whether it can be called with two arguments, as far as its signature tells."""
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # a built-in without a signature
        pass
    return True


class Checked:
    """For frozen dataclasses of settings, which keep them as plain Python numbers."""

    def _numbers(self, *names: str, below: float = _LARGEST, zero: bool = True) -> None:
        for name in names:
            value = number(name, getattr(self, name), below=below, zero=zero)
            object.__setattr__(self, name, value)

    def _whole_number(self, name: str, minimum: int) -> None:
        object.__setattr__(self, name, whole_number(name, getattr(self, name), minimum=minimum))

    def _flags(self, *names: str) -> None:
        for name in names:
            object.__setattr__(self, name, bool(getattr(self, name)))
