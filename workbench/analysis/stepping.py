"""Runs a graph node by node, so that every value can be seen though few are held at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.analysis.probe import Probe
from workbench.arrays import Array
from workbench.engine.function import eager_evaluator
from workbench.engine.pytree import map_leaves
from workbench.engine.support import nodes_to_run
from workbench.engine.walk import Scope
from workbench.graph.nodes import values_read
from workbench.model.feeds import Feeds
from workbench.model.forward import as_declared, signature_for
from workbench.operators.mode import Mode, current_mode
from workbench.primitives.tensor import Tensor, constant, evaluator, setting
from workbench.training.step.objective import LABELS


class Stepper:
    """A subject with the parameters of now, or with those that it started with."""

    def __init__(self, probe: Probe, *, at_start: bool = False, declared: bool = False) -> None:
        self.graph = graph = probe.declared if declared else probe.graph
        graph.check_files()
        buffer = None if at_start else probe.parameters()
        self.parameters = buffer.borrow(graph.parameters) if buffer else dict(graph.parameters)
        chosen = probe.trainer and probe.trainer.objective.default_outputs
        self.outputs = list(chosen or graph.outputs)
        self.nodes = nodes_to_run(graph, self.outputs)
        self.signature = signature_for(
            graph, self.outputs, [*probe.label_names, *probe.loss_feeds, LABELS]
        )
        self._evaluate = eager_evaluator(probe.backend)
        self._mode = Mode("running" if probe.session else "as_exported")

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        with setting(evaluator, self._evaluate), setting(current_mode, self._mode):
            yield

    def tensors(self, feeds: Feeds) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The checked feeds, and the parameters."""
        arrays = self.signature.convert(feeds)
        inputs = {name: map_leaves(constant, x, np.ndarray) for name, x in arrays.items()}
        self.signature.check_shapes(inputs)
        parameters = {name: constant(x) for name, x in self.parameters.items()}
        return inputs, as_declared(self.graph, parameters)

    def steps(
        self, feeds: Feeds, edits: Mapping[str, Callable[[str, Array], Array]] = {}
    ) -> Iterator[tuple[ir.Node, Mapping[str, Array]]]:
        """Each node, with those of its results that are tensors.

        `edits` has a function of the name and the numbers for each value that is to be replaced.
        """
        inputs, parameters = self.tensors(feeds)
        scope = Scope.of(self.graph, {**parameters, **inputs})
        last_reader = {value: node for node in self.nodes for value in values_read(node)}
        for node in self.nodes:
            with self.evaluating():
                scope.run(node, self.graph.node_ids[node])
            for value in node.outputs:
                if (name := value.name or "") in edits:
                    scope.values[value] = constant(edits[name](name, scope.read(value).numpy()))
            results = {value.name or "": scope.values.get(value) for value in node.outputs}
            for value in (*values_read(node), *node.outputs):
                if last_reader.get(value, node) is node:
                    scope.values.pop(value, None)
            yield node, {name: x.numpy() for name, x in results.items() if isinstance(x, Tensor)}
