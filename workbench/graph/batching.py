"""Which axis of each input holds the samples of a batch."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import onnx_ir as ir

from workbench.graph.flows import RECURRENT, Flows
from workbench.graph.types import Dimension, shape_of


class BatchAxes(NamedTuple):
    by_input: Mapping[str, int | None]
    """None for a setting, which holds for the whole batch. The leading input comes first."""
    size: int | None = None
    """Of a batch, if the file fixes it."""

    def axis_of(self, name: str, feed: Any) -> int | None:
        """Labels, and inputs of an unknown rank, have a row per sample."""
        axis = self.by_input.get(name, 0)
        return axis if axis is not None and axis < len(feed.shape) else None

    def lengths(self, feeds: Mapping[str, Any]) -> dict[str, int]:
        axes = ((name, self.axis_of(name, x)) for name, x in feeds.items())
        return {name: feeds[name].shape[axis] for name, axis in axes if axis is not None}

    def count(self, feeds: Mapping[str, Any]) -> int:
        """Of the samples in a batch of arrays or tensors."""
        return next(iter(self.lengths(feeds).values()), 1)

    def take(self, feeds: Mapping[str, Any], rows: Any) -> dict[str, Any]:
        """The batch of the samples that a slice or a list of indices selects."""
        taken = dict(feeds)
        for name, x in feeds.items():
            if (axis := self.axis_of(name, x)) is not None:
                taken[name] = x[(*[slice(None)] * axis, rows) if axis else rows]
        return taken


def batch_axes(graph: ir.Graph, flows: Flows) -> Iterator[BatchAxes]:
    """The likeliest reading of the declared shapes, and then others that they allow."""
    feeds = [x for x in graph.inputs if not x.is_initializer() and x.shape is not None]
    shapes = {x: shape_of(x) or () for x in feeds}
    leader = min(feeds, key=lambda x: _precedence(shapes[x]), default=None)
    if leader is None or not shapes[leader]:
        yield BatchAxes(dict.fromkeys((x.name or "" for x in feeds), None))
        return
    named = (axis for axis, size in enumerate(shapes[leader]) if _says_batch(size))
    lead_axis = next(named, _usual_axis(leader, flows))
    batch = shapes[leader][lead_axis]
    size = batch if isinstance(batch, int) else None
    options: dict[str, list[int | None]] = {leader.name or "": [lead_axis]}
    for x in feeds:
        options.setdefault(x.name or "", _axes_like(batch, shapes[x], _usual_axis(x, flows)))
    likeliest = {name: axes[0] for name, axes in options.items()}
    yield BatchAxes(likeliest, size)
    for name, axes in options.items():
        yield from (BatchAxes({**likeliest, name: axis}, size) for axis in axes[1:])


def _precedence(shape: tuple[Dimension, ...]) -> tuple[bool, int]:
    """A fixed vector beside other inputs is rather a setting than the data."""
    is_data = len(shape) > 1 or not all(isinstance(size, int) for size in shape)
    return not any(map(_says_batch, shape)), 0 if is_data else 1 if shape else 2


def _says_batch(size: Dimension) -> bool:
    return isinstance(size, str) and size.lower() in ("batch", "batch_size", "batchsize")


def _usual_axis(value: ir.Value, flows: Flows) -> int:
    """The first, unless the input goes straight into a recurrence that has time there."""
    uses = flows.uses(value, lambda node, _: node.op_type in ("Cast", "Identity", "Slice"))
    time_major = any(
        node.op_type in RECURRENT and index in (0, 5, 6) and not node.attributes.get_int("layout")
        for node, index in uses
    )
    return int(len(shape_of(value) or ()) == 3 and time_major)


def _axes_like(batch: Dimension, shape: tuple[Dimension, ...], usual: int) -> list[int | None]:
    """The axes of another input that can be the leading input's batch axis."""
    if isinstance(batch, str) and batch in shape:
        return [usual if shape[usual] == batch else shape.index(batch)]
    free = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    if usual in free:
        return [usual]
    if not isinstance(batch, int):
        return [free[0] if len(free) == 1 else None]
    equal = (axis for axis, size in enumerate(shape) if size == batch)
    return [*sorted(equal, key=lambda axis: axis != usual), None]
