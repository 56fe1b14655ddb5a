"""One number for each node, by which a graph is coloured."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import isfinite, nan, prod
from typing import Any, NamedTuple

import numpy as np

from workbench.analysis.nodes.costs import example_feeds, node_flops
from workbench.analysis.nodes.inspector import Inspector
from workbench.analysis.probe import Probe, Subject
from workbench.analysis.tensors.masks import unmasked
from workbench.arrays import Array, is_float, is_integer, root_mean_square, widened
from workbench.display.tables import Table
from workbench.errors import ArgumentError, unknown_name
from workbench.graph.nodes import values_read
from workbench.graph.types import format_shape
from workbench.graphview.drawing import abbreviated
from workbench.graphview.outline import Box
from workbench.model.feeds import Feeds


def _duration(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")
    factor, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * factor:.3g} {unit}"


class Measure(NamedTuple):
    title: str
    meaning: str
    format: Callable[[float], str]
    adds_up: bool
    """A group of nodes has the sum of their numbers, or else the largest."""

    def text(self, value: float) -> str:
        return self.format(value) if isfinite(value) else "NaN" if np.isnan(value) else "∞"


MEASURES = {
    "time": Measure("Time", "Forward pass; fused nodes count with their last", _duration, True),
    "flops": Measure("FLOPs", "Forward pass; a multiply-add is two", abbreviated, True),
    "parameters": Measure("Parameters", "Values in the weights", abbreviated, True),
    "activations": Measure(
        "Activation range", "Largest minus smallest, without masks", "{:.3g}".format, False
    ),
    "gradients": Measure("Gradient size", "RMS at the output", "{:.2g}".format, False),
}


class NodeMeasures(Mapping[str, float]):
    """By node name. Nodes to which the measure does not apply are left out."""

    def __init__(self, measure: str, values: Mapping[str, float], basis: str = "") -> None:
        self.measure, self._values, self._basis = measure, dict(values), basis

    def __getitem__(self, node: str) -> float:
        if node not in self._values:
            raise unknown_name("measured node", node, self._values)
        return self._values[node]

    def __contains__(self, node: object) -> bool:
        return node in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def caption(self) -> str:
        return f"{MEASURES[self.measure].meaning}{self._basis}."

    def __repr__(self) -> str:
        return repr(_Listing(self))

    def __str__(self) -> str:
        return str(_Listing(self))

    def page(self, number: int) -> Table[tuple[str, float]]:
        """A table of the `number`th 200 nodes."""
        return _Listing(self).page(number)

    def _repr_html_(self) -> str:
        return _Listing(self)._repr_html_()


class _Listing(Table[tuple[str, float]]):
    headings = ("Node", "Value")
    numeric_columns = 1

    def __init__(self, measures: NodeMeasures) -> None:
        super().__init__(list(measures.items()))
        self._measure, self._caption = MEASURES[measures.measure], measures.caption

    def _cells(self, row: tuple[str, float]) -> tuple[str, ...]:
        return row[0], self._measure.text(row[1])

    def footer(self) -> str:
        return f"{self._measure.title}. {self._caption}"


def measure_nodes(subject: Subject, measure: str, feeds: Feeds | None = None) -> NodeMeasures:
    """A number for each node: its "time", "flops", "parameters", "activations" or "gradients".

    The last two are the range of its outputs, and the root mean square of the loss's gradient for
    them. They need feeds, with labels for gradients. Without feeds, time and FLOPs are for one
    made-up sample.

    >>> wb.analysis.measure_nodes(model, "flops")
    """
    return Meter(Probe(subject)).measure(measure, feeds)


class Meter:
    """Keeps what it has compiled, for measuring again and again."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self._inspector = probe, Inspector(probe)

    def measure(self, measure: str, feeds: Feeds | None) -> NodeMeasures:
        graph = self._probe.graph
        if not isinstance(measure, str) or measure not in MEASURES:
            raise unknown_name("measure", measure, MEASURES)
        if measure == "parameters":
            sizes = {graph.values[name]: prod(shape) for name, shape in graph.weight_shapes.items()}
            counts = {
                name: sum(sizes.get(value, 0) for value in set(values_read(node)))
                for node, name in graph.node_ids.items()
            }
            return NodeMeasures(measure, counts)
        if measure in ("time", "flops"):
            return self._cost(measure, feeds)
        if feeds is None:
            raise ArgumentError(f"The {measure} depend on the data. Pass the feeds of a sample.")
        if measure == "activations":
            return self._over_outputs(measure, self._inspector.values(feeds), _range)
        return self._over_outputs(measure, self._inspector.gradients(feeds), root_mean_square)

    def _cost(self, measure: str, feeds: Feeds | None) -> NodeMeasures:
        graph, basis = self._probe.graph, ""
        if feeds is None:
            feeds = example_feeds(graph)
            shapes = " and ".join(dict.fromkeys(format_shape(x.shape) for x in feeds.values()))
            basis = f". For a made-up input of shape {shapes}" if feeds else ""
        if measure == "flops":
            return NodeMeasures(measure, node_flops(graph, feeds), basis)
        seconds = dict.fromkeys(graph.node_ids.values(), 0.0)
        for timing in self._probe.profile(feeds):
            if timing.node in seconds:
                seconds[timing.node] += timing.seconds
        return NodeMeasures(measure, seconds, basis)

    def _over_outputs(
        self, measure: str, arrays: Mapping[str, Any], size: Callable[[Array], float]
    ) -> NodeMeasures:
        values = {}
        for node, name in self._probe.graph.node_ids.items():
            outputs = (arrays.get(value.name or "") for value in node.outputs)
            with np.errstate(all="ignore"):
                if sizes := [
                    size(x) for x in outputs if isinstance(x, np.ndarray) and _is_signal(x)
                ]:
                    values[name] = float(np.max(sizes))
        return NodeMeasures(measure, values)


def _is_signal(x: Array) -> bool:
    """Floats, or quantised values, but no shapes or indices."""
    return x.size > 0 and (is_float(x.dtype) or (is_integer(x.dtype) and x.itemsize == 1))


def _range(x: Array) -> float:
    x = widened(x)
    x = unmasked(x) if is_float(x.dtype) and np.isfinite(x).all() else x
    return float(x.max()) - float(x.min())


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
