"""Where the time of a run goes, by node."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workbench.analysis.nodes.costs import example_feeds, node_flops
from workbench.analysis.probe import Probe, Subject
from workbench.backends.interface import Timing
from workbench.display.tables import Table
from workbench.errors import ArgumentError
from workbench.model.feeds import Feeds


class NodeTime(NamedTuple):
    node: str
    """Or a stage of a training step, such as "optimizer"."""
    operator: str
    """Empty for such a stage."""
    seconds: float
    share: float
    flops: int | None
    """Of the forward pass."""
    native: bool


class NodeProfile(Table[NodeTime]):
    """The slowest first. A node that was fused into a later one has no time of its own."""

    headings = ("Node", "Operator", "µs", "Share", "Forward FLOPs")
    numeric_columns = 3

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    def _cells(self, row: NodeTime) -> tuple[str, ...]:
        operator = row.operator if row.native else f"{row.operator} (NumPy)".lstrip()
        flops = "" if row.flops is None else f"{row.flops:,}"
        return row.node, operator, f"{row.seconds * 1e6:,.1f}", f"{row.share:.1%}", flops

    def footer(self) -> str:
        return f"{self.seconds * 1e3:.3f} ms in all."


def profile_nodes(
    subject: Subject, feeds: Feeds | None = None, *, training: bool = False
) -> NodeProfile:
    """The time and arithmetic of each node. They are for one run, on these feeds or on a made-up
    sample.

    With `training`, it is the time of a session's whole step, for which the feeds hold labels.
    """
    return profile_of(Probe(subject), feeds, training)


def profile_of(probe: Probe, feeds: Feeds | None, training: bool) -> NodeProfile:
    if training and (probe.session is None or feeds is None):
        raise ArgumentError("To time a training step, pass a TrainingSession and labelled feeds.")
    feeds = example_feeds(probe.graph) if feeds is None else feeds
    session = probe.session if training else None
    timings = session.profile(feeds).rows if session else probe.profile(feeds)
    operators = {name: node.op_type for node, name in probe.graph.node_ids.items()}
    return NodeProfile(_by_node(timings, operators, node_flops(probe.graph, feeds)))


def _by_node(
    timings: Sequence[Timing], operators: Mapping[str, str], flops: Mapping[str, int]
) -> list[NodeTime]:
    seconds = defaultdict(float, {node: 0.0 for node, count in flops.items() if count})
    for timing in timings:
        seconds[timing.node] += timing.seconds
    total = sum(seconds.values()) or 1
    slow = {timing.node for timing in timings if not timing.native}
    return [
        NodeTime(
            node or "copies",
            operators.get(node, ""),
            time,
            time / total,
            flops.get(node),
            node not in slow,
        )
        for node, time in sorted(seconds.items(), key=lambda item: -item[1])
    ]
