"""Translates regular expressions from RE2's syntax, which ONNX prescribes, to Python's."""

import re
import sys
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby

# In RE2 these hold ASCII only, where Python's hold all of Unicode.
_NAMED_SETS = {
    "d": "0-9",
    "s": r"\t\n\f\r ",
    "w": "0-9A-Za-z_",
    "word": "0-9A-Za-z_",
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "lower": "a-z",
    "upper": "A-Z",
    "digit": "0-9",
    "xdigit": "0-9A-Fa-f",
    "blank": r"\t ",
    "space": r"\t-\r ",
    "ascii": r"\x00-\x7f",
    "cntrl": r"\x00-\x1f\x7f",
    "graph": "!-~",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
}
_ANCHORS = {r"\b": r"(?a:\b)", r"\B": r"(?!(?a:\b))", r"\z": r"\Z"}

_NAMED = r"\[:\^?[a-z]+:\]"
_ESCAPE = r"\\[pPx]\{[^}]*\}|\\[pP].|\\."
_MEMBER = re.compile(rf"{_NAMED}|{_ESCAPE}|[\[&|~]", re.DOTALL)
_TOKEN = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|\[\^?+\]?+(?:{_NAMED}|\\.|[^\]])*+\]|{_ESCAPE}|\(\?<(?=\w)|\{{(?=,)|\$",
    re.DOTALL,
)


def _ranges(is_member: Callable[[str], object], *, negated: bool) -> str:
    runs = groupby(range(sys.maxunicode + 1), lambda code: bool(is_member(chr(code))))
    chosen = (list(run) for inside, run in runs if inside != negated)
    return "".join(rf"\U{run[0]:08x}-\U{run[-1]:08x}" for run in chosen)


@lru_cache(64)
def _members(token: str) -> str | None:
    """What stands between Python's brackets for a token that names a set of characters."""
    name = token[2:].strip("{}^:]")
    if token.startswith((r"\p", r"\P")):
        if not re.fullmatch("[CLMNPSZ][a-z]?", name):
            raise NotImplementedError(f"the Unicode script in {token}")
        negated = (token[1] == "P") != ("^" in token)
        return _ranges(lambda c: _category(c).startswith(name), negated=negated)
    if token.startswith("[:"):
        members, negated = _NAMED_SETS[name], "^" in token
    elif re.fullmatch(r"\\[dDsSwW]", token):
        members, negated = _NAMED_SETS[token[1].lower()], token[1].isupper()
    else:
        return None
    return _ranges(re.compile(f"[{members}]").match, negated=True) if negated else members


def _category(character: str) -> str:
    category = unicodedata.category(character)
    return "" if category == "Cn" else category  # RE2 puts the unassigned in none


def _character(token: str) -> str:
    if token.startswith(r"\x{"):
        return rf"\U{int(token[3:-1], 16):08x}"
    return token if token.startswith("\\") else re.escape(token)


def _translate(token: str, multiline: bool) -> str:
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith("["):
        return "[" + _MEMBER.sub(lambda m: _members(m[0]) or _character(m[0]), token[1:])
    if members := _members(token):
        return f"[{members}]"
    # Python's $ also matches before a last newline.
    others = {**_ANCHORS, "(?<": "(?P<", "$": "$" if multiline else r"\Z"}
    return others.get(token) or _character(token)


@lru_cache(64)
def compile_re2(pattern: str) -> re.Pattern[str]:
    multiline = re.search(r"\(\?[a-zA-Z]*m", pattern) is not None
    try:
        return re.compile(_TOKEN.sub(lambda token: _translate(token[0], multiline), pattern))
    except re.error as error:
        raise NotImplementedError(f"the regular expression {pattern!r} ({error.msg})") from None
