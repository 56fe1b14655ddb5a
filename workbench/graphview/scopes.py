"""Groups a graph's parts into the scopes that their names tell of."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from math import ceil

import onnx_ir as ir

from workbench.graph.graph import Graph
from workbench.graph.parameters.aliases import module_of
from workbench.graphview.parts import Part, parts_of

Path = tuple[str, ...]

_RUNS, _MOST_LOOSE = 10, 8
_QDQ = ("QuantizeLinear", "DequantizeLinear")


class ScopeTree:
    """A group of more than `widest` nodes and scopes is cut into ten runs, which fold too."""

    def __init__(self, graph: Graph, *, widest: int = 2000) -> None:
        self.root = Part("scope", "", children=parts_of(graph))
        for part in list(self.root.walk()):
            part.children = _grouped(part, widest)
        self.parts = list(self.root.walk())
        for key, part in enumerate(self.parts):
            part.key = key
            for child in part.children:
                child.parent = part

    @cached_property
    def by_node(self) -> dict[str, Part]:
        """The leaf for each node of the main graph."""
        return {part.name: part for part in self.root.nodes() if not part.inner}

    @cached_property
    def by_value(self) -> dict[str, Part]:
        """The leaf for each input and output of the main graph."""
        return {part.name: part for part in self.parts if part.value is not None and not part.inner}

    def visible(self, unfolded: Collection[Part], group: Part | None = None) -> Iterator[Part]:
        """The leaves and folded groups that are on show."""
        for part in (group or self.root).children:
            yield from self.visible(unfolded, part) if part in unfolded else [part]

    def overview(self, boxes: int) -> frozenset[Part]:
        """The groups to unfold, level by level, so that about that many boxes show."""
        unfolded: set[Part] = set()
        half = len(self.root.nodes()) / 2
        while True:
            shown = list(self.visible(unfolded))
            level = [part for part in shown if part.children]
            if len(shown) + sum(len(part.children) - 1 for part in level) > boxes:
                # One box for most of the model would be no overview.
                level = [
                    part
                    for part in level
                    if len(part.nodes()) > half and len(shown) + len(part.children) <= 2 * boxes
                ]
            if not level:
                return frozenset(unfolded)
            unfolded.update(level)

    def search(self, text: str) -> list[Part]:
        """The nodes with the text in their name, operator, scope, weights, aliases or outputs.

        Also the model's inputs and outputs, by name. "unsupported" finds the nodes that are.
        """
        wanted = text.strip().casefold()
        return [part for part, words in self._words.items() if wanted in words] if wanted else []

    @cached_property
    def _words(self) -> dict[Part, str]:
        ends = set(self.by_value.values())
        found = (part for part in self.parts if part.kind == "node" or part in ends)
        return {part: "\n".join(_words_of(part)).casefold() for part in found}


def _words_of(part: Part) -> Iterator[str]:
    yield from (part.name, *part.parameters, *part.aliases.values())
    if node := part.node:
        yield from (node.op_type, module_of(node), *(value.name or "" for value in node.outputs))
        yield "unsupported" * (node in part.unsupported)


def _grouped(group: Part, widest: int) -> list[Part]:
    """Inputs stay in front, and outputs and a body's own node at the end."""
    first = [part for part in group.children if part.kind == "input"]
    last = [p for p in group.children if p.kind == "output" or (p.node and p.node is group.node)]
    middle = group.children[len(first) : len(group.children) - len(last)]
    paths = {part: _path(part) for part in middle}
    known = set(paths.values())
    # A layer's last node may bear the layer's own name.
    paths |= {part: own for part in middle if (own := _steps(part.name)) in known}
    nested = _nested(middle, paths, 0, widest)
    return [*_bundled("inputs", first, widest), *nested, *_bundled("outputs", last, widest)]


def _bundled(name: str, values: list[Part], widest: int) -> list[Part]:
    return [_scope(name, _in_runs(values, widest))] if len(values) > _MOST_LOOSE else values


