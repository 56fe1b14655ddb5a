"""One node: its attributes, and its weights, activations and gradients for the chosen sample."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
import traitlets

from workbench.analysis import parameters
from workbench.analysis.heat_maps import as_matrix
from workbench.analysis.inspector import Inspector, activation_map, find_node
from workbench.analysis.node_facts import Slot, attributes_of, in_brief, slots_of, stored_value
from workbench.analysis.outline import shape_label
from workbench.arrays import Array, is_float, is_integer
from workbench.engine.support import unsupported_nodes
from workbench.errors import ArgumentError
from workbench.graph.types import format_shape, shape_of
from workbench.widgets.bundles import script, style
from workbench.widgets.obstacles import why_unsupported
from workbench.widgets.panel import Commands, Content, Drafts, Panel
from workbench.widgets.pictures import pictures_of

_MOST_LISTED = 5000
_FEW_VALUES = 8


class _Absence(str):
    """Why there is no tensor to show. It is empty while one is on its way."""


class NodePanel(Panel):
    """The selected node. Takes what `Workbench` takes, or a `Workbench`."""

    _esm, _css = script("node.js"), style("tensor.css", "node.css")

    nodes: traitlets.List[tuple[str, str]] = traitlets.List().tag(sync=True)
    """To choose from. Apart from `content`, because it is long and never changes."""

    def _prepare(self) -> None:
        listed = list(self._workspace.graph.node_ids.items())[:_MOST_LISTED]
        self.nodes = [(name, f"{name[-80:]} ({node.op_type})") for node, name in listed]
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
        graph = self._workspace.graph.typed.graph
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
        find_node(self._workspace.graph, name)
        self._workspace.select_node(name)
        self._echo()

    def _select_tensor(self, index: int) -> None:
        slot = slots_of(self._node()[0], self._workspace.graph)[index]
        self._chosen = slot.value
        if slot.role == "weight" and not self._workspace.selection.inner:
            self._workspace.select_parameter(slot.value.name or "")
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
        workspace, (node, name) = self._workspace, self._node()
        slot = self._slot(slots_of(node, workspace.graph))
        subject, gradients = workspace.subject_code, self._quantity == "gradients"
        if slot and slot.role == "weight" and not gradients:
            workspace.echo = f"{subject}.parameters[{slot.value.name!r}].value"
        elif (
            workspace.samples
            and not (slot and slot.value in workspace.blocked)
            and not workspace.selection.inner
            and (workspace.session or not gradients)
        ):
            maker = slot and slot.role == "input" and slot.value.producer()
            if not maker and not workspace.blocked.isdisjoint(node.outputs):
                return
            name = workspace.graph.node_ids[maker] if maker else name
            function = "node_gradients" if gradients else "node_activations"
            workspace.echo = f"wb.analysis.{function}({subject}, {name!r}, bench.sample)"

    # What to show

    def _node(self) -> tuple[ir.Node, str]:
        graph, selection = self._workspace.graph, self._workspace.selection
        if selection.inner and selection.inner.node:
            return selection.inner.node, selection.inner.name
        name = selection.node or graph.node_ids[graph.nodes[0]]
        return find_node(graph, name), name

    def _slot(self, slots: list[Slot]) -> Slot | None:
        """The one that was chosen, or else the most telling one that has a value."""
        runs = self._workspace.samples and not self._workspace.selection.inner
        roles = ["output"] if runs else ["weight", "constant", "output"]
        if runs and any(s.role == "output" and s.value in self._workspace.blocked for s in slots):
            roles = ["weight", "constant", "input", "output"]
        chosen = [slot for slot in slots if slot.value is self._chosen]
        return next(iter(chosen + [s for role in roles for s in slots if s.role == role]), None)

    def _pulse(self) -> object:
        workspace = self._workspace
        return workspace.probe.edition, workspace.selection, workspace.moving

    def _describe(self) -> Drafts:
        workspace = self._workspace
        if not workspace.graph.nodes:
            yield {"name": None}
            return
        workspace.graph.check_files()
        node, name = self._node()
        slots = slots_of(node, workspace.graph)
        slot = self._slot(slots)
        if slot is None or slot.value is not self._chosen:
            self._chosen = None
        view = (name, slot and slot.value.name, self._quantity, workspace.selection.sample)
        basis = workspace.probe.edition, workspace.selection.sample
        if slot and self._needs_a_run(slot):
            stale = self._bases.get(self._quantity) != basis
            if stale or slot.value.name not in self._known[self._quantity]:
                if list(view) != self.content.get("view"):  # a click shows before the run ends
                    self.working = True
                    first = {"view": view, "picture": next(self._pictures(slot))}
                    yield self._content(node, name, slots, slot) | first
                yield from workspace.probe.steadily(self._running(slot, stale))
        content = self._content(node, name, slots, slot) | {"view": view}
        for picture in self._pictures(slot):
            yield picture and content | {"picture": picture}

    def _needs_a_run(self, slot: Slot) -> bool:
        stored = self._quantity == "values" and slot.role in ("weight", "constant")
        return not stored and not self._obstacle(slot)

    def _obstacle(self, slot: Slot) -> str:
        workspace, gradients = self._workspace, self._quantity == "gradients"
        if gradients and slot.role == "constant":
            return "A constant has no gradient."
        if workspace.selection.inner:
            return "Values inside a subgraph or a function are not recorded."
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
        self._bases[self._quantity] = probe.edition, self._workspace.selection.sample
        yield None

    def _content(self, node: ir.Node, name: str, slots: list[Slot], slot: Slot | None) -> Content:
        workspace = self._workspace
        return {
            "name": name,
            "listed": workspace.selection.node or name,
            "operator": f"{node.domain}.{node.op_type}".lstrip("."),
            "inner": workspace.selection.inner is not None,
            "unsupported": self._unsupported(node),
            "attributes": attributes_of(node),
            "tensors": [(each.role, each.value.name, self._type(each)) for each in slots],
            "tensor": slots.index(slot) if slot else None,
            "quantity": self._quantity,
            "sample": self._sample(),
        }

    def _unsupported(self, node: ir.Node) -> str:
        graph, selection = self._workspace.graph, self._workspace.selection
        if selection.inner:
            owner, culprits = find_node(graph, selection.node or ""), selection.inner.unsupported
        else:
            owner, culprits = node, unsupported_nodes(graph.ir, [node]).get(node, {})
        return why_unsupported(graph, node, culprits, owner) if culprits else ""

    def _type(self, slot: Slot) -> str:
        known = (
            None
            if self._workspace.selection.inner
            else self._known["values"].get(slot.value.name or "")
        )
        tensor = stored_value(slot.value) if slot.role in ("weight", "constant") else known
        if isinstance(tensor, np.ndarray):
            brief = slot.role == "constant" and tensor.size <= _FEW_VALUES and tensor.ndim < 2
            return in_brief(tensor) if brief else format_shape(tensor.shape)
        inner = self._workspace.selection.inner
        return shape_label(shape_of(slot.value if inner else self._typed[slot.value.name or ""]))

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
        if self._quantity == "values" and slot.role == "weight":
            return parameters.live_tensor(self._workspace.subject, name, "values")
        if self._quantity == "values" and slot.role == "constant":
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
        if slot.role == "weight":
            heat_map = parameters.heat_map_of(workspace.graph, name, tensor, folded=True)
        elif name in self._activations:
            batch = workspace.graph.batch_axes.count(workspace.sample() or {})
            tensor = tensor[0] if tensor.ndim > 1 and len(tensor) == batch else tensor
            heat_map = activation_map(tensor)
        else:
            heat_map = as_matrix(tensor)
        return pictures_of(tensor, heat_map, moving=workspace.moving)


def _is_numeric(tensor: Array) -> bool:
    return is_float(tensor.dtype) or is_integer(tensor.dtype) or tensor.dtype == bool
