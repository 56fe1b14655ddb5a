"""How raw samples become a model's input, and what its outputs stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.data.classes import loosely
from workbench.data.dataset import Dataset
from workbench.data.scaling import Scaling
from workbench.data.shapes import ImageFormat
from workbench.data.text.tokenizer import TextFormat

KEEP_GAPS = "keep"
"""The convention for "missing" of a model that fills in NaN by itself."""


@dataclass(frozen=True)
class Schema:
    """What a set of weights expects. Datasets, sessions, checkpoints and exports each have one."""

    features: tuple[str, ...] | None = None
    """In the input's order. That of a category is named like "side=left"."""
    conventions: Mapping[str, Any] = field(default_factory=dict)
    """How a table's cells are read where the table leaves it open."""
    image: ImageFormat | None = None
    text: TextFormat | None = None
    scaling: Scaling | None = None
    knows_scaling: bool = False
    """If not, data is taken as it comes. If so, no `scaling` means raw features."""
    scales_itself: bool = False
    """Whether `scaling` is part of the graph. That is a fact of the graph, and is never stored."""
    labels: tuple[str, ...] | None = None
    """The columns that the targets come from."""
    classes: tuple[str, ...] | None = None

    @classmethod
    def of(cls, data: Dataset) -> Schema:
        return cls(
            features=names_in(data.feature_names),
            conventions=data.provenance.conventions,
            image=data.image_format,
            text=data.text_format,
            scaling=data.scaling,
            knows_scaling=True,
            labels=names_in([data.label_name] if data.label_name else data.provenance.label_names),
            classes=names_in(data.class_names),
        )

    @property
    def feed_scaling(self) -> Scaling | None:
        """What raw features undergo before they are fed."""
        return None if self.scales_itself else self.scaling

    def completed_by(self, other: Schema) -> Schema:
        """What is known stays. New classes come after the old ones."""
        scaled = self if self.knows_scaling else other
        return replace(
            self,
            features=self.features or other.features,
            conventions={**other.conventions, **self.conventions},
            image=other.image or self.image,
            text=other.text or self.text,
            scaling=scaled.scaling,
            knows_scaling=scaled.knows_scaling,
            labels=self.labels or other.labels,
            classes=(*(self.classes or ()), *self.new_among(other.classes)) or None,
        )

    def new_among(self, classes: Sequence[str] | None) -> list[str]:
        places = positions(classes or (), self.classes or ())
        return [name for name, place in zip(classes or (), places, strict=True) if place < 0]

    def with_answers_of(self, other: Schema) -> Schema:
        return replace(self, labels=other.labels, classes=other.classes)

    def as_data(self) -> dict[str, Any]:
        """As JSON holds it. docs/formats.md describes the keys."""
        scaling: Any = "none" if self.knows_scaling else None
        if self.scaling:
            mean, std = self.scaling.mean, self.scaling.std
            scaling = {"mean": mean.tolist(), "std": std.tolist(), "dtype": mean.dtype.name}
        parts = {
            "features": self.features,
            "conventions": self.conventions,
            "image": self.image and self.image.shape,
            "crop": self.image and self.image.crop,
            "text": self.text and self.text.as_data(),
            "scaling": scaling,
            "labels": self.labels,
            "classes": self.classes,
        }
        return {key: part for key, part in parts.items() if part}

    @classmethod
    def from_data(cls, data: Any) -> Schema:
        """Raises ValueError for what `as_data` cannot have written."""
        try:
            stored, scaling = data.get("scaling"), None
            if stored not in (None, "none"):
                dtype = {"float32": np.float32, "float64": np.float64}[stored["dtype"]]
                scaling = Scaling(np.array(stored["mean"], dtype), np.array(stored["std"], dtype))
            shape, crop = tuple(map(int, data.get("image", ()))), float(data.get("crop", 0))
            if not 0 <= crop <= 1:
                raise TypeError(f"a crop of {crop}")
            return cls(
                features=names_in(data.get("features")),
                conventions=dict(data.get("conventions", {})),
                image=ImageFormat(shape, crop) if shape else None,
                text=TextFormat.from_data(data["text"]) if "text" in data else None,
                scaling=scaling,
                knows_scaling=stored is not None,
                labels=names_in(data.get("labels")),
                classes=names_in(data.get("classes")),
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"its description of the data is malformed ({error!r})") from None


def names_in(names: Sequence[object] | None) -> tuple[str, ...] | None:
    return tuple(map(str, names or ())) or None


def are_places(names: Sequence[object]) -> bool:
    """pandas calls an array's columns 0, 1, 2, which says no more than their order does."""
    return all(str(name) == str(place) for place, name in enumerate(names))


def positions(wanted: Sequence[str], among: Sequence[str]) -> list[int]:
    """-1 for a name that is not there. Letter case counts only where it tells names apart."""
    exact = {name: index for index, name in enumerate(among)}
    asked = set(wanted)
    loose = {loosely(name): index for name, index in exact.items() if name not in asked}
    return [exact[name] if name in exact else loose.pop(loosely(name), -1) for name in wanted]
