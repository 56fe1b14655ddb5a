"""How dark each box of a graph is, for one measure."""

from collections.abc import Sequence
from math import isfinite, nan, prod
from typing import NamedTuple

import numpy as np

from workbench.analysis.measures import MEASURES, NodeMeasures
from workbench.analysis.outline import Box

_LOGARITHMIC_FROM = 20


class Shading(NamedTuple):
    """For each box. A box without a number has no text, and NaN and infinity have a NaN level."""

    levels: list[float]
    """From 0 to 1."""
    texts: list[str]
    low: str
    high: str
    logarithmic: bool


def shade(boxes: Sequence[Box], measures: NodeMeasures) -> Shading:
    measure = MEASURES[measures.measure]
    values = [_value_of(box, measures) for box in boxes]
    positive = [value for value in values if value and isfinite(value)]
    low, high = min(positive, default=0), max(positive, default=0)
    logarithmic = high > _LOGARITHMIC_FROM * low

    def level(value: float | None) -> float:
        if not value:
            return 0
        if not isfinite(value):
            return nan
        return float(np.log(value / low) / np.log(high / low)) if logarithmic else value / high

    texts = ["" if v is None or (measure.adds_up and not v) else measure.text(v) for v in values]
    ends = measure.text(low if logarithmic else 0), measure.text(high)
    return Shading([*map(level, values)], texts, *ends, logarithmic)


def _value_of(box: Box, measures: NodeMeasures) -> float | None:
    if box.stub is not None:
        return None
    if measures.measure == "parameters":  # those that its nodes share count once
        return sum(map(prod, box.part.all_parameters().values()))
    values = [measures[p.name] for p in box.part.nodes() if not p.inner and p.name in measures]
    if not values:
        return None
    return sum(values) if MEASURES[measures.measure].adds_up else float(np.max(values))
