"""Where an executable's buffers lie in its arena, which grows with the sizes that come."""

from collections.abc import Callable, Mapping, Sequence
from operator import le
from typing import Any, NamedTuple

from workbench.compiler.memory import ArenaUse, plan_memory
from workbench.compiler.views import Buffer
from workbench.sizes.arithmetic import current
from workbench.sizes.binding import Binding
from workbench.sizes.symbols import Size

_CHEAP_BYTES = 256 << 10


class ArenaLayout(NamedTuple):
    capacities: tuple[int, ...]
    """For each of the late sizes."""
    offsets: Mapping[Buffer, int]
    nbytes: int


class ArenaPlanner:
    def __init__(self, uses: Sequence[ArenaUse], want: Callable[[Any], Any]) -> None:
        self._uses = uses
        sizes: dict[Buffer, Any] = {x: x.nbytes for use in uses for x in use.buffers}
        distinct = {size.number: size for size in sizes.values() if isinstance(size, Size)}
        places = {number: place for place, number in enumerate(distinct)}
        self._places = {x: places[n.number] for x, n in sizes.items() if isinstance(n, Size)}
        self._needs = want(tuple(distinct.values()))
        self.layout = self._planned(current(self._needs))

    def fits(self, layout: ArenaLayout, sizes: Binding) -> bool:
        return all(map(le, sizes[self._needs], layout.capacities))

    def layout_for(self, sizes: Binding) -> ArenaLayout:
        """A new one leaves room to grow, so that there are few of them."""
        if not self.fits(layout := self.layout, sizes):
            roomy = (n + max(n // 4, min(3 * n, _CHEAP_BYTES)) for n in sizes[self._needs])
            self.layout = layout = self._planned(tuple(map(max, roomy, layout.capacities)))
        return layout

    def _planned(self, capacities: tuple[int, ...]) -> ArenaLayout:
        def room(buffer: Buffer) -> int:
            place = self._places.get(buffer)
            return buffer.nbytes if place is None else capacities[place]

        return ArenaLayout(capacities, *plan_memory(self._uses, room))
