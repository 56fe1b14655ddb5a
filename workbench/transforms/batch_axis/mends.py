"""Rewrites the places where an exporter baked the batch size into a graph."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import Shape
from workbench.graph import metadata
from workbench.graph.building import Builder, discard
from workbench.graph.contents import all_graphs
from workbench.graph.types import shape_of

_BATCH = "batch"
_SCOPE = "dynamic_batch"


class Mend(NamedTuple):
    node: int
    input: int
    axis: int
    shape: Shape


class Rescale(Mend):
    """An input of a node is a shape, in which one size must grow with the batch.

    `shape` is what that input amounts to at the exported batch size.
    """


class Repeat(Mend):
    """An input of a node is the same for every sample, but has to be there for each."""


def with_free_batch(
    model: ir.Model,
    ids: Iterable[str],
    size: int,
    mends: Sequence[Mend],
    inputs: Mapping[str, int],
    outputs: Mapping[str, tuple[int, bool]],
) -> ir.Model:
    """The nodes keep their `ids`. `size` is the exported batch size. Each output has the axis that
    grows with the batch, and whether that holds nothing but the batch.
    """
    copy = model.clone()
    graph, nodes = copy.graph, list(copy.graph)
    for node, known_as in zip(nodes, ids, strict=True):
        node.meta[metadata.NODE_ID] = known_as
    fed = {value: inputs[value.name or ""] for value in graph.inputs if value.name in inputs}
    if mends:
        mender = _Mender(Builder(copy), size, *next(iter(fed.items())))
        for old in [mender.apply(nodes[mend.node], mend) for mend in mends]:
            discard([old])
        discard([mender.count])

    kept = {*graph.inputs, *graph.outputs}
    for inner in all_graphs(copy):
        for value in [*inner.inputs, *(y for node in inner for y in node.outputs)]:
            if value not in kept and not value.is_initializer():
                value.shape = None
    names = ((shape_of(value) or ())[axis] for value, axis in fed.items())
    name = next((name for name in names if isinstance(name, str)), _BATCH)
    for value, axis in fed.items():
        _declare(value, axis, name)
    for value in graph.outputs:
        if value.name in outputs:
            axis, alone = outputs[value.name or ""]
            _declare(value, axis, name if alone else None)
    return copy


def _declare(value: ir.Value, axis: int, name: str | None) -> None:
    sizes = list(shape_of(value) or ())
    if axis < len(sizes):
        sizes[axis] = name
        value.shape = ir.Shape(sizes)


class _Mender:
    def __init__(self, builder: Builder, size: int, feed: ir.Value, axis: int) -> None:
        self._builder, self._size = builder, size
        feeds = [x for x in builder.model.graph.inputs if not x.is_initializer()]
        sizes = [size for x in feeds for size in (shape_of(x) or ())[1:]]
        self._is_static = all(isinstance(size, int) for size in sizes)
        builder.before = builder.model.graph[0]
        self.count = builder.slice(_SCOPE, builder.node(_SCOPE, "Shape", feed), 0, axis, axis + 1)

    def apply(self, node: ir.Node, mend: Mend) -> ir.Value:
        """Returns the input that it replaced."""
        old = node.inputs[mend.input]
        assert old is not None
        self._builder.before = node
        new = (
            self._repeated(old, mend) if isinstance(mend, Repeat) else self._scaled(node, old, mend)
        )
        node.replace_input_with(mend.input, new)
        return old

    def _scaled(self, node: ir.Node, old: ir.Value, mend: Mend) -> ir.Value:
        builder, tensor = self._builder, ir.convenience.get_const_tensor(old)
        if node.op_type == "Reshape" and (tensor is not None or self._is_static):
            sizes = list(mend.shape) if self._is_static or not tensor else tensor.numpy().tolist()
            sizes[mend.axis] = -1
            if sizes.count(-1) == 1:
                return builder.integers(f"{_SCOPE}/shape", sizes)
        if self._size > 1:
            divisors = np.where(np.arange(len(mend.shape)) == mend.axis, self._size, 1).tolist()
            old = builder.node(_SCOPE, "Div", old, builder.integers(f"{_SCOPE}/size", divisors))
        return builder.node(_SCOPE, "Mul", old, self._factors(mend))

    def _repeated(self, old: ir.Value, mend: Repeat) -> ir.Value:
        if self._size > 1:
            old = self._builder.slice(
                _SCOPE, old, mend.axis, 0, mend.shape[mend.axis] // self._size
            )
        return self._builder.node(_SCOPE, "Tile", old, self._factors(mend))

    def _factors(self, mend: Mend) -> ir.Value:
        """Ones, but for the batch size on the mended axis."""
        before, after = (
            [self._builder.integers(f"{_SCOPE}/ones", [1] * count)] if count else []
            for count in (mend.axis, len(mend.shape) - mend.axis - 1)
        )
        return self._builder.node(_SCOPE, "Concat", *before, self.count, *after, axis=0)
