"""A tokenizer as plain data, which checkpoints and exports can carry."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from workbench.errors import FileError

_MOST_BYTES = 256 << 20  # of a definition; the largest that are published have 35 MB


class Chat(NamedTuple):
    """What a model was taught to see around a question, and after its answer."""

    before: str
    between: str
    after: str


@dataclass(frozen=True)
class Tokenizer:
    definition: str = field(repr=False)
    """As in tokenizer.json."""
    end: str | None = None
    """The token that ends a text."""
    chat: Chat | None = None
    longest: int | None = None
    """The most tokens that its model takes, if its files say so."""

    @property
    def compiled(self) -> Any:
        return _compiled(self.definition)[0]

    @property
    def padding(self) -> int:
        """A mask hides it, so any token does where none is meant for that."""
        own, end = _compiled(self.definition)[1], self.end_id
        return own if own is not None else end or 0

    @property
    def end_id(self) -> int | None:
        return self.compiled.token_to_id(self.end) if self.end else None

    def encoded(
        self, texts: Sequence[Any], longest: int | None = None, *, special: bool = True
    ) -> list[Any]:
        """Of texts or pairs. `special` adds such tokens as [CLS]."""
        truncation = tokenizers().Truncation(longest) if longest else None
        encodings: list[Any] = self.compiled.encode_batch(
            texts, add_special_tokens=special, padding=None, truncation=truncation
        )
        return encodings

    def prompts(self, texts: Sequence[str], *, chat: bool) -> list[list[int]]:
        """A chat's own text has the special tokens in it."""
        if chat and self.chat:
            framed = [self.chat.before + text + self.chat.between for text in texts]
            return [x.ids for x in self.encoded(framed, special=False)]
        return [x.ids for x in self.encoded(texts)]

    def answers(self, texts: Sequence[str]) -> list[list[int]]:
        ending = self.chat.after if self.chat else self.end or ""
        return [x.ids for x in self.encoded([text + ending for text in texts], special=False)]

    def same_tokens(self, other: Tokenizer) -> bool:
        """Two files may differ only in how they pad or are laid out."""
        return self == other or self.compiled.get_vocab() == other.compiled.get_vocab()

    @cached_property
    def _compressed(self) -> str:
        return base64.b64encode(zlib.compress(self.definition.encode())).decode()

    def as_data(self) -> dict[str, Any]:
        parts = {"end": self.end, "chat": self.chat, "longest": self.longest}
        return {"definition": self._compressed} | {key: x for key, x in parts.items() if x}

    @classmethod
    def from_data(cls, data: Any) -> Tokenizer:
        try:
            content = zlib.decompressobj().decompress(
                base64.b64decode(data["definition"]), _MOST_BYTES
            )
        except zlib.error as error:
            raise TypeError(error) from None
        end, chat, longest = map(data.get, ("end", "chat", "longest"))
        return cls(
            content.decode(),
            end and str(end),
            chat and Chat(*map(str, chat)),
            longest and int(longest),
        )


def tokenizers() -> Any:
    try:
        import tokenizers
    except ImportError:
        raise FileError("Texts need a package: pip install --upgrade tokenizers.") from None
    return tokenizers


@lru_cache(4)
def _compiled(definition: str) -> tuple[Any, int | None]:
    """With the number of its padding token."""
    try:
        tokenizer = tokenizers().Tokenizer.from_str(definition)
        compiled = tokenizer.compile()
    except ValueError as error:
        raise FileError(f"That is no tokenizer.json of the tokenizers package: {error}.") from None
    named = (compiled.token_to_id(name) for name in ("[PAD]", "<pad>"))
    usual = next((number for number in named if number is not None), None)
    return compiled, tokenizer.padding.pad_id if tokenizer.padding else usual


@dataclass(frozen=True)
class TextFormat:
    """How texts become tokens."""

    tokenizer: Tokenizer
    columns: tuple[str, ...] = ()
    """Of a table, if they came from one."""
    has_answers: bool = False
    """Whether each sample is a prompt and an answer."""
    longest: int | None = None
    """If the user chose fewer tokens than the model takes."""

    def as_data(self) -> dict[str, Any]:
        parts = {"columns": self.columns, "answers": self.has_answers, "longest": self.longest}
        return {"tokenizer": self.tokenizer.as_data()} | {key: x for key, x in parts.items() if x}

    @classmethod
    def from_data(cls, data: Any) -> TextFormat:
        columns, longest = tuple(map(str, data.get("columns", ()))), data.get("longest")
        tokenizer = Tokenizer.from_data(data["tokenizer"])
        return cls(tokenizer, columns, bool(data.get("answers")), longest and int(longest))
