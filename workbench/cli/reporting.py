"""What a command prints, and how it ends. Results go to stdout, and all else to stderr."""

import ast
import io
import json
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Annotated, Any, NoReturn

import numpy as np
import typer

from workbench.errors import ArgumentError, NonFiniteError, WorkbenchError

Json = Annotated[bool, typer.Option("--json", help="Print the result, or the error, as JSON.")]

_KEYWORDS = "categorical classes crop decimal delimiter encoding features header ignore label loss "
_KEYWORDS += "keep_float max_length missing na_values preset sheet size text tokenizer"
_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = rf"{_TEXT}|\[(?:(?:{_TEXT})(?:, )?)+\]|True|\d+|\[?\.\.\.\]?|"
_ARGUMENT = re.compile(rf"(?<=\s)({'|'.join(_KEYWORDS.split())})=({_VALUE})")
_CALLS = {
    r"model\.replace_head\((\d+|classes)(, per_token=True)?\)": "--new-head",
    r"(?<=\s)Pass model= to .*, or use": "Use",
    r"Load them with model=, and without": "Leave out",
}


class ExitCode(IntEnum):
    REFUSED = 1
    USAGE = 2
    DIVERGED = 3
    INTERRUPTED = 130


def note(text: str) -> None:
    typer.echo(text, err=True)


def print_json(result: Any) -> None:
    typer.echo(as_json(result))


def as_json(result: Any) -> str:
    """JSON has no NaN or infinity, so they become null."""

    def plain(value: object) -> object:
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)

    return json.dumps(json.loads(json.dumps(result, default=plain), parse_constant=lambda _: None))


def in_shell_words(message: str) -> str:
    """The library's advice, such as missing='drop', as it is typed here: --missing drop."""
    for call, option in _CALLS.items():
        message = re.sub(call, option, message)
    return _ARGUMENT.sub(_as_option, message)


def _as_option(found: re.Match[str]) -> str:
    keyword, literal = found.groups()
    if literal == "True":
        return f"--{keyword}"
    flag = "--class" if keyword == "classes" else f"--{keyword.replace('_', '-')}"
    if literal in ("", "...", "[...]"):
        return flag
    value = ast.literal_eval(literal)
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag} {shlex.quote(str(each))}" for each in values)


def fail(code: ExitCode, kind: str, message: str, as_json: bool, **details: Any) -> NoReturn:
    note(message if code is ExitCode.INTERRUPTED else f"Error: {message}")
    if as_json:
        print_json({"error": kind, "message": message, **details})
    raise typer.Exit(code)


@contextmanager
def reported(as_json: bool = False, *, reword: bool = True) -> Iterator[None]:
    """Ends a refusal with its message and an exit code, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal may be unable to show a name, but a file or a pipe must get it whole.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        yield
    except WorkbenchError as error:
        codes = {NonFiniteError: ExitCode.DIVERGED, ArgumentError: ExitCode.USAGE}
        code = codes.get(type(error), ExitCode.REFUSED)
        message = in_shell_words(str(error)) if reword else str(error)
        fail(code, type(error).__name__, message, as_json)
    except MemoryError:
        fail(ExitCode.REFUSED, "MemoryError", "There is not enough memory.", as_json)
    except KeyboardInterrupt:
        fail(ExitCode.INTERRUPTED, "Interrupted", "Interrupted.", as_json)
