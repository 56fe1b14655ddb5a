"""The arguments of `load`, checked."""

from __future__ import annotations

import codecs
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeAlias

from workbench.data.classes import Classes
from workbench.errors import ArgumentError, unknown_name, whole_number

Column: TypeAlias = str | int
Columns: TypeAlias = Column | Sequence[Column]

_OF_COLUMNS: tuple[str, ...] = (
    "label",
    "classes",
    "features",
    "ignore",
    "categorical",
    "missing",
    "na_values",
    "decimal",
    "dayfirst",
)
_OF_TEXTS = "text", "answer", "tokenizer", "max_length"
_OF_COLUMNS += _OF_TEXTS
_APPLICABLE = {
    "DataFrame": _OF_COLUMNS,
    "text": (*_OF_COLUMNS, "header", "delimiter", "encoding"),
    "xlsx": (*_OF_COLUMNS, "header", "sheet"),
    "json": (*_OF_COLUMNS, "encoding"),
    "parquet": _OF_COLUMNS,
    "npy": ("label", "classes"),
    "idx": ("label", "classes"),
    "npz": ("label", "classes", "features"),
    "images": ("classes", "size", "crop", "preset"),
}


class Preset(NamedTuple):
    """How the photos were prepared that a family of networks was trained on."""

    side: int
    crop: float
    mean: tuple[float, ...]
    std: tuple[float, ...]


PRESETS = {"imagenet": Preset(224, 0.875, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))}


@dataclass
class Options:
    label: Column | list[Column] | None = None
    classes: Classes = None
    features: list[Column] = field(default_factory=list)
    ignore: list[Column] = field(default_factory=list)
    categorical: list[Column] = field(default_factory=list)
    missing: Literal["drop"] | float | None = None
    na_values: list[str] = field(default_factory=list)
    header: int | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    size: tuple[int, int] | None = None
    crop: float | None = None
    preset: str | None = None
    text: list[Column] = field(default_factory=list)
    answer: Column | None = None
    tokenizer: Any = None
    max_length: int | None = None

    @classmethod
    def of(cls, **given: Any) -> Options:
        """None stands for the default, and one name for a list of one."""
        options = cls(**{name: value for name, value in given.items() if value is not None})
        for name in ("features", "ignore", "categorical", "text"):
            setattr(options, name, _listed(getattr(options, name)))
        options.na_values = [str(value) for value in _listed(options.na_values)]
        if options.label is not None:
            options.label = _listed(options.label) if _many(options.label) else _one(options.label)
        if options.classes is not None and not isinstance(options.classes, bool):
            options.classes = [str(name) for name in _listed(options.classes)]
        if options.size is not None:
            sides = [whole_number("size", side, minimum=1) for side in _listed(options.size)]
            if len(sides) not in (1, 2):
                raise ArgumentError(f"size must be a side or (height, width), not {sides}.")
            options.size = sides[0], sides[-1]
        if options.header is not None:
            options.header = whole_number("header", options.header or 0, minimum=0)
        options._check()
        return options

    def _check(self) -> None:
        fill = self.missing
        if self.names_texts and (self.features or self.categorical or self.ignore):
            raise ArgumentError("With text=, leave out features=, categorical= and ignore=.")
        if fill not in (None, "drop") and not (isinstance(fill, Real) and math.isfinite(fill)):
            raise ArgumentError(f"missing must be 'drop' or a number to fill in, not {fill!r}.")
        if self.crop is not None and not (isinstance(self.crop, Real) and 0 <= self.crop <= 1):
            raise ArgumentError(
                f"crop is the share of a photo's shorter side to keep, such as 0.875, or 0 to "
                f"stretch it, not {self.crop!r}."
            )
        if self.preset not in (None, *PRESETS):
            raise unknown_name("preset", self.preset, PRESETS)
        if self.decimal not in (None, ".", ","):
            raise ArgumentError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.dayfirst not in (None, True, False):
            raise ArgumentError(f"dayfirst must be True or False, not {self.dayfirst!r}.")
        if (mark := self.delimiter) is not None and (
            not isinstance(mark, str) or len(mark.encode()) != 1 or mark in '"\r\n'
        ):
            raise ArgumentError(f"delimiter must be one character, such as ';', not {mark!r}.")
        try:
            b"a".decode(codecs.lookup(self.encoding or "utf-8").name, "ignore")
        except (LookupError, TypeError, ValueError):
            raise ArgumentError(f"There is no encoding {self.encoding!r}. Try 'cp1252'.") from None

    @property
    def names_texts(self) -> bool:
        return any(getattr(self, name) not in (None, []) for name in _OF_TEXTS)

    def require_applicable(self, kind: str, what: str) -> None:
        """An option that had no effect would mislead."""
        for option in fields(self):
            if (
                getattr(self, option.name) not in (None, [])
                and option.name not in _APPLICABLE[kind]
            ):
                raise ArgumentError(
                    f"The option {option.name} does not apply to {what}. It takes "
                    f"{', '.join(_APPLICABLE[kind])}."
                )


def _many(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _one(value: object) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return int(value) if isinstance(value, Integral) else str(value)


def _listed(value: Any) -> list[Any]:
    return [_one(item) for item in (value if _many(value) else [value])]
