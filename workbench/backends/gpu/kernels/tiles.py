"""The product kernel: workgroups share tiles of both operands, and threads keep sums in registers.

Operands are accesses, so it also does convolutions and both their gradients.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from workbench.backends.gpu.codegen.access import Accessor, Axis, count_of
from workbench.backends.gpu.codegen.formulas import Formula
from workbench.backends.gpu.codegen.shader import Dispatch, Place, Shader, Walk, ceil_div

_UNROLLED = 4


class Contraction(NamedTuple):
    """The sum over `depth` of a[batch, rows, depth] * b[batch, depth, columns]."""

    a: Accessor
    b: Accessor
    batch: Sequence[Axis]
    rows: Sequence[Axis]
    columns: Sequence[Axis]
    depth: Sequence[Axis]

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(count_of, (self.batch, self.rows, self.columns, self.depth)))

    @property
    def T(self) -> "Contraction":
        return self._replace(a=self.b, b=self.a, rows=self.columns, columns=self.rows)


class GroupTile(NamedTuple):
    """Each fits the 16 KiB of workgroup memory that every adapter has."""

    rows: int
    columns: int
    depth: int = 16
    vectors: int = 1
    """A thread has so many times four rows, and as many columns."""

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (4 * self.vectors) ** 2

    def needed(self, batch: int, rows: int, columns: int) -> int:
        return batch * ceil_div(rows, self.rows) * ceil_div(columns, self.columns)


class _Side:
    """One operand's way through workgroup memory, which holds vectors of four rows or columns.

    Those four lie a quarter of the tile apart, so that neighbouring threads read and write
    neighbouring elements. A thread fetches at one depth, and works out its rows only once.
    """

    def __init__(
        self,
        shader: Shader,
        name: str,
        tile: GroupTile,
        size: int,
        source: Accessor,
        along_depth: bool,
    ) -> None:
        self.shader, self.name, self.source = shader, name, source
        self.quarter, self.pitch = size // 4, size // 4 + 1  # one more avoids bank conflicts
        shader.declare(f"var<workgroup> {name}: array<vec4f, {tile.depth * self.pitch}>;")
        across, deep = tile.threads // tile.depth, f"{shader.arg(int(along_depth))} == 1"
        self.depth = shader.let(f"select(thread / {across}, thread % {tile.depth}, {deep})")
        first = shader.let(f"select(thread % {across}, thread / {tile.depth}, {deep})")
        self.slots = [f"({first} + {start})" for start in range(0, self.quarter, across)]

    def locate(self, walk: Walk, start: str) -> None:
        """Past the end, the last line is read again. Those sums are never stored."""
        lines = (f"{start} + {slot} + {n * self.quarter}" for slot in self.slots for n in range(4))
        self.lines = [walk.at(f"min({x}, {walk.count} - 1)", [self.source]) for x in lines]

    def fetch(self, batch: Place, depth: Walk, start: str, end: str) -> None:
        shader, step = self.shader, self.shader.let(f"{start} + {self.depth}")
        place = depth.at(step, [self.source])
        self.values = [
            shader.load(self.source, batch, line, place, only_if=f"{step} < {end}")
            for line in self.lines
        ]

    def share(self) -> None:
        for index, slot in enumerate(self.slots):
            vector = f"vec4f({', '.join(self.values[4 * index : 4 * index + 4])})"
            self.shader.add(
                f"if ({slot} < {self.quarter}) {{ {self.at(self.depth, slot)} = {vector}; }}"
            )

    def at(self, depth: str, slot: str) -> str:
        return f"{self.name}[({depth}) * {self.pitch} + {slot}]"


def multiply(label: str, x: Contraction, tile: GroupTile, part: Axis, ending: Formula) -> Dispatch:
    """Each `part` takes a share of the depth."""
    shader, results = Shader(label, tile.threads), ending.accesses
    batches = Walk(shader, x.batch, [x.a, x.b, *results])
    rows, columns = Walk(shader, x.rows, [x.a, *results]), Walk(shader, x.columns, [x.b, *results])
    depth = Walk(shader, x.depth, [x.a, x.b])
    share = ceil_div(depth.size, part.size * tile.depth) * tile.depth

    rest, counters = "group", []
    for count in ceil_div(columns.size, tile.columns), ceil_div(rows.size, tile.rows), part.size:
        counters.append(shader.let(f"{rest} % {(size := shader.arg(count))}"))
        rest = shader.let(f"{rest} / {size}")
    left, top, which = (
        f"{counters[0]} * {tile.columns}",
        f"{counters[1]} * {tile.rows}",
        counters[2],
    )
    batch = batches.at(rest)
    begin = shader.let(f"{which} * {(per_part := shader.arg(share))}")
    end = shader.let(f"min({begin} + {per_part}, {depth.count})")

    a = _Side(shader, "a_tile", tile, tile.rows, x.a, not x.a.runs_along(x.rows))
    b = _Side(shader, "b_tile", tile, tile.columns, x.b, not x.b.runs_along(x.columns))
    a.locate(rows, top)
    b.locate(columns, left)
    high, wide = a.quarter // tile.vectors, b.quarter // tile.vectors
    down, right = shader.let(f"thread / {wide}"), shader.let(f"thread % {wide}")
    pairs = list(product(range(4 * tile.vectors), range(tile.vectors)))
    sums = [shader.var("vec4f()") for _ in pairs]

    # The next tiles are on their way from memory while the last ones are multiplied.
    with shader.loop(begin, f"{end} + {tile.depth}", tile.depth) as start:
        a.fetch(batch, depth, start, end)
        b.fetch(batch, depth, start, end)
        with shader.block(f"if ({start} > {begin})"), shader.loop(0, tile.depth, _UNROLLED) as k:
            for step in (f"{k} + {n}" for n in range(_UNROLLED)):
                own = range(tile.vectors)
                of_a = [shader.let(a.at(step, f"{down} + {n * high}")) for n in own]
                of_b = [shader.let(b.at(step, f"{right} + {n * wide}")) for n in own]
                for total, (m, n) in zip(sums, pairs, strict=True):
                    shader.add(
                        f"{total} = fma(vec4f({of_a[m // 4]}[{m % 4}]), {of_b[n]}, {total});"
                    )
        shader.add("workgroupBarrier();")
        a.share()
        b.share()
        shader.add("workgroupBarrier();")

    # A loop keeps the epilogue's code short. Only this copy of the sums is indexed by it.
    done, of_part = shader.var(f"array({', '.join(sums)})"), shader.place({part: which}, results)
    with shader.loop(0, 4 * tile.vectors) as i:
        row = shader.let(f"{top} + {down} + {i} / 4 * {high} + {i} % 4 * {a.quarter}")
        of_row = rows.at(row, results)
        with shader.loop(0, 4 * tile.vectors) as j:
            column = shader.let(f"{left} + {right} + {j} / 4 * {wide} + {j} % 4 * {b.quarter}")
            with shader.block(f"if ({row} < {rows.count} && {column} < {columns.count})"):
                total = shader.let(f"{done}[{i} * {tile.vectors} + {j} / 4][{j} % 4]")
                places = of_part, batch, of_row, columns.at(column, results)
                ending.emit(shader, *places, totals=[total])
    groups = tile.needed(batches.size, rows.size, columns.size) * part.size
    return shader.dispatch(groups, iterations=share // 2)
