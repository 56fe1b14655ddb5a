"""Builds one shader, and the arguments of one dispatch of it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from sys import intern
from typing import Any

import numpy as np

from workbench.arrays import INT32, Array
from workbench.backends.gpu.codegen.access import Accessor, Axis, Index, count_of, is_number
from workbench.backends.gpu.codegen.elements import decoded, encoded, to_words, words_per
from workbench.compiler.views import PackedWeights, View, merged_axes

THREADS = 256
"""In a workgroup. Every adapter allows so many."""

GROUPS, TICKET = range(2)
"""A dispatch's first arguments: how many workgroups, and the number of its first check."""

Place = Mapping[Index, str]
"""What the counters of some axes add to each index."""


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


@dataclass(frozen=True)
class Dispatch:
    """The runtime completes the source, once it knows in which of its buffers each view lies."""

    label: str
    declarations: str
    body: str
    """It may use `args`, `id`, `group`, `thread`, and `memory7` if argument 7 is a view."""
    threads: int
    args: tuple[Any, ...]
    """Each is an int32. A view stands for the word at which it starts."""
    written: Sequence[View]
    iterations: int
    """Of all loops in one thread, at the most."""
    batches: bool
    """Whether one dispatch may serve several sets of arguments."""
    checks: bool


class Shader:
    def __init__(self, label: str, threads: int = THREADS) -> None:
        self._label, self._threads = label, threads
        self._args: list[Any] = [0, 0]
        self._known: dict[Hashable, int] = {}
        self._written: list[View] = []
        self._declarations: list[str] = []
        self._lines: list[str] = []
        self._checks = False

    def dispatch(self, groups: int, iterations: int = 0, *, batches: bool = False) -> Dispatch:
        declarations, body = (intern("\n".join(x)) for x in (self._declarations, self._lines))
        args, checks = (groups, *self._args[1:]), self._checks
        return Dispatch(
            self._label,
            declarations,
            body,
            self._threads,
            args,
            self._written,
            iterations,
            batches,
            checks,
        )

    def declare(self, text: str) -> None:
        self._declarations.append(text)

    def add(self, text: str) -> None:
        self._lines.append(text)

    def let(self, value: str, keyword: str = "let") -> str:
        self.add(f"{keyword} {(name := f'v{len(self._lines)}')} = {value};")
        return name

    def var(self, value: str) -> str:
        return self.let(value, "var")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(header + " {")
        yield
        self.add("}")

    @contextmanager
    def loop(self, start: str | int, stop: str | int, step: str | int = 1) -> Iterator[str]:
        name = f"v{len(self._lines)}"
        with self.block(f"for (var {name} = {start}; {name} < {stop}; {name} += {step})"):
            yield name

    def arg(self, value: int, key: Hashable = None) -> str:
        """The same `key` gives the same argument. Equal values do not: sizes would shape code."""
        return f"args.a{self._slot(value, key)}"

    def constant(self, value: Array, key: Hashable = None) -> str:
        words = enumerate(to_words(value).view(INT32).tolist())
        names = [self.arg(word, key and (key, index)) for index, word in words]
        return decoded([f"bitcast<u32>({name})" for name in names], value.dtype)

    def refuse_if(self, condition: str) -> None:
        """Makes this a check. The earliest one to fail stays on record, and stops all writing."""
        self._checks = True
        self.add(f"if ({condition}) {{ atomicMax(&refusal, ~(u32(args.a{TICKET}) + id.z)); }}")

    def place(self, counters: Mapping[Axis, str], accesses: Iterable[Accessor]) -> Place:
        return {
            index: self.let(" + ".join(terms))
            for index in indices_of(accesses)
            if (
                terms := [
                    f"({counter}) * {self.arg(index.steps[axis], (index, axis))}"
                    for axis, counter in counters.items()
                    if not is_number(index.steps.get(axis, 0), 0)
                ]
            )
        }

    def load(self, source: Accessor, *places: Place, only_if: str = "", shift: str = "") -> str:
        """`shift` is added to the offset."""
        offset = self._value(source.offset, places) + (shift and f" + {shift}")
        if (view := source.view) is None:
            return self.let(offset)
        inside = self._inside(source, places, only_if)
        inside = inside and self.let(inside)
        if (only := _only_element(view)) is not None:
            value = self.constant(only, source)
        else:
            offset = f"select(0, {offset}, {inside})" if inside else offset
            value = decoded(self._words(source, view, offset), view.dtype)
        if inside:
            padding = self.constant(np.array(source.padding, view.dtype), (source, "padding"))
            value = f"select({padding}, {value}, {inside})"
        return self.let(value)

    def store(self, target: Accessor, value: str, *places: Place) -> None:
        view = target.view
        assert view
        self._written.append(view)
        words = self._words(target, view, self._value(target.offset, places))
        pairs = zip(words, encoded(self.let(value), view.dtype), strict=True)
        stores = " ".join(f"{word} = {part};" for word, part in pairs)
        inside = self._inside(target, places)
        self.add(f"if ({inside}) {{ {stores} }}" if inside else stores)

    def _slot(self, value: Any, key: Hashable) -> int:
        if key is None or key not in self._known:
            self._known[key] = len(self._args)
            self._args.append(value)
        return self._known[key]

    def _words(self, key: Accessor, view: View, offset: str) -> list[str]:
        slot, count = self._slot(view, key), words_per(view.dtype)
        first = self.let(f"args.a{slot} + ({offset}) * {count}")
        return [f"memory{slot}[{first} + {index}]" for index in range(count)]

    def _value(self, index: Index, places: Sequence[Place]) -> str:
        start = [] if is_number(index.start, 0) else [self.arg(index.start, index)]
        return " + ".join([*start, *(place[index] for place in places if index in place)]) or "0"

    def _inside(self, access: Accessor, places: Sequence[Place], only_if: str = "") -> str:
        tests = [
            f"u32({self._value(index, places)}) < u32({self.arg(index.limit, (index, 'limit'))})"
            for index in access.bounds
            if index.limit is not None
        ]
        return " & ".join(f"({test})" for test in [*tests, only_if] if test)


