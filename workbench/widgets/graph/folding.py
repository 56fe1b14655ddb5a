"""Which groups of a graph are unfolded, and the layout for that."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from workbench.errors import ArgumentError, ModelError
from workbench.graphview.column import in_a_column, is_chain
from workbench.graphview.drawing import Drawing
from workbench.graphview.geometry import Layout
from workbench.graphview.layout import Graphviz
from workbench.graphview.outline import outline
from workbench.graphview.parts import Part
from workbench.graphview.scopes import ScopeTree

_FIRST_BOXES, _MOST_BOXES = 40, 4000
_PATIENCE, _GLANCE = 0.7, 0.02  # seconds
_KEPT = 6


class Picture(NamedTuple):
    number: int
    drawing: Drawing
    layout: Layout
    remark: str = ""


class Folding:
    def __init__(self, tree: ScopeTree) -> None:
        self.tree = tree
        self.unfolded = tree.overview(_FIRST_BOXES)
        self._pictures: dict[frozenset[Part], Picture] = {}
        self._pending: tuple[frozenset[Part], Drawing, Graphviz] | None = None
        self._numbers = count()

    def toggle(self, group: Part) -> None:
        self._change(self.unfolded ^ {group})

    def unfold_all(self) -> None:
        self._change(frozenset(part for part in self.tree.parts if part.children))

    def fold_all(self) -> None:
        self.unfolded = frozenset()

    def reveal(self, part: Part) -> None:
        """A node that has a body shows as that, folded or not."""
        around = {group for group in part.ancestors() if group.node is not part.node}
        wanted = self.unfolded | around - {self.tree.root}
        self.unfolded = wanted if self._count(wanted) <= _MOST_BOXES else frozenset(around)

    def shown_as(self, part: Part) -> Part:
        """The part, or the folded group that hides it."""
        folded = [g for g in part.ancestors() if g.parent and g not in self.unfolded]
        return folded[-1] if folded else part

    def _change(self, unfolded: frozenset[Part]) -> None:
        if (boxes := self._count(unfolded)) > max(_MOST_BOXES, self._count(self.unfolded)):
            raise ArgumentError(
                f"That would show {boxes:,} boxes, and the limit is {_MOST_BOXES:,}. Unfold single "
                "scopes, or search for a node."
            )
        self.unfolded = unfolded

    def _count(self, unfolded: frozenset[Part]) -> int:
        return sum(1 for _ in self.tree.visible(unfolded))

    def pictures(self) -> Iterator[Picture | None]:
        """Ever better ones, and None while Graphviz works. That goes on if this is given up."""
        state = self.unfolded
        if self._pending and self._pending[0] != state:
            self._pictures.pop(self._pending[0], None)
            self.close()
        if state not in self._pictures and not self._pending:
            self._start(state)
        if state in self._pictures:
            yield self._pictures[state]
        while self._pending:
            yield self._glance(*self._pending)

    def _start(self, state: frozenset[Part]) -> None:
        drawing = Drawing(outline(self.tree, state))
        if is_chain(sketch := drawing.sketch()):
            self._keep(state, drawing, in_a_column(sketch))
            return
        try:
            self._pending = state, drawing, Graphviz(sketch)
        except ModelError as error:
            self._fall_back(state, drawing, str(error))

    def _glance(self, state: frozenset[Part], drawing: Drawing, job: Graphviz) -> Picture | None:
        try:
            layout = job.wait(_GLANCE)
        except ModelError as error:
            self.close()
            return self._fall_back(state, drawing, str(error))
        if layout:
            self.close()
            return self._keep(state, drawing, layout)
        if job.age > _PATIENCE and state not in self._pictures:
            return self._fall_back(state, drawing, "A better layout is on its way.")
        return None

    def _fall_back(self, state: frozenset[Part], drawing: Drawing, why: str) -> Picture:
        layout = in_a_column(drawing.sketch())
        return self._keep(state, drawing, layout, f"The nodes are in one column. {why}")

    def _keep(
        self, state: frozenset[Part], drawing: Drawing, layout: Layout, remark: str = ""
    ) -> Picture:
        self._pictures = dict(list(self._pictures.items())[1 - _KEPT :])
        self._pictures[state] = picture = Picture(next(self._numbers), drawing, layout, remark)
        return picture

    def close(self) -> None:
        if self._pending:
            self._pending[2].close()
            self._pending = None
