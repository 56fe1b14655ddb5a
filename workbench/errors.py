"""The exception types. Each message names what was found and the way out."""

from collections.abc import Iterable
from difflib import get_close_matches


class WorkbenchError(Exception):
    """The base of every refusal. The call that raised it changed nothing."""

    def __reduce__(self) -> tuple[object, ...]:
        # The default, spelled out: or else tblib, which Dask installs, fails on a MemoryError.
        return type(self), self.args, vars(self)


class ArgumentError(WorkbenchError, ValueError):
    """An argument has a value that cannot be used."""


class UnknownNameError(ArgumentError, KeyError):
    """A name matches no input, value or parameter."""

    def __str__(self) -> str:
        # KeyError would print the message in quotes.
        return str(self.args[0])


class FeedError(ArgumentError):
    """The data does not fit the model: a wrong name, shape, type or label."""


class LabelRangeError(FeedError):
    """A label is none of those that the model scores."""


class FileError(WorkbenchError):
    """A file cannot be read or written."""


class ModelError(WorkbenchError):
    """The model is malformed, or uses something that is not supported."""


class CheckpointError(WorkbenchError):
    """A checkpoint is damaged, or belongs to another model."""


class ClusterError(WorkbenchError):
    """A cluster cannot be reached, or cannot do the work."""


class DeviceError(WorkbenchError):
    """A GPU cannot be opened, cannot do the work, or was lost."""


class MissingExtraError(WorkbenchError, ImportError):
    """An optional package is not installed."""


class NonFiniteError(WorkbenchError):
    """A loss or gradient was NaN or infinite, so the step was not taken.

    `node` is where that began, if it is known.
    """

    def __init__(
        self, finding: str, cause: str = "", advice: str = "", node: str | None = None
    ) -> None:
        super().__init__(finding, cause, advice, node)
        self.finding, self.cause, self.node = finding, cause, node
        self.advice = advice or (
            "Look for NaN or huge values in the data, or go back to earlier parameters and lower "
            "the learning rate."
        )

    def __str__(self) -> str:
        parts = f"{self.finding}, so the step was not taken.", self.cause, self.advice
        return " ".join(filter(None, parts))


def quoted(names: Iterable[object], limit: int = 8) -> str:
    """Names for a message, with a long list cut short."""
    shown = [repr(name) for name in names]
    if len(shown) > limit:
        return f"{', '.join(shown[:limit])} and {len(shown) - limit} more"
    return ", ".join(shown) or "none"


def unknown_name(kind: str, name: object, known: Iterable[str]) -> UnknownNameError:
    """The error for a name that is not among `known`, with the likeliest correction."""
    choices = list(known)
    nearest = get_close_matches(str(name), choices, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {quoted(choices)}."
    return UnknownNameError(f"There is no {kind} named {name!r}. {advice}")


def whole_number(name: str, value: object, *, minimum: int) -> int:
    """`value` as an int, or an error that names the argument."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < minimum:
        raise ArgumentError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value.__index__())
