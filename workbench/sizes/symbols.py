"""Symbols that carry their current value, and the guards under which a trace holds for others.

A `Size` passes for an int. Arithmetic on it gives another `Size`. Whatever lets its value steer
Python records a guard: a comparison records its outcome, and `range`, `int` or NumPy record the
very value. So code that knows nothing of symbols is still right, but only for the sizes that it
saw. To let it serve more, see `late`, `typically` and `alike` in `arithmetic`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from functools import cache, partial
from types import CellType, FunctionType
from typing import Any

import numpy as np

from workbench.sizes import polynomials
from workbench.sizes.polynomials import Polynomial

_COMPARED_BY_VALUE = 64  # elements of an array


class StaleSize(Exception):
    """A size was used after its trace, as by a function for `in_numpy` that kept a tensor."""


class Late:
    """A value of any type that depends on sizes, and is worked out anew when they change."""

    __slots__ = ("arguments", "function", "number", "symbols", "value")

    def __init__(
        self,
        symbols: Symbols,
        value: Any,
        function: Callable[..., Any] | None = None,
        arguments: Sequence[Any] = (),
    ) -> None:
        self.symbols, self.value = symbols, value
        self.function, self.arguments = function, arguments
        self.number = len(symbols.nodes)
        symbols.nodes.append(self)

    def fixed(self) -> Any:
        """Its value, for a trace that will then hold only for that value."""
        self.symbols.require_open()
        same = np.array_equal if isinstance(self.value, np.ndarray) else operator.eq
        self.symbols.guard(self.symbols.call(same, self, self.value))
        return self.value


def _arithmetic(operation: Callable[[Any, Any], Any], *, swapped: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        kind = type(other)
        if kind is Size and other.symbols is self.symbols:
            key: Any = method, self.number, Size, other.number
        elif kind in (int, float, bool):
            key = method, self.number, kind, other
        elif isinstance(other, Size | np.integer | np.floating):  # as from another trace
            return method(self, other.fixed() if isinstance(other, Size) else other.item())
        else:
            return NotImplemented
        if (result := self.symbols.known.get(key)) is None:
            operands = (other, self) if swapped else (self, other)
            result = self.symbols.known[key] = self.symbols.apply(operation, *operands)
        return result

    return method


class Size(Late):
    """A late number. One that is whole is a polynomial, so that n * 384 // 12 is 32 * n again."""

    __slots__ = ("terms",)
    terms: Polynomial | None

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, swapped=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, swapped=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, swapped=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, swapped=True)
    __pow__ = _arithmetic(operator.pow)
    __eq__, __ne__ = _arithmetic(operator.eq), _arithmetic(operator.ne)
    __lt__, __le__ = _arithmetic(operator.lt), _arithmetic(operator.le)
    __gt__, __ge__ = _arithmetic(operator.gt), _arithmetic(operator.ge)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        """A set finds an equal one under a guard. Not to find one records none."""
        return hash(self.value)

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __int__(self) -> int:
        return int(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.fixed(), dtype)

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)


_RING = {
    operator.add: polynomials.total,
    operator.sub: polynomials.difference,
    operator.mul: polynomials.product,
}
_COMPARISONS = {operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge}


