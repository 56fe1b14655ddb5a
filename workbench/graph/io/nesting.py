"""Refuses subgraphs and function calls that nest too deep, recurse or multiply without bound.

It works on the proto, because all that follows recurses through them.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx

from workbench.errors import ModelError
from workbench.limits import MAX_INLINED_NODES, MAX_NESTING, MAX_SUBGRAPH_DEPTH

_Name = tuple[str, str, str]


class _Extent(NamedTuple):
    """Of a list of nodes, as if every call in it were inlined."""

    depth: int
    added_nodes: int


def subgraphs_in(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.GraphProto]:
    for attribute in attributes:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def check_nesting(model: onnx.ModelProto, label: str) -> None:
    functions = {_name(f.domain, f.name, f.overload): f for f in model.functions}
    extents: dict[_Name, _Extent | None] = {}  # None while the function is being measured

    def require_depth(depth: int) -> None:
        if depth > MAX_NESTING:
            raise ModelError(
                f"{label} nests function calls and subgraphs deeper than the limit of "
                f"{MAX_NESTING}. Export it with functions inlined."
            )

    def of_function(name: _Name, depth: int) -> _Extent:
        if name not in extents:
            extents[name] = None
            extents[name] = of_body(functions[name], depth, 0)
        if (extent := extents[name]) is None:
            raise ModelError(
                f"{label} has a function {name[1]!r} that calls itself, which ONNX does not "
                "allow. Write it with Loop."
            )
        return extent

    def of_body(body: onnx.GraphProto | onnx.FunctionProto, depth: int, subgraphs: int) -> _Extent:
        require_depth(depth)
        if subgraphs > MAX_SUBGRAPH_DEPTH:
            raise too_many_subgraphs(label)
        defaults = subgraphs_in(getattr(body, "attribute_proto", ()))
        inner = [of_body(graph, depth + 1, subgraphs + 1) for graph in defaults]
        for node in body.node:
            inner += [of_body(g, depth + 1, subgraphs + 1) for g in subgraphs_in(node.attribute)]
            if functions and (name := _name(node.domain, node.op_type, node.overload)) in functions:
                inner.append(of_function(name, depth + 1))
        own = len(body.node) if depth > subgraphs else 0  # only what lies in a call
        deepest = max((extent.depth + 1 for extent in inner), default=0)
        require_depth(depth + deepest)
        return _Extent(deepest, own + sum(extent.added_nodes for extent in inner))

    if of_body(model.graph, 0, 0).added_nodes > MAX_INLINED_NODES:
        raise ModelError(
            f"{label} has functions whose calls expand to more than the limit of "
            f"{MAX_INLINED_NODES:,} nodes. Write what repeats with Loop."
        )
    for name in functions:  # those that are never called are read too
        of_function(name, 1)


def too_many_subgraphs(label: str) -> ModelError:
    return ModelError(
        f"{label} nests subgraphs deeper than the limit of {MAX_SUBGRAPH_DEPTH}. Move the inner "
        "ones into functions."
    )


def _name(domain: str, name: str, overload: str) -> _Name:
    return "" if domain == "ai.onnx" else domain, name, overload
