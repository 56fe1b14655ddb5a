"""A sample's tokens, as people read them."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.data.text.tokenizer import Tokenizer

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"
_MOST_BYTES = 4  # of one character, each of which may be a token


class Token(NamedTuple):
    text: str
    """What it adds to the text, with any space before it. A part of a character adds nothing."""
    special: bool


def spelled(tokenizer: Tokenizer, ids: Sequence[int]) -> list[Token]:
    """Each is decoded after the one before, since only that tells whether a space parts them."""
    decode, tokens = tokenizer.compiled.decode, []
    start = shown = 0
    for stop in range(1, len(ids) + 1):
        before, text = (decode(ids[start:end], skip_special_tokens=False) for end in (shown, stop))
        if text.endswith(_UNFINISHED) and stop - shown < _MOST_BYTES and stop < len(ids):
            tokens.append(Token("", False))
            continue
        own = ids[stop - 1 : stop]
        alone = decode(own, skip_special_tokens=False)
        added = text[len(before) :] if text.startswith(before) else alone
        tokens.append(Token(added, decode(own) != alone))
        start, shown = shown, stop
    return tokens
