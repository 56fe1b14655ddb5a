"""One node: its attributes, and its weights, activations and gradients for the chosen sample."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
import traitlets

from workbench.analysis.nodes.facts import (
    Facts,
    Slot,
    in_brief,
    node_facts,
    stored_value,
    value_facts,
)
from workbench.analysis.nodes.inspector import Inspector, activation_map, find_node
from workbench.analysis.parameters import overview
from workbench.analysis.tensors.heat_maps import as_matrix
from workbench.arrays import Array, is_float, is_integer
from workbench.display.names import shorten
from workbench.engine.support import unsupported_nodes
from workbench.errors import ArgumentError
from workbench.graph.graph import Graph
from workbench.graph.types import dtype_of, format_shape, shape_of
from workbench.graphview.outline import shape_label
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.charts.tensor import pictures_of
from workbench.widgets.shared.obstacles import why_unsupported
from workbench.widgets.shared.panel import Commands, Content, Drafts, Panel

_MOST_LISTED, _LONGEST_NAME = 5000, 44
_FEW_VALUES = 8


class _Absence(str):
    """Why there is no tensor to show. It is empty while one is on its way."""


class NodePanel(Panel):
    """The selected node. Takes what `Workbench` takes, or a `Workbench`."""

    _esm, _css = script("node/node.js"), style("shared/charts/tensor.css", "node/node.css")

    nodes: traitlets.List[tuple[str, str]] = traitlets.List().tag(sync=True)
    """To choose from. Apart from `content`, because it is long and never changes."""

    def _prepare(self) -> None:
        listed = list(self._workspace.probe.declared.node_ids.items())[:_MOST_LISTED]
        self.nodes = [
            (name, f"{shorten(name, _LONGEST_NAME)} ({node.op_type})") for node, name in listed
        ]
        self._inspector = Inspector(self._workspace.probe)
        self._quantity = "values"
        self._chosen: ir.Value | None = None
        # For the last sample that was run, by quantity and then by name.
        self._known: dict[str, dict[str, Any]] = {"values": {}, "gradients": {}}
        self._bases: dict[str, object] = {}

    @cached_property
    def _activations(self) -> set[str]:
        return set(self._inspector.names)

    @cached_property
    def _typed(self) -> dict[str, ir.Value]:
        graph = self._workspace.probe.declared.typed.graph
        return ir.convenience.create_value_mapping(graph, include_subgraphs=False)

    # Commands

    def _commands(self) -> Commands:
        return {
            "node": self._select_node,
            "tensor": self._select_tensor,
            "quantity": self._show_quantity,
            "sample": self._select_sample,
            "go_to": self._go_to,
        }

    def _select_node(self, name: str) -> None:
        self._find(name)
        self._workspace.select_node(name)
        self._echo()

    def _select_tensor(self, index: int) -> None:
        workspace, slot = self._workspace, self._facts().slots[index]
        self._chosen, name = slot.value, slot.value.name or ""
        if self._is_parameter(slot) and not workspace.selection.inner:
            workspace.select_parameter(name)
        elif workspace.selection.value:
            workspace.select_value(name, workspace.selection.node)
        self._echo()

    def _show_quantity(self, quantity: str) -> None:
        if quantity not in self._known:
            raise ArgumentError(f"Choose values or gradients, not {quantity!r}.")
        self._quantity = quantity
        self._echo()

    def _select_sample(self, index: int) -> None:
        self._workspace.select_sample(index)
        self._echo()

    def _go_to(self, row: str) -> None:
        self._workspace.select_row(row)
        self._echo()

    def _echo(self) -> None:
        workspace, facts = self._workspace, self._facts()
        node, name, slot = facts.node, facts.name, self._slot(facts.slots)
        subject, gradients = workspace.subject_code, self._quantity == "gradients"
        if slot and self._is_parameter(slot) and not gradients:
            workspace.echo = workspace.weight_code(slot.value.name or "")
        elif (
            workspace.samples
            and not (slot and slot.value in workspace.blocked)
            and not workspace.selection.inner
            and (workspace.session or not gradients)
        ):
            maker = slot and (slot.role == "input" or not node) and slot.value.producer()
            if not maker and not (node and workspace.blocked.isdisjoint(node.outputs)):
                return
            name = facts.graph.node_ids[maker] if maker else name
            function = "node_gradients" if gradients else "node_activations"
            workspace.echo = f"wb.analysis.{function}({subject}, {name!r}, bench.sample)"

    # What to show

    def _find(self, name: str) -> tuple[ir.Node, Graph]:
        """In the file, unless it is one of the nodes that free the batch axis."""
        probe = self._workspace.probe
        graph = probe.declared if name in probe.declared.node_ids.values() else probe.graph
        return find_node(graph, name), graph

    def _facts(self) -> Facts:
        declared, selection = self._workspace.probe.declared, self._workspace.selection
        if selection.inner and selection.inner.node:
            return node_facts(selection.inner.node, selection.inner.name, declared)
        if selection.node is None and selection.value:
            return value_facts(selection.value, declared)
        node, graph = self._find(name := selection.node or declared.node_ids[declared.nodes[0]])
        return node_facts(node, name, graph)

    def _is_parameter(self, slot: Slot) -> bool:
        """Or a quantised weight."""
        return slot.role == "weight" and slot.value.name in self._workspace.graph.weight_shapes

    def _slot(self, slots: list[Slot]) -> Slot | None:
        """The one that was chosen, or else the most telling one that has a value."""
        runs = self._workspace.samples and not self._workspace.selection.inner
        roles = ["output", "input"] if runs else ["weight", "constant", "output", "input"]
        if runs and any(s.role == "output" and s.value in self._workspace.blocked for s in slots):
            roles = ["weight", "constant", "input", "output"]
        chosen = [slot for slot in slots if slot.value.name == self._workspace.selection.value]
        chosen += [slot for slot in slots if slot.value is self._chosen]
        return next(iter(chosen + [s for role in roles for s in slots if s.role == role]), None)

    def _version(self) -> object:
        workspace = self._workspace
        return workspace.probe.results_version, workspace.selection, workspace.moving

    def _describe(self) -> Drafts:
        workspace = self._workspace
        if not workspace.graph.nodes:
            yield {"name": None}
            return
        workspace.graph.check_files()
        facts = self._facts()
        name, slot = facts.name, self._slot(facts.slots)
        if slot is None or slot.value is not self._chosen:
            self._chosen = None
        view = (name, slot and slot.value.name, self._quantity, workspace.selection.sample)
        basis = workspace.probe.results_version, workspace.selection.sample
        if slot and self._needs_a_run(slot):
            stale = self._bases.get(self._quantity) != basis
            if stale or slot.value.name not in self._known[self._quantity]:
                if list(view) != self.content.get("view"):  # a click shows before the run ends
                    self.working = True
                    first = {"view": view, "picture": next(self._pictures(slot))}
                    yield self._content(facts, slot) | first
                yield from workspace.probe.steadily(self._running(slot, stale))
        content = self._content(facts, slot) | {"view": view}
        for picture in self._pictures(slot):
            yield picture and content | {"picture": picture}

    def _needs_a_run(self, slot: Slot) -> bool:
        stored = self._quantity == "values" and slot.role in ("weight", "constant")
        return not stored and not self._obstacle(slot)

    def _obstacle(self, slot: Slot) -> str:
        workspace, gradients = self._workspace, self._quantity == "gradients"
        if gradients and slot.role == "constant":
            return "A constant has no gradient."
        if (
            gradients
            and slot.role == "weight"
            and slot.value.name not in workspace.graph.parameters
        ):
            return "A quantised weight has no gradient."
        if workspace.selection.inner:
            return "Values inside a subgraph or a function are not recorded."
        if slot.value.name not in workspace.graph.values:
            return "This value only serves the file's fixed batch size, so it is not computed."
        if slot.value in workspace.blocked:
            return "This value cannot be computed, since it needs an unsupported operator."
        if gradients and not workspace.session:
            return "This model does not train, so it has no gradients."
        if not workspace.samples:
            return f"{'Gradients' if gradients else 'Activations'} need data to run on."
        return ""

    def _running(self, slot: Slot, stale: bool) -> Drafts:
        """All activations come from one run. Weights are large, so each has a run of its own."""
        probe, feeds, name = self._workspace.probe, self._workspace.sample(), slot.value.name or ""
        assert feeds is not None
        values = self._quantity == "values"
        kept = {} if stale else self._known[self._quantity]
        known = {name: x for name, x in kept.items() if name in self._activations}
        self._known[self._quantity] = known
        if name not in self._activations:
            known |= (probe.values if values else probe.gradients)(feeds, [name])
        else:
            known |= (self._inspector.values if values else self._inspector.gradients)(feeds)
        known.setdefault(name, _Absence("No gradient reaches this value."))
        self._bases[self._quantity] = probe.results_version, self._workspace.selection.sample
        yield None

    def _content(self, facts: Facts, slot: Slot | None) -> Content:
        workspace, aliases = self._workspace, facts.graph.alias_of
        names = [each.value.name or "" for each in facts.slots]
        return {
            "name": facts.name,
            "listed": workspace.selection.node or (facts.name if facts.node else None),
            "operator": facts.operator,
            "inner": workspace.selection.inner is not None,
            "unsupported": self._unsupported(facts.node, facts.graph) if facts.node else "",
            "attributes": facts.attributes,
            "tensors": [
                (each.role, name, self._type(each))
                for each, name in zip(facts.slots, names, strict=True)
            ],
            "aliases": {name: aliases[name] for name in names if name in aliases},
            "tensor": facts.slots.index(slot) if slot else None,
            "quantity": self._quantity,
            "sample": self._sample(),
        }

    def _unsupported(self, node: ir.Node, graph: Graph) -> str:
        selection = self._workspace.selection
        if selection.inner:
            owner, culprits = find_node(graph, selection.node or ""), selection.inner.unsupported
        else:
            owner, culprits = node, unsupported_nodes(graph.ir, [node]).get(node, {})
        return why_unsupported(graph, node, culprits, owner) if culprits else ""

    def _type(self, slot: Slot) -> str:
        """As the file declares or implies it. Where that leaves a size open, as the run had it."""
        name, inner = slot.value.name or "", self._workspace.selection.inner
        if slot.role == "weight" and (weight := self._workspace.graph.quantized_weights.get(name)):
            return str(weight)
        value = slot.value if inner else self._typed.get(name, slot.value)
        dtype, shape = dtype_of(value), shape_label(shape_of(value))
        tensor = None
        if slot.role in ("weight", "constant"):
            tensor = stored_value(slot.value)
        elif not inner and not value.is_graph_input() and (not shape or "?" in shape):
            tensor = self._known["values"].get(name)
        if isinstance(tensor, np.ndarray):
            brief = slot.role == "constant" and tensor.size <= _FEW_VALUES and tensor.ndim < 2
            shape = in_brief(tensor) if brief else format_shape(tensor.shape)
            shape += " in this run" * (slot.role in ("input", "output"))
            dtype = dtype or str(tensor.dtype)
        return f"{dtype} {shape}".strip()

    def _sample(self) -> Content | None:
        samples, index = self._workspace.samples, self._workspace.selection.sample
        if not samples:
            return None
        label = samples.one(index).get(samples.label_name)
        text = in_brief(label.flat[0].item()) if label is not None and label[:1].size == 1 else ""
        if text.isdigit() and samples.class_names and int(text) < len(samples.class_names):
            text = str(samples.class_names[int(text)])
        row, last = samples.rows[[index, -1]]
        return {"index": index, "count": len(samples), "row": row, "last": last, "label": text}

    def _tensor(self, slot: Slot) -> Any:
        name = slot.value.name or ""
        if self._quantity == "values" and self._is_parameter(slot):
            return overview.borrowed_tensor(self._workspace.subject, name, "values")
        if self._quantity == "values" and slot.role in ("weight", "constant"):
            return stored_value(slot.value)
        if obstacle := self._obstacle(slot):
            return _Absence(obstacle)
        return self._known[self._quantity].get(name, _Absence())

    def _pictures(self, slot: Slot | None) -> Drafts:
        tensor = self._tensor(slot) if slot else _Absence("This node has no values.")
        if isinstance(tensor, _Absence):
            return iter([{"hint": str(tensor)} if tensor else {"absence": ""}])
        if slot is None or not isinstance(tensor, np.ndarray) or not _is_numeric(tensor):
            return iter([{"hint": in_brief(tensor)}])
        workspace, name = self._workspace, slot.value.name or ""
        if self._is_parameter(slot):
            heat_map = overview.heat_map_of(workspace.graph, name, tensor, folded=True)
        elif name in self._activations:
            batch = workspace.graph.batch_axes.count(workspace.sample() or {})
            tensor = tensor[0] if tensor.ndim > 1 and len(tensor) == batch else tensor
            heat_map = activation_map(tensor)
        else:
            heat_map = as_matrix(tensor)
        return pictures_of(tensor, heat_map, moving=workspace.moving)


def _is_numeric(tensor: Array) -> bool:
    return is_float(tensor.dtype) or is_integer(tensor.dtype) or tensor.dtype == bool