def indices_of(accesses: Iterable[Accessor]) -> list[Index]:
    return list(dict.fromkeys(index for access in accesses for index in access.indices))


def _only_element(view: View) -> Array | None:
    """A single number travels among the arguments, and needs no memory."""
    array = None if isinstance(view.buffer, PackedWeights) else view.buffer.constant
    return array if array is not None and array.size == 1 else None


class Walk:
    """Several axes under one flat counter. Axes that every access crosses evenly become one."""

    def __init__(self, shader: Shader, axes: Sequence[Axis], accesses: Sequence[Accessor]) -> None:
        self._shader, self._accesses, self._indices = shader, accesses, indices_of(accesses)
        steps = [[index.steps.get(axis, 0) for axis in axes] for index in self._indices]
        self._merged = merged_axes([axis.size for axis in axes], steps)
        self.size = count_of(axes)
        self.count = shader.arg(self.size)

    def at(self, flat: str, accesses: Iterable[Accessor] | None = None) -> Place:
        shader = self._shader
        terms: dict[Index, list[str]] = {x: [] for x in indices_of(accesses or self._accesses)}
        rest = shader.let(f"u32({flat})")
        for level, (size, steps) in reversed(list(enumerate(self._merged))):
            counter = rest
            if level:
                divisor = f"u32({shader.arg(size, (self, level))})"
                rest = shader.let(f"{rest} / {divisor}")
                counter = shader.let(f"{counter} - {rest} * {divisor}")
            for index, step in zip(self._indices, steps, strict=True):
                if index in terms and not is_number(step, 0):
                    terms[index].append(
                        f"i32({counter}) * {shader.arg(step, (self, level, index))}"
                    )
        return {index: shader.let(" + ".join(own)) for index, own in terms.items() if own}
