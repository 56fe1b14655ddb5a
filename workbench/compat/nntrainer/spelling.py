"""Shapes and properties, as nntrainer spells them."""

import re
from collections.abc import Collection, Iterable, Sequence
from math import isfinite

from workbench.arrays import Shape
from workbench.errors import ArgumentError, quoted

# A golden brings its own weights, and takes no optimizer step.
_WITHOUT_EFFECT = {"name", "weight_initializer", "bias_initializer"}


def parse_shape(text: object) -> Shape:
    """`batch:channel:height:width`. Fewer numbers are filled with 1 on the left."""
    sizes = [_whole(part) for part in text.split(":")] if isinstance(text, str) else [0]
    if len(sizes) > 4 or min(sizes) < 1:
        raise ArgumentError(
            f"{text!r} is not a shape. Write up to four positive numbers, as in '2:3:28:28'."
        )
    return (*[1] * (4 - len(sizes)), *sizes)


def parse_shapes(shapes: str | Sequence[str]) -> list[Shape]:
    listed = shapes.split(",") if isinstance(shapes, str) else shapes
    if not isinstance(listed, list | tuple) or not listed:
        raise ArgumentError("input_shapes must be a list of shapes, such as ['2:3:28:28'].")
    parsed = [parse_shape(text) for text in listed]
    if len({shape[0] for shape in parsed}) > 1:
        raise ArgumentError(f"The input shapes {quoted(listed)} must have one batch size.")
    return parsed


def spell_shape(shape: Shape) -> str:
    return ":".join(map(str, shape))


def _whole(text: str) -> int:
    """-1 for what is not a whole number."""
    return int(text) if re.fullmatch(r"\s*[0-9]{1,10}\s*", text) else -1


class LayerProperties:
    """`key=value` strings. It remembers which were read, so that none is silently ignored."""

    def __init__(self, layer: str, properties: Iterable[str]) -> None:
        if isinstance(properties, str) or not isinstance(properties, Iterable):
            raise ArgumentError("properties must be a list, such as ['unit=5'].")
        self._layer = layer
        self._values: dict[str, str] = {}
        self._known: set[str] = set()
        for text in properties:
            if not isinstance(text, str) or "=" not in text:
                raise ArgumentError(f"{text!r} is not a property. Write it as in 'unit=5'.")
            key, value = text.lower().split("=", 1)
            self._values[key.strip()] = value.strip()

    def refusal(self, message: str) -> ArgumentError:
        return ArgumentError(f"The nntrainer layer {self._layer!r} {message}")

    def bad(self, key: str, wanted: str) -> ArgumentError:
        return self.refusal(f"has {key}={self._values.get(key, '')}. Give {wanted}.")

    def text(self, key: str, default: object = None) -> str:
        """Without a default, the property is required."""
        self._known.add(key)
        if key not in self._values and default is None:
            raise self.refusal(f"needs the property {key!r}. It has {quoted(self._values)}.")
        return self._values.get(key, str(default).lower())

    def choice(self, key: str, choices: Collection[str], default: object = None) -> str:
        if (value := self.text(key, default)) not in choices:
            raise self.bad(key, f"one of {quoted(choices)}")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        return self.choice(key, ("true", "false"), default) == "true"

    def integers(
        self, key: str, lengths: Collection[int], default: object = None, minimum: int = 1
    ) -> Shape:
        values = tuple(map(_whole, self.text(key, default).split(",")))
        if len(values) not in lengths or min(values) < minimum:
            how_many = " or ".join(map(str, lengths))
            raise self.bad(key, f"whole numbers of at least {minimum}, {how_many} of them")
        return values

    def integer(self, key: str, default: int | None = None) -> int:
        return self.integers(key, [1], default)[0]

    def number(self, key: str, default: float) -> float:
        text = self.text(key, default)
        try:
            value = float(text)
        except ValueError:
            raise self.bad(key, "a number") from None
        if not isfinite(value) or value < 0:
            raise self.bad(key, "a finite number that is not negative")
        return value

    def require_zero(self, key: str) -> None:
        if self.number(key, 0):
            raise self.bad(key, "0: other values are not supported")

    def check_all_read(self) -> None:
        if unknown := sorted(self._values.keys() - self._known - _WITHOUT_EFFECT):
            raise self.refusal(
                f"does not support {quoted(unknown)}. It takes: {quoted(sorted(self._known), 20)}."
            )
