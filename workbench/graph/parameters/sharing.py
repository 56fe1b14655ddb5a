"""Parts tensors that an exporter merged for being equal, and joins the copies it made of one."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array
from workbench.graph.building import Builder, discard, register
from workbench.graph.contents import values_by_name
from workbench.graph.edits import renamed
from workbench.graph.flows import Use
from workbench.graph.io.tensors import stored
from workbench.graph.metadata import ROLES, SHARING


class Tie(NamedTuple):
    """A tensor of the file that a node now makes from a parameter."""

    parameter: str
    op_type: str
    """Identity, Transpose or Expand."""
    shape: tuple[int, ...]

    def applied(self, array: Array) -> Array:
        return np.broadcast_to(array.T if self.op_type == "Transpose" else array, self.shape)


class Sharing(NamedTuple):
    stored: tuple[str, ...] = ()
    """The parameters that the file has by its own look, before any record is read."""
    added: frozenset[str] = frozenset()
    """Those that the record adds."""
    copies: Mapping[str, str] = {}
    """For each separated tensor, the one that it was merged with."""
    ties: Mapping[str, Tie] = {}


def separate(builder: Builder, value: ir.Value, uses: Iterable[Use], wish: str) -> ir.Value:
    """Gives these uses a copy of their own."""
    tensor = value.const_value
    assert tensor is not None
    name = builder.fresh(wish)
    copy = register(builder.model, name, renamed(tensor, name, tensor.numpy()))
    for node, index in uses:
        node.replace_input_with(index, copy)
    return copy


def tie(builder: Builder, copy: ir.Value, parameter: ir.Value, op_type: str) -> Tie:
    """Has a node make `copy`, under the same name."""
    graph, name = builder.model.graph, copy.name or ""
    assert copy.const_value is not None
    shape = tuple(copy.const_value.shape.numpy())
    builder.before = graph[0]
    sizes = [builder.integers(f"{name}/shape", shape)] if op_type == "Expand" else []
    made = builder.node(name, op_type, parameter, *sizes)
    made.type, made.shape = ir.TensorType(copy.const_value.dtype), ir.Shape(shape)
    copy.replace_all_uses_with(made)
    discard([copy])
    made.name = name
    return Tie(parameter.name or "", op_type, shape)


def untied(model: ir.Model, names: Iterable[str]) -> ir.Model:
    """With these tied tensors as parameters of their own, as the file stores them."""
    copy, sharing = model.clone(), model.graph.meta.get(SHARING, Sharing())
    values, roles = values_by_name(copy.graph), dict(copy.graph.meta.get(ROLES, {}))
    chosen = {name: sharing.ties[name] for name in names if name in values}
    for name, link in chosen.items():
        made, tensor = values[name], values[link.parameter].const_value
        assert tensor is not None
        made.name = None
        made.replace_all_uses_with(register(copy, name, stored(link.applied(tensor.numpy()), name)))
        discard([made])
        roles[name] = roles[link.parameter]
    ties = {name: link for name, link in sharing.ties.items() if name not in chosen}
    copy.graph.meta.update({SHARING: sharing._replace(ties=ties), ROLES: roles})
    return copy


def with_copies_untied(model: ir.Model) -> ir.Model:
    """For edits that treat one reader of a tied weight in a way of its own."""
    ties = model.graph.meta.get(SHARING, Sharing()).ties
    return untied(model, [name for name, link in ties.items() if link.op_type != "Expand"])
