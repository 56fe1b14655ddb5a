"""Units whose activation function lets next to nothing through, whatever the sample."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.analysis.cancellable import last_of
from workbench.analysis.parameters.uses import CONVOLUTIONS
from workbench.analysis.probe import Probe, Subject
from workbench.analysis.samples import Samples
from workbench.arrays import Array, widened
from workbench.display.tables import Table
from workbench.graph.graph import Graph
from workbench.training.loop.batches import Data

_RECTIFIERS = {
    *("Celu", "Clip", "Elu", "Gelu", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Selu"),
    *("Swish", "ThresholdedRelu"),
}
_SATURATED = {"HardSigmoid": (0.01, 0.99), "Sigmoid": (0.01, 0.99), "Tanh": (-0.99, 0.99)}
"""A unit is dead if it stays below the first number, or above the second."""
_CHANNELS_FIRST = {"BatchNormalization", "InstanceNormalization", *CONVOLUTIONS}
_FEATURES_LAST = {"Gemm", "MatMul"}


class Activation(NamedTuple):
    node: str
    operator: str
    units: int
    dead: Array
    """The indices of the dead units or channels."""


class DeadUnits(Table[Activation]):
    headings = "Node", "Operator", "Units", "Dead", "Share"
    numeric_columns = 3
    samples = 0

    def _cells(self, row: Activation) -> tuple[str, ...]:
        dead = len(row.dead)
        return row.node, row.operator, f"{row.units:,}", f"{dead:,}", f"{dead / row.units:.1%}"

    def footer(self) -> str:
        if not self.rows:
            return "The model has no activation function whose units can die."
        return f"{sum(len(row.dead) for row in self):,} dead on all {self.samples:,} samples."


def dead_units(subject: Subject, data: Data | Array) -> DeadUnits:
    """The units that let nothing through, for each activation function.

    They are units or channels that are dead on up to 2,048 samples.

    After a ReLU or its like, a dead unit is never positive. After a tanh or a sigmoid, it stays
    within 0.01 of one end.
    """
    probe = Probe(subject)
    return last_of(finding_dead_units(probe, Samples(probe, data)))


def finding_dead_units(probe: Probe, samples: Samples) -> Iterator[DeadUnits | None]:
    """None after each batch, so that the caller can give up, and at last the result."""
    nodes = dict(_activations(probe.graph, probe.output))
    parameters = probe.parameters() if nodes else None
    lows: dict[str, Array] = {}
    highs: dict[str, Array] = {}
    for batch in samples.batches if nodes else ():
        for name, value in probe.values(batch, nodes, parameters).items():
            if value.ndim > 1 and value.size:
                units = _unit_axis(probe.graph, nodes[name], value.ndim)
                others = tuple(axis for axis in range(value.ndim) if axis != units)
                low, high = widened(value).min(others), widened(value).max(others)
                # Where the number of units follows the input's size, they are not the same ones.
                if name in lows and lows[name].shape == low.shape:
                    low, high = np.minimum(low, lows[name]), np.maximum(high, highs[name])
                lows[name], highs[name] = low, high
        yield None

    def row(name: str, node: ir.Node) -> Activation:
        bottom, top = _SATURATED.get(node.op_type, (0, np.inf))
        dead = np.flatnonzero((highs[name] <= bottom) | (lows[name] > top))
        operator = "SiLU" if node.op_type == "Mul" else node.op_type
        return Activation(probe.graph.node_ids[node], operator, len(lows[name]), dead)

    found = DeadUnits([row(name, node) for name, node in nodes.items() if name in lows])
    found.samples = len(samples)
    yield found


def _activations(graph: Graph, output: str) -> Iterator[tuple[str, ir.Node]]:
    for node in graph.needed_for([output])[0]:
        known = not node.domain and (node.op_type in _RECTIFIERS or node.op_type in _SATURATED)
        if not known or not graph.flows.carries_data(source := node.inputs[0]):
            continue
        assert source is not None
        before = source.producer()
        products = [user for user in node.successors() if user.op_type == "Mul"]
        if gated := [user for user in products if source in user.inputs]:  # x * sigmoid(x)
            yield gated[0].outputs[0].name or "", gated[0]
        # A tanh of a product is a part of GELU's approximation, and not a layer's activation.
        elif node.op_type != "Tanh" or before is None or before.op_type != "Mul":
            yield node.outputs[0].name or "", node


def _unit_axis(graph: Graph, node: ir.Node | None, rank: int) -> int:
    """By the layer that the values come from, unless they were rearranged since."""
    while node and node.op_type not in ("Reshape", "Transpose"):
        if node.op_type in _CHANNELS_FIRST:
            return 1
        if node.op_type in _FEATURES_LAST:
            return rank - 1
        source = next(filter(graph.flows.carries_data, node.inputs), None)
        node = source.producer() if source is not None else None
    return 1 if rank > 3 else rank - 1
