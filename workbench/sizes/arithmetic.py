"""Ways to compute with sizes that record no more guards than they must.

Without symbols, each is just the plain computation.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from operator import eq, ge, getitem
from typing import Any, ParamSpec, TypeVar, cast

from workbench.sizes.symbols import Late, Size, current_symbols

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def late(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Has a pure function run again whenever the sizes in its arguments change.

    It sees plain numbers, so it may branch and use NumPy freely. Its caller gets a `Size` for a
    number, and otherwise a `Late`, which can be passed on to a kernel or another such function.
    """

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if symbols := current_symbols.get():
            lifted = list(map(symbols.lift, arguments))
            if any(isinstance(x, Late) for x in lifted):
                return symbols.call(function, *lifted)
        return function(*arguments)  # type: ignore[call-arg]

    return cast("Callable[Arguments, Result]", call)


smallest: Callable[..., int] = late(min)
largest: Callable[..., int] = late(max)
part_of: Callable[[Any, int], Any] = late(getitem)


def is_symbolic(size: object) -> bool:
    return type(size) is Size


def late_fields(record: Result) -> Result:
    """A late NamedTuple as one with late fields."""
    if not isinstance(record, Late):
        return record
    parts = (part_of(record, index) for index in range(len(record.value)))
    return cast(Result, type(record.value)(*parts))


def guarded(function: Callable[..., object], *arguments: Any) -> bool:
    """The truth of a pure function, under one guard, however it branches inside."""
    outcome = late(function)(*arguments)
    return outcome.symbols.guard(outcome) if isinstance(outcome, Late) else bool(outcome)


def typically(function: Callable[..., object], *arguments: Any) -> bool:
    """Like `guarded`, for a choice in which either answer is right and one may be faster.

    The answer never depends on the sizes that happened to come first, and so neither do results.
    """
    symbols = current_symbols.get()
    if symbols is None or symbols.typical is None:
        return guarded(function, *arguments)
    try:
        return bool(function(*(symbols.at_typical(symbols.lift(x)) for x in arguments)))
    except (ArithmeticError, LookupError, ValueError):  # the graph does not take such sizes
        return guarded(function, *arguments)


def typical(value: Result) -> Result:
    """At the typical size, or else the current one, with no guard. No result may depend on it."""
    symbols = current_symbols.get()
    if symbols and symbols.typical:
        with suppress(ArithmeticError, LookupError, ValueError):
            return cast(Result, symbols.at_typical(symbols.lift(value)))
    return current(value)


def is_large(size: int, threshold: int) -> bool:
    return typically(ge, size, threshold) if is_symbolic(size) else size >= threshold


def seems_large(size: int, threshold: int) -> bool:
    """With no guard at all, for a choice that changes no bit of any result."""
    symbols = current_symbols.get()
    return is_large(size, threshold) if symbols and symbols.typical else current(size) >= threshold


def alike(a: Any, b: Any) -> bool:
    """Whether sizes, or tuples of them, are equal, where it does no harm to miss that they are.

    A length that happens to equal a layer's width then gets no executable of its own.
    """
    if current_symbols.get() is None:
        return bool(a == b)
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(_may_be_equal, a, b)) and a == b
    if tuple in (type(a), type(b)):
        return False
    return _may_be_equal(a, b) and bool(a == b)


def _may_be_equal(a: Any, b: Any) -> bool:
    if a is b or Size not in (type(a), type(b)):
        return a is b or bool(a == b)
    symbols = current_symbols.get()
    return symbols is None or symbols.typical is None or typically(eq, a, b)


def current(value: Result) -> Result:
    """With the sizes of now, and no guard. Nothing that a run does may depend on it."""
    lifted = symbols.lift(value) if (symbols := current_symbols.get()) else value
    return cast(Result, lifted.value if isinstance(lifted, Late) else value)


@dataclass(frozen=True, eq=False)
class _Span:
    """A `range` with late ends. `len` and iteration fix them; `length` does not."""

    start: int
    count: int
    step: int

    @staticmethod
    def settled(start: int, count: int, step: int) -> range:
        return range(start, start + count * step, step)

    @property
    def stop(self) -> int:
        return self.start + self.count * self.step

    def __bool__(self) -> bool:
        return self.count > 0

    def __len__(self) -> int:
        return int(self.count)

    def __getitem__(self, index: Any) -> Any:
        return self.settled(self.start, self.count, self.step)[index]

    def __hash__(self) -> int:
        return hash(range(*current((self.start, self.stop, self.step))))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, range | _Span) or self.count != length(cast(range, other)):
            return False
        return not self or (
            self.start == other.start and (self.count == 1 or self.step == other.step)
        )

    def __repr__(self) -> str:
        return repr(range(*current((self.start, self.stop, self.step))))


def span(first: int, stop: int | None = None, step: int = 1) -> range:
    """`range`, for ends that may be late."""
    start, stop = (0, first) if stop is None else (first, stop)
    if not (is_symbolic(start) or is_symbolic(stop)):
        return range(start, stop, step)
    count = -((start - stop) // (step := int(step)))
    return cast(range, _Span(start, count, step)) if count > 0 else range(0)


def length(indices: range) -> int:
    return indices.count if isinstance(indices, _Span) else len(indices)


def lengths(ranges: Iterable[range]) -> tuple[int, ...]:
    return tuple(map(length, ranges))


def is_whole(indices: range, size: int) -> bool:
    """As with `alike`, it may miss that they are."""
    return alike((indices.start, length(indices)), (0, size)) and (indices.step == 1 or size < 2)
