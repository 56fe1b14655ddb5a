"""Puts a trainable low-rank product beside frozen matrices."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import DType
from workbench.errors import ArgumentError, ModelError, quoted
from workbench.graph import metadata
from workbench.graph.building import Builder, fresh_weight
from workbench.graph.fused import unfused
from workbench.graph.graph import Graph, pattern_list
from workbench.graph.parameters.products import float_type, product_at
from workbench.graph.parameters.quantized import float_name
from workbench.graph.parameters.roles import Role
from workbench.graph.parameters.sharing import Sharing, with_copies_untied
from workbench.transforms.lora.merging import JOIN, Adapter, Join


class _Site(NamedTuple):
    """A product whose second factor is the weight, as it arrives there."""

    node: ir.Node
    transposed: bool
    dtype: DType
    reads_codes: bool = False

    @property
    def flipped(self) -> bool:
        """Whether the weight is stored as (outputs, inputs)."""
        if self.reads_codes:
            return False
        return self.transposed != bool(self.node.attributes.get_int("transB", 0))

    @property
    def is_fused(self) -> bool:
        return bool(self.node.domain) and not self.reads_codes


def with_lora(
    graph: Graph, rank: int, targets: str | Iterable[str] | None, alpha: float, seed: int
) -> ir.Model:
    if any(JOIN in node.meta for node in graph.ir.graph.all_nodes()):
        raise ModelError(
            "The model has adapters already. Name all targets in one call, or save and load it, "
            "which merges them."
        )
    graph = Graph(with_copies_untied(graph.ir)) if graph.sharing.ties else graph
    copy = graph.ir.clone()
    builder, random = Builder(copy), np.random.default_rng(seed)
    adapters = {}
    for name, sites in _targeted(graph, copy.graph, targets).items():
        first = sites[0]
        inputs, outputs = graph.weight_shapes[name][:: -1 if first.flipped else 1]
        stem = _label(graph, name).removesuffix(".weight")
        down = fresh_weight(random, (inputs, rank), inputs, first.dtype)
        a = builder.initializer(f"{stem}.lora_A", down)
        b = builder.initializer(f"{stem}.lora_B", np.zeros((rank, outputs), first.dtype))
        adapters[name] = Adapter(a.name or "", b.name or "", alpha / rank, first.flipped)
        for site in sites:
            attach = _attach_to_weight if site.is_fused else _attach
            join = attach(builder, f"{stem}.lora", site, (a, b), adapters[name])
            join.meta[JOIN] = Join(
                name, site.transposed, site.is_fused, name in graph.quantized_weights
            )
    copy.graph.meta[metadata.ADAPTERS] = adapters
    factors = [name for adapter in adapters.values() for name in (adapter.a, adapter.b)]
    copy.graph.meta[metadata.ROLES] = graph.roles | dict.fromkeys(
        factors, Role("weight", "an adapter")
    )
    copy.graph.meta[metadata.SHARING] = _with_adapters(graph.sharing, adapters)
    return copy


def _with_adapters(sharing: Sharing, adapters: Mapping[str, Adapter]) -> Sharing:
    """The adapters of a separated matrix are copies of that of the matrix which the file stores."""
    copies = {
        factor: origin
        for name, adapter in adapters.items()
        if name in sharing.added and (first := adapters.get(sharing.copies.get(name, "")))
        for factor, origin in [(adapter.a, first.a), (adapter.b, first.b)]
    }
    return sharing._replace(added=sharing.added.union(copies), copies={**sharing.copies, **copies})


def _targeted(
    graph: Graph, copy: ir.Graph, targets: str | Iterable[str] | None
) -> dict[str, list[_Site]]:
    found = {}
    for name, shape in graph.weight_shapes.items():
        if len(shape) == 2 and name not in copy.meta.get(metadata.NEW_HEAD, ()):
            if weight := graph.quantized_weights.get(name):
                sites = list(_quantized_sites(copy.initializers[name], float_type(weight)))
            else:
                sites = list(_sites(copy.initializers[name], False, graph.parameters[name].dtype))
            if sites:
                found[name] = [site for site in sites if site.dtype == sites[0].dtype]
    if not found:
        raise ModelError(
            "The model has no matrix, other than a new head's, that a MatMul or Gemm "
            "multiplies by. Train it without adapters, and choose layers with `trainable`."
        )
    if targets is None:
        fixed = {name for name, role in graph.roles.items() if role.kind == "fixed"}
        return {name: sites for name, sites in found.items() if name not in fixed}
    chosen = set()
    for pattern in pattern_list(targets):
        matches = graph.match_parameters(pattern, fixed=False, quantized=True)
        if found.keys().isdisjoint(matches):
            raise ArgumentError(
                f"{pattern!r} matches {quoted(matches)}, but an adapter needs a matrix that is "
                "the second input of a MatMul or Gemm, and no new head's. Choose from "
                f"{quoted(_label(graph, name) for name in found)}."
            )
        chosen.update(matches)
    if not chosen:
        raise ArgumentError("targets is empty. Name a matrix, or pass None to adapt them all.")
    return {name: sites for name, sites in found.items() if name in chosen}


def _label(graph: Graph, name: str) -> str:
    return graph.alias_of.get(name, name if name in graph.parameters else float_name(name))


def _quantized_sites(codes: ir.Value, dtype: DType) -> Iterator[_Site]:
    for node, index in codes.uses():
        if index == 1 and product_at(node):
            yield _Site(node, False, dtype, reads_codes=True)
        elif (node.op_type, index) == ("DequantizeLinear", 0):
            yield from _sites(node.outputs[0], False, dtype)


def _sites(value: ir.Value, transposed: bool, dtype: DType) -> Iterator[_Site]:
    for node, index in value.uses():
        place = unfused(node, index)
        if node.domain and place == (node.op_type, index):
            continue
        if place in (("Gemm", 1), ("MatMul", 1)):
            yield _Site(node, transposed, dtype)
        elif node.op_type == "Identity":
            yield from _sites(node.outputs[0], transposed, dtype)
        elif node.op_type == "Transpose":
            turns = list(node.attributes.get_ints("perm", [1, 0])) == [1, 0]
            yield from _sites(node.outputs[0], transposed != turns, dtype)
        elif node.op_type == "Cast":
            target = ir.DataType(node.attributes["to"].as_int())
            if target.is_floating_point():
                yield from _sites(node.outputs[0], transposed, target.numpy())


def _attach(
    builder: Builder, scope: str, site: _Site, factors: tuple[ir.Value, ir.Value], adapter: Adapter
) -> ir.Node:
    """Makes the product's result x·W + (x·A)·B·scale. Returns the node that adds the two."""
    node, (a, b) = site.node, factors
    x, (plain,) = node.inputs[0], node.outputs
    if product := product_at(node):
        x, plain = product
    last = plain.producer()
    assert x is not None
    assert last is not None
    builder.before = node
    if node.attributes.get_int("transA", 0):
        x = builder.node(scope, "Transpose", x)
    if site.flipped != adapter.transposed:
        a, b = builder.node(scope, "Transpose", b), builder.node(scope, "Transpose", a)
    low = builder.node(scope, "MatMul", x, a)
    scale = adapter.scale * node.attributes.get_float("alpha", 1.0)
    if scale != 1:  # applied here, where there are fewest numbers
        factor = builder.initializer(f"{scope}/scale", np.array(scale, site.dtype))
        low = builder.node(scope, "Mul", low, factor)
    change = builder.node(scope, "MatMul", low, b)

    name = plain.name
    plain.name = builder.fresh(f"{scope}/frozen_output")
    join = ir.node("Add", [None, change], name=builder.fresh(f"{scope}/Add"))
    (result,) = join.outputs
    result.name, result.type, result.shape = name, plain.type, plain.shape
    last.append(join)
    plain.replace_all_uses_with(result, replace_graph_outputs=True)
    join.replace_input_with(0, plain)
    return join


def _attach_to_weight(
    builder: Builder, scope: str, site: _Site, factors: tuple[ir.Value, ir.Value], adapter: Adapter
) -> ir.Node:
    """A fused node goes on from its product, so it is given W + A·B·scale. Returns that sum."""
    node, (a, b) = site.node, factors
    builder.before = node
    if adapter.scale != 1:
        factor = builder.initializer(f"{scope}/scale", np.array(adapter.scale, site.dtype))
        a = builder.node(scope, "Mul", a, factor)
    change = builder.node(scope, "MatMul", a, b)
    if site.transposed != adapter.transposed:
        change = builder.node(scope, "Transpose", change)
    weight = node.inputs[1]
    assert weight is not None
    node.replace_input_with(1, adapted := builder.node(scope, "Add", weight, change))
    join = adapted.producer()
    assert join is not None
    return join
