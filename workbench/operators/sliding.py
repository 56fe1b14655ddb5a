"""Reads the attributes that convolution and pooling share into a `Window`."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from workbench.arrays import Shape
from workbench.limits import MAX_WINDOW_CELLS
from workbench.primitives.tensor import ShapeError
from workbench.primitives.windows import Slide, Window
from workbench.sizes.arithmetic import largest

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True, kw_only=True)
class Sliding:
    kernel_shape: Sequence[int]
    auto_pad: str = "NOTSET"
    ceil_mode: int = 0
    dilations: Sequence[int] = ()
    pads: Sequence[int] = ()
    strides: Sequence[int] = ()

    def window(self, sizes: Shape) -> Window:
        slides = []
        for axis, size in enumerate(self._checked(sizes)):
            taps, stride, dilation, span = self._steps(axis)
            before, after = self.padding(axis, size)
            room = size + before + after - span
            outputs = 1 + room // stride
            # Rounding up adds a window, unless that one would start in the padding.
            if self.ceil_mode and self._pads_are_explicit and room % stride:
                outputs += outputs * stride < size + before
            if outputs < 0 or (not outputs and size):
                raise ShapeError(f"a window of {span} does not fit into {size + before + after}")
            slides.append(Slide(size, outputs, taps, stride, dilation, -before))
        return tuple(slides)

    def transposed_window(
        self, sizes: Shape, output_padding: Sequence[int] = (), output_shape: Sequence[int] = ()
    ) -> Window:
        """The window whose *outputs* have these sizes."""
        slides = []
        for axis, outputs in enumerate(self._checked(sizes)):
            taps, stride, dilation, span = self._steps(axis)
            full = stride * (outputs - 1) + span + (output_padding[axis] if output_padding else 0)
            if output_shape or self.auto_pad.startswith("SAME"):
                size = output_shape[axis - len(sizes)] if output_shape else outputs * stride
                before, _ = self._halves(max(0, full - size))
            else:
                before, after = self.padding(axis, outputs)
                size = full - before - after
            if size < 0:
                raise ShapeError(f"the padding is larger than the output of size {full}")
            slides.append(Slide(size, outputs, taps, stride, dilation, -before))
        return tuple(slides)

    def padding(self, axis: int, size: int) -> tuple[int, int]:
        """Before and after the input, as declared: without what `ceil_mode` overhangs."""
        if self.auto_pad.startswith("SAME"):
            _, stride, _, span = self._steps(axis)
            return self._halves(largest(0, (-(-size // stride) - 1) * stride + span - size))
        if self.pads and self._pads_are_explicit:
            return self.pads[axis], self.pads[axis + len(self.kernel_shape)]
        return 0, 0

    @property
    def _pads_are_explicit(self) -> bool:
        return self.auto_pad in ("NOTSET", "")

    def _halves(self, total: int) -> tuple[int, int]:
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return before, total - before

    def _steps(self, axis: int) -> tuple[int, int, int, int]:
        """Taps, stride, dilation, and the span of the taps."""
        stride, dilation = (steps[axis] if steps else 1 for steps in (self.strides, self.dilations))
        taps = self.kernel_shape[axis]
        return taps, stride, dilation, (taps - 1) * dilation + 1

    def _checked(self, sizes: Shape) -> Shape:
        rank = len(self.kernel_shape)
        if not rank or len(sizes) != rank:
            raise ShapeError(f"a kernel of {list(self.kernel_shape)} does not fit sizes {sizes}")
        if {len(self.strides), len(self.dilations), len(self.pads) / 2} - {0, rank}:
            raise ValueError(f"strides, dilations and pads must each describe {rank} axes")
        if min(*self.kernel_shape, *self.strides, *self.dilations, 1) < 1:
            raise ValueError("kernel sizes, strides and dilations must be at least 1")
        if max(map(abs, [*self.strides, *self.dilations, *self.pads]), default=0) >= 2**31:
            raise ValueError("strides, dilations and pads must be below 2³¹")
        if (cells := prod(self.kernel_shape)) > MAX_WINDOW_CELLS and cells > prod(sizes):
            raise ValueError(
                f"a window of {list(self.kernel_shape)} is larger than its input, and than the "
                f"limit of {MAX_WINDOW_CELLS:,} cells"
            )
        if self.auto_pad and self.auto_pad not in _AUTO_PADS:
            raise ValueError(f"auto_pad must be one of {_AUTO_PADS}, not {self.auto_pad!r}")
        return sizes
