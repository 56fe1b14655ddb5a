"""The transforms between squares of pixels or weights, and their terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.routines import Routine
from workbench.backends.cpu.codegen.staging import inline
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import FLOAT, INT16, INT32, Value, builder, loop
from workbench.backends.cpu.kernel import Floats, call_address
from workbench.backends.cpu.products.dots import FLOATS, Dot

TERMS = 4 * 4
WHOLE_TERMS_SHIFT = 2
"""The terms of integer weights are quarters."""


class Transform(Enum):
    FROM_PIXELS = auto()
    FROM_WEIGHTS = auto()
    TO_OUTPUTS = auto()
    # The weights' gradient goes the other way:
    FROM_OUTPUTS = auto()
    """The transpose of TO_OUTPUTS."""
    TO_WEIGHTS = auto()
    """The transpose of FROM_WEIGHTS."""

    @property
    def side(self) -> int:
        """Of the square that it takes."""
        return {Transform.FROM_WEIGHTS: 3, Transform.FROM_OUTPUTS: 2}.get(self, 4)

    def __call__(self, square: Sequence[Sequence[Any]]) -> list[list[Any]]:
        """Down the columns, and then along the rows. The elements are vectors or arrays."""
        columns = map(self._along, zip(*square, strict=True))
        return list(map(self._along, zip(*columns, strict=True)))

    def _along(self, x: Sequence[Any]) -> list[Any]:
        match self:
            case Transform.FROM_PIXELS:
                return [x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]]
            case Transform.FROM_WEIGHTS:
                ends = x[0] + x[2]
                return [x[0], (ends + x[1]) * 0.5, (ends - x[1]) * 0.5, x[2]]
            case Transform.TO_OUTPUTS:
                return [x[0] + x[1] + x[2], x[1] - x[2] - x[3]]
            case Transform.FROM_OUTPUTS:
                return [x[0], x[0] + x[1], x[0] - x[1], -x[1]]
            case Transform.TO_WEIGHTS:
                middle = (x[1] + x[2]) * 0.5
                return [x[0] + middle, (x[1] - x[2]) * 0.5, middle + x[3]]


class Spacing(NamedTuple):
    """Where squares lie. All but the first count floats."""

    corner: Floats
    step: int  # from square to square
    down: int  # from element to element
    across: int


@inline
def transform_squares(
    routine: int, source: Spacing, target: Spacing, squares: int, channels: int, ahead: int = 0
) -> None:
    """Calls the code of a `Squares`."""
    reading = source.corner, source.step, source.down, source.across
    writing = target.corner, target.step, target.down, target.across
    call_address(routine, (*reading, *writing, squares, channels, ahead))


@dataclass(frozen=True)
class Squares(Routine):
    """Transforms evenly spaced squares, whose elements are runs of channels."""

    transform: Transform
    dot: Dot = FLOATS

    def _apply(self, square: Sequence[Sequence[Value]]) -> list[list[Value]]:
        """Pixels are pairs of int16, and sums int32. The weights' terms were made whole."""
        if self.dot == FLOATS:
            return self.transform(square)
        if self.transform is Transform.FROM_PIXELS:
            results = self.transform(
                [[x.regrouped(INT16, 2 * LANES) for x in row] for row in square]
            )
        else:
            sums = self.transform([[x.to(INT32, "bitcast") for x in row] for row in square])
            results = [[x >> WHOLE_TERMS_SHIFT for x in row] for row in sums]
        return [[x.regrouped(FLOAT, LANES) for x in row] for row in results]

    def emit(
        self,
        source: Value,
        source_step: Value,
        source_down: Value,
        source_across: Value,
        target: Value,
        target_step: Value,
        target_down: Value,
        target_across: Value,
        squares: Value,
        channels: Value,
        ahead: Value,
    ) -> None:
        """It writes whole vectors. Reading an image, it also fetches what lies `ahead`."""
        side = range(self.transform.side)
        reads_image = self.transform in (Transform.FROM_PIXELS, Transform.FROM_OUTPUTS)

        def one_vector(square: Value, channel: Value, mask: Value | None) -> None:
            corner = Pointer.at(source, FLOAT) + (square * source_step + channel)
            places = [[corner + y * source_down + x * source_across for x in side] for y in side]
            results = self._apply([[x.load(LANES, mask) for x in row] for row in places])
            home = Pointer.at(target, FLOAT) + (square * target_step + channel)
            for y, line in enumerate(results):
                for x, result in enumerate(line):
                    (home + y * target_down + x * target_across).store(result)
            for row in places[-2:] if reads_image else ():  # neighbours fetch the others
                for place in row[-2:]:
                    (place + ahead).prefetch()

        whole = channels & -LANES
        with loop(0, squares) as square:
            with loop(0, whole, LANES) as channel:
                one_vector(square, channel, None)
            with builder().if_then((whole < channels).ir):
                one_vector(square, whole, first_lanes(channels - whole, LANES))