class Symbols:
    """The symbols of one trace, all that was computed from them, and the guards on them.

    With a `typical` size, choices of speed are made as if each symbol had that value. Without,
    they are guarded like any other, so that the plan is the very one that plain sizes would get.
    """

    def __init__(self, typical: int | None = None) -> None:
        self.typical = typical
        self.nodes: list[Late] = []
        self.inputs: list[Size] = []
        self._is_closed = False
        self.guards: dict[int, bool] = {}
        """The outcome that each of these nodes must have."""
        self.known: dict[Hashable, Any] = {}
        """Layers repeat, and so do their sizes. Each is made once."""

    def close(self) -> None:
        self._is_closed = True
        self.known.clear()
        for node in self.nodes:  # which may be large, as masks are
            node.value = node.value if isinstance(node.value, int | float) else None

    def require_open(self) -> None:
        if self._is_closed:
            raise StaleSize

    def symbol(self, value: int) -> Any:
        self.inputs.append(size := self._node(value))
        return size

    def guard(self, condition: Late) -> bool:
        return self.guards.setdefault(condition.number, bool(condition.value))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function` must be pure, and the arguments late or free of anything late."""
        key = function, *map(_identity, arguments)
        if (node := self.known.get(key)) is None:
            value = function(*(x.value if isinstance(x, Late) else x for x in arguments))
            node = self.known[key] = self._node(value, function, arguments)
        return node

    def lift(self, value: Any) -> Any:
        """A structure that has something late in it, as one `Late`. Any other stays as it is."""
        if isinstance(value, Late):
            return value if value.symbols is self else value.fixed()
        kind: type = type(value)
        if isinstance(value, FunctionType) and value.__closure__:
            cells = [cell.cell_contents for cell in value.__closure__]
            parts = [x if isinstance(x, FunctionType) else self.lift(x) for x in cells]
            return self.call(_closing, value, *parts) if _any_late(parts) else value
        if (names := _fields_of(kind)) is None:
            return value
        parts = [self.lift(x) for x in ([getattr(value, n) for n in names] if names else value)]
        return self.call(_maker_of(kind), *parts) if _any_late(parts) else value

    def apply(self, operation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        self.require_open()
        p, q = _terms(a), _terms(b)
        if operation in _COMPARISONS:
            gap = None if p is None or q is None else self._polynomial(polynomials.difference(p, q))
            if isinstance(gap, int):
                return operation(gap, 0)
            return self.guard(self.call(operation, a, b))
        if p is None or q is None:
            return self.call(operation, a, b)
        if operation in _RING:
            return self._polynomial(_RING[operation](p, q))
        if operation not in (operator.floordiv, operator.mod) or not b:
            return self.call(operation, a, b)
        whole, rest = map(self._polynomial, polynomials.divided(p, q))
        if isinstance(rest, int) and (isinstance(b, int) or not rest):
            part = operation(rest, b) if rest else 0
        else:
            part = self.call(operation, rest, b)
        return whole + part if operation is operator.floordiv else part

    def _node(
        self, value: Any, function: Callable[..., Any] | None = None, arguments: Sequence[Any] = ()
    ) -> Any:
        if type(value) not in (int, float):
            return Late(self, value, function, arguments)
        size = Size(self, value, function, arguments)
        size.terms = (((size.number,), 1),) if type(value) is int else None
        if size.terms:
            self.known[size.terms] = size
        return size

    def _polynomial(self, terms: Polynomial) -> Any:
        if not terms or not terms[-1][0]:
            return terms[0][1] if terms else 0
        if (size := self.known.get(terms)) is None:
            numbers = sorted({number for monomial, _ in terms for number in monomial})
            local = tuple((tuple(map(numbers.index, monomial)), c) for monomial, c in terms)
            unknowns = [self.nodes[number] for number in numbers]
            function = _function_of(local, len(unknowns))
            size = Size(self, function(*(x.value for x in unknowns)), function, unknowns)
            size.terms, self.known[terms] = terms, size
        return size

    def at_typical(self, value: Any) -> Any:
        if not isinstance(value, Late):
            return value
        if value.function is None:
            return self.typical
        if (key := ("typical", value.number)) not in self.known:
            self.known[key] = value.function(*map(self.at_typical, value.arguments))
        return self.known[key]


current_symbols: ContextVar[Symbols | None] = ContextVar("current_symbols", default=None)
"""Those of the trace that is being made or compiled, if it has any."""


def _any_late(values: Sequence[Any]) -> bool:
    return any(isinstance(value, Late) for value in values)


def _terms(number: Any) -> Polynomial | None:
    if isinstance(number, Size):
        return number.terms
    return polynomials.collected([((), int(number))]) if isinstance(number, int) else None


@cache
def _function_of(terms: Polynomial, unknowns: int) -> Any:
    products = ("*".join([str(c), *(f"x{i}" for i in monomial)]) for monomial, c in terms)
    return eval(f"lambda {', '.join(f'x{i}' for i in range(unknowns))}: {' + '.join(products)}")


def _identity(argument: Any) -> Hashable:
    """By which an argument counts as the same as another. Its node keeps it alive."""
    if isinstance(argument, Late):
        return Late, argument.number
    if isinstance(argument, np.ndarray):
        is_small = argument.size <= _COMPARED_BY_VALUE and not argument.dtype.hasobject
        return (argument.shape, argument.dtype, argument.tobytes()) if is_small else id(argument)
    if isinstance(argument, list | tuple):
        return type(argument), *map(_identity, argument)
    return (type(argument), argument) if isinstance(argument, Hashable) else id(argument)


@cache
def _fields_of(kind: type) -> tuple[str, ...] | None:
    """None for what is no structure, and no names for a sequence."""
    if issubclass(kind, list | tuple):
        return ()
    return tuple(field.name for field in fields(kind)) or None if is_dataclass(kind) else None


@cache
def _maker_of(kind: type) -> Callable[..., Any]:
    if kind in (list, tuple):
        return partial(_sequence, kind)
    maker: Callable[..., Any] = getattr(kind, "settled", kind)
    return maker


def _closing(function: FunctionType, *contents: Any) -> FunctionType:
    """The same function over other variables."""
    cells = tuple(map(CellType, contents))
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _sequence(kind: type, *parts: Any) -> Any:
    return kind(parts)