def _path(part: Part) -> Path:
    if part.node is None:
        return ()
    module = module_of(part.node)
    if not module and _codes_a_weight(part.node):
        # A quantiser names it after the weight. It belongs to the layer that reads that.
        readers = (x for node in part.node.successors() for x in _past_dequantizing(node))
        module = next(map(module_of, readers), "")
    return _steps(module) if module else _steps(part.name)[:-1]


def _codes_a_weight(node: ir.Node) -> bool:
    """A weight's DequantizeLinear, or the QuantizeLinear that a session puts before that."""
    x = next(iter(node.inputs), None) if node.op_type in _QDQ else None
    maker = x.producer() if x else None
    return _codes_a_weight(maker) if maker else x is not None and x.is_initializer()


def _past_dequantizing(node: ir.Node) -> Sequence[ir.Node]:
    return node.successors() if node.op_type == "DequantizeLinear" else [node]


def _steps(name: str) -> Path:
    """TensorFlow joins the names of fused nodes with semicolons."""
    return tuple(filter(None, re.split(r"[/.]", name.partition(";")[0])))[:32]


def _nested(parts: list[Part], paths: Mapping[Part, Path], depth: int, widest: int) -> list[Part]:
    # A scope that holds everything here adds no level.
    while len({paths[p][depth : depth + 1] for p in parts}) == 1 and paths[parts[0]][depth:]:
        depth += 1
    nested = []
    for piece in _pieces(parts, {part: paths[part][depth : depth + 1] for part in parts}):
        if len(piece) == 1:
            nested += piece
            continue
        steps = zip(*(paths[part] for part in piece), strict=False)
        shared = next((i for i, step in enumerate(steps) if len(set(step)) > 1), None)
        name = ".".join(min((paths[part] for part in piece), key=len)[:shared])
        nested.append(_scope(name, _nested(piece, paths, depth + 1, widest)))
    return _in_runs(nested, widest)


def _scope(name: str, children: list[Part]) -> Part:
    first = children[0]
    owner = first.owner if first.inner else None
    return Part("scope", name, None, owner, first.inner, children=children)


def _in_runs(parts: list[Part], widest: int) -> list[Part]:
    if len(parts) <= max(widest, _RUNS):
        return parts
    size = ceil(len(parts) / _RUNS)
    runs = (parts[start : start + size] for start in range(0, len(parts), size))
    return [
        _scope(f"{run[0].name} … {run[-1].name}", _in_runs(run, widest)) if run[1:] else run[0]
        for run in runs
    ]


def _pieces(parts: list[Part], steps: Mapping[Part, Path]) -> Iterator[list[Part]]:
    """Those with one step together, in an order in which they can run.

    A scope that the data leaves and enters again, such as a layer that is called twice, comes in
    several pieces. So no folding makes a cycle.
    """
    pieces: list[list[Part]] = []
    latest: dict[Path, int] = {}
    homes: dict[Part, int] = {}
    feeds: defaultdict[int, set[int]] = defaultdict(set)
    for part in parts:
        sources = (source.part for leaf in part.walk() for source in leaf.sources)
        before = {homes[source] for source in sources if source in homes}
        home = latest.get(steps[part]) if steps[part] else None
        if home is None or _reaches(feeds, home, before - {home}):
            home = latest[steps[part]] = len(pieces)
            pieces.append([])
        pieces[home].append(part)
        homes.update(dict.fromkeys(part.walk(), home))
        for source in before - {home}:
            feeds[source].add(home)
    return (pieces[index] for index in _in_order(len(pieces), feeds))


def _reaches(feeds: Mapping[int, set[int]], start: int, goals: set[int]) -> bool:
    seen, pending = set[int](), [start] if goals else []
    while pending and not seen & goals:
        fresh = feeds[pending.pop()] - seen
        seen |= fresh
        pending += fresh
    return bool(seen & goals)


def _in_order(count: int, feeds: Mapping[int, Iterable[int]]) -> Iterator[int]:
    """As near to the file's order as the arrows allow."""
    sorter = TopologicalSorter[int](dict.fromkeys(range(count), ()))
    for source, targets in feeds.items():
        for target in targets:
            sorter.add(target, source)
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready, index)
        sorter.done(index := heappop(ready))
        yield index
