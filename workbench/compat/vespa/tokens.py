"""Splits the value of a tensor literal into brackets, labels and numbers."""

import re
from collections.abc import Iterator

from workbench.compat.vespa.types import shortened
from workbench.errors import ArgumentError

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[^\s\[\]{},:'"]+|\S""")
_JAVA_NUMBER = re.compile(
    r"[+-]?(?:NaN|Infinity|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?[fFdD]?)", re.ASCII
)
BARE_LABEL = re.compile(r"[\w@$-]+", re.ASCII)


class Tokens:
    """A cursor. `current` is the token under it, and is empty at the end."""

    def __init__(self, literal: str, start: int) -> None:
        self._literal = literal
        self._matches = _TOKEN.finditer(literal, start)
        self.current = ""
        self.take()

    def take(self) -> str:
        taken, match = self.current, next(self._matches, None)
        self.current = match[0] if match else ""
        self._position = match.start() if match else len(self._literal)
        return taken

    def peek(self) -> str:
        """The token after the current one."""
        match = _TOKEN.search(self._literal, self._position + len(self.current))
        return match[0] if match else ""

    def expect(self, token: str) -> None:
        if self.current != token:
            raise self.unexpected(repr(token) if token else "the end")
        self.take()

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each item of a list, for the caller to read it."""
        self.expect(opening)
        if self.current != closing:
            yield
            while self.current == ",":
                self.take()
                yield
        self.expect(closing)

    def number(self) -> float:
        if not _JAVA_NUMBER.fullmatch(self.current):
            raise self.unexpected("a number")
        return float(self.take().rstrip("fFdD"))

    def label(self) -> str:
        if len(self.current) > 1 and self.current[0] in "'\"":
            return self.take()[1:-1]
        if not BARE_LABEL.fullmatch(self.current):
            raise self.unexpected("a label")
        return self.take()

    def unexpected(self, wanted: str) -> ArgumentError:
        found = shortened(self.current) if self.current else "the end"
        return self.refusal(f"expected {wanted} at position {self._position}, but found {found}")

    def refusal(self, fault: str) -> ArgumentError:
        return ArgumentError(f"{shortened(self._literal)} is not a tensor literal: {fault}.")
