"""A model's graph as boxes and arrows."""

from typing import Literal, NamedTuple

import onnx_ir as ir

from workbench.graph.edits import with_inferred_types
from workbench.graph.graph import Graph
from workbench.graph.types import format_shape, shape_of

# Longer arrows are hard to follow, and make the layout slower by orders of magnitude.
_LONGEST_ARROW = 16


class Box(NamedTuple):
    kind: Literal["input", "node", "output", "stub"]
    """A stub names a value that comes from far above, in place of a long arrow."""
    name: str
    operator: str = ""
    parameters: tuple[str, ...] = ()


class Arrow(NamedTuple):
    source: int
    target: int
    shape: str


class Outline(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]


def outline(graph: Graph) -> Outline:
    typed = with_inferred_types(graph.ir).graph
    boxes: list[Box] = []
    arrows: list[Arrow] = []
    depths: list[int] = []
    makers: dict[ir.Value, int] = {}

    def place(box: Box, depth: int) -> int:
        boxes.append(box)
        depths.append(depth)
        return len(boxes) - 1

    def add(box: Box, reads: list[ir.Value | None], makes: list[ir.Value]) -> None:
        incoming = [value for value in dict.fromkeys(reads) if value and value in makers]
        depth = 1 + max((depths[makers[value]] for value in incoming), default=0)
        target = place(box, depth)
        for value in incoming:
            source = makers[value]
            if depth - depths[source] > _LONGEST_ARROW:
                source = place(Box("stub", value.name or ""), depth - 1)
            shape = shape_of(value)
            arrows.append(Arrow(source, target, "" if shape is None else format_shape(shape)))
        makers.update(dict.fromkeys(makes, target))

    for value in typed.inputs:
        if value.name in graph.inputs:
            add(Box("input", value.name), [], [value])
    for node, typed_node in zip(graph.nodes, typed, strict=True):
        names = dict.fromkeys(value.name or "" for value in node.inputs if value)
        parameters = tuple(name for name in names if name in graph.parameters)
        box = Box("node", graph.node_ids[node], node.op_type, parameters)
        add(box, list(typed_node.inputs), list(typed_node.outputs))
    for value in typed.outputs:
        add(Box("output", value.name or ""), [value], [])
    return Outline(boxes, arrows)
