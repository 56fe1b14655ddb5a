"""Adds low-rank adapters into the weights that they adapt."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.graph.building import Builder, discard
from workbench.graph.edits import overwrite
from workbench.graph.metadata import ADAPTERS, NEW_HEAD
from workbench.graph.nodes import stored_array

JOIN = "workbench.join"
"""The key in a node's `meta` that marks the Add which joins an adapter to a product or a weight."""


class Adapter(NamedTuple):
    """The weight acts as if `scale * a @ b`, or its transpose, were added to it."""

    a: str
    b: str
    scale: float
    transposed: bool


class Join(NamedTuple):
    weight: str
    transposed: bool
    """Whether the weight is transposed on its way to the product's input."""
    is_fused: bool = False
    """Then the product is hidden in a fused node, and the adapter is added to the weight."""
    is_quantized: bool = False
    """Then rounding the sum would lose most of the adapter."""


def with_adapters_merged(model: ir.Model, pruned: Collection[str] = ()) -> ir.Model:
    """`model` itself if it has none. Those of quantised or pruned weights stay, as plain nodes."""
    if not model.graph.meta.get(ADAPTERS):
        return model
    copy = model.clone()
    graph, builder = copy.graph, Builder(copy)
    adapters: dict[str, Adapter] = graph.meta.pop(ADAPTERS)
    graph.meta.pop(NEW_HEAD, None)
    joins = defaultdict(list)
    for node in graph.all_nodes():
        if JOIN in node.meta and (node.meta[JOIN].is_quantized or node.meta[JOIN].weight in pruned):
            del node.meta[JOIN]
        elif JOIN in node.meta and _can_merge(node):
            joins[node.meta[JOIN].weight].append(node)

    for name, nodes in joins.items():
        adapter, weight = adapters[name], graph.initializers[name]
        a, b, matrix = (stored_array(graph.initializers[x]) for x in (adapter.a, adapter.b, name))
        change = adapter.scale * (a.astype(np.float64) @ b.astype(np.float64))
        merged = matrix + (change.T if adapter.transposed else change)
        products = {remove_adapter(node): node.meta[JOIN].transposed for node in nodes}
        if _only_feeds(weight, set(products)):
            overwrite(weight, merged)
            continue
        # Other nodes, such as a tied embedding, go on reading the weight as it was.
        copies = {
            turned: builder.initializer(
                f"{name}.merged", (merged.T if turned else merged).astype(a.dtype)
            )
            for turned in sorted(set(products.values()))
        }
        for product, turned in products.items():
            old = product.inputs[1]
            product.replace_input_with(1, copies[turned])
            discard([old])
    return copy


def _can_merge(join: ir.Node) -> bool:
    """A value that was made an output of its own must stay as it is."""
    if join.meta[JOIN].is_fused:
        return bool(join.successors()) and not join.outputs[0].is_graph_output()
    return join.inputs[0] is not None and not join.inputs[0].is_graph_output()


def remove_adapter(join: ir.Node) -> ir.Node:
    """The product, which gets its output's name back."""
    plain, (result,) = join.inputs[0], join.outputs
    assert plain is not None
    if join.meta[JOIN].is_fused:
        (layer,) = join.successors()
        layer.replace_input_with(1, plain)
        discard([result])
        return layer
    product = plain.producer()
    assert product is not None
    plain.type, plain.shape = result.type, result.shape
    result.replace_all_uses_with(plain, replace_graph_outputs=True)
    discard([result])
    plain.name = result.name
    return product


def _only_feeds(value: ir.Value, products: set[ir.Node]) -> bool:
    return not value.is_graph_output() and all(
        (node in products and index == 1)
        or (
            node.op_type in ("Cast", "Identity", "Transpose")
            and _only_feeds(node.outputs[0], products)
        )
        for node, index in value.uses()
    )
