"""Convolution, pooling and Resize. Sizes are worked out at run time, so that images may vary."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.compat.onnxruntime.training.generation.rules.movement import added_at
from workbench.compat.onnxruntime.training.generation.rules.table import (
    ForwardNode,
    Gradients,
    rule,
)
from workbench.compat.onnxruntime.training.generation.values import (
    MICROSOFT,
    GraphValue,
    NoGradientError,
)


class _Window:
    """The attributes of a sliding window. Each size is a vector over the spatial axes."""

    def __init__(self, step: ForwardNode, kernel: GraphValue | None = None) -> None:
        self._step, get = step, step.attributes.get
        self.rank = len(get("kernel_shape", ())) or (kernel or step.y).rank - 2
        self.axes = range(2, 2 + self.rank)
        self.strides: list[int] = get("strides", [1] * self.rank)
        self.dilations: list[int] = get("dilations", [1] * self.rank)
        self.steps: dict[str, Any] = {"strides": self.strides, "dilations": self.dilations}
        self.auto_pad: str = get("auto_pad", "NOTSET")
        self._pads = get("pads", [0] * self.rank)
        self._centred = self.auto_pad.startswith("SAME") or "output_shape" in step.attributes
        self._taps = kernel.sizes(self.axes) if kernel else step.constant(get("kernel_shape", ()))

    def extent(self, positions: GraphValue) -> GraphValue:
        """The cells from the first tap of the first window to the last tap of the last."""
        return (positions - 1) * self.strides + (self._taps - 1) * self.dilations + 1

    def before(self, excess: GraphValue) -> GraphValue:
        """The padding at the start, if the windows reach over `excess` cells too many."""
        if not self._centred:
            return self._step.constant(self._pads[: self.rank])
        excess = excess.op("Max", 0)
        return excess / 2 if self.auto_pad == "SAME_UPPER" else excess - excess / 2

    def resized(self, x: GraphValue, before: GraphValue, sizes: GraphValue) -> GraphValue:
        """`x` with `before` zeros in front, or cut if negative, and padded or cut to `sizes`."""
        after = sizes - x.sizes(self.axes) - before
        return x.op("Pad", self._step.op("Concat", [0, 0], before, [0, 0], after, axis=0))


def _conv_grad(
    step: ForwardNode, inputs: list[GraphValue], wanted: list[bool], **attributes: Any
) -> list[GraphValue]:
    results = step.ops("ConvGrad", inputs, len(wanted), domain=MICROSOFT, **attributes)
    for result, is_wanted in zip(results, wanted, strict=True):
        if not is_wanted:
            result.ir.name = ""  # so that it is not computed
    return results


@rule("Conv")
def conv(step: ForwardNode, dy: GraphValue, x: GraphValue, w: GraphValue) -> Gradients:
    window, group = _Window(step, w), step.attributes.get("group", 1)

    def gradients(image: GraphValue, pads: Sequence[int] | None) -> list[GraphValue]:
        wanted = [step.wants(index) for index in range(3)]
        attributes = window.steps | {"group": group, "pads": pads}
        return _conv_grad(step, [dy, image, w], wanted, **attributes)

    if not window.auto_pad.startswith("SAME"):
        return gradients(x, step.attributes.get("pads"))
    # ONNX Runtime's ConvGrad overlooks auto_pad.
    sizes, extent = x.sizes(window.axes), window.extent(dy.sizes(window.axes))
    before = window.before(extent - sizes)
    dx, dw, db = gradients(window.resized(x, before, extent), None)
    return window.resized(dx, -before, sizes), dw, db


@rule("ConvTranspose")
def conv_transpose(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    w: GraphValue,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (0,),
) -> Gradients:
    """It is the adjoint of the convolution that takes `dy` to `dx`."""
    window = _Window(step, w)
    extent = window.extent(x.sizes(window.axes))
    before = window.before(extent + output_padding - dy.sizes(window.axes))
    whole, attributes = window.resized(dy, before, extent), window.steps | {"group": group}
    _, dw = _conv_grad(step, [x, whole, w], [False, True], **attributes)
    return whole.op("Conv", w, **attributes), dw, dy.sum([0, *window.axes], keepdims=0)


@rule("MaxPool")
def max_pool(
    step: ForwardNode, dy: GraphValue, x: GraphValue, *, storage_order: int = 0
) -> GraphValue:
    """ONNX Runtime's own MaxPoolGrad needs every size but the batch's to be fixed."""
    if storage_order:
        raise NoGradientError("its storage_order is 1")
    return added_at(dy, step.output(1), x)


@rule("AveragePool")
def average_pool(
    step: ForwardNode, dy: GraphValue, x: GraphValue, *, kernel_shape: Sequence[int]
) -> GraphValue:
    """ONNX Runtime's own AveragePoolGrad needs a fixed batch size."""
    window = _Window(step)
    sizes, positions = x.sizes(window.axes), dy.sizes(window.axes)
    extent, kernel = window.extent(positions), np.ones((1, 1, *kernel_shape), np.float32)
    before = window.before(extent - sizes)
    # Whatever the padding, a map of ones averages to its cells in the window over the divisor.
    ones = step.op("Expand", 1.0, step.op("Concat", [1, 1], sizes, axis=0))
    cells = window.resized(ones, before, extent).op("Conv", kernel, **window.steps)
    shares = dy * (step.again(ones) / cells.op("Max", 1.0))
    maps = shares.op("Reshape", step.op("Concat", [-1, 1], positions, axis=0))
    return window.resized(maps.op("ConvTranspose", kernel, **window.steps), -before, sizes).like(x)


@rule("Resize")
def resize(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    roi: GraphValue | None = None,
    scales: GraphValue | None = None,
    sizes: GraphValue | None = None,
    *,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
) -> GraphValue:
    """Along each axis it multiplies by a matrix, which resizing an identity matrix reveals."""
    if coordinate_transformation_mode == "tf_crop_and_resize":
        raise NoGradientError("it crops")
    if sizes and keep_aspect_ratio_policy != "stretch":
        raise NoGradientError("it keeps the aspect ratio")
    rank = x.rank
    for place, axis in enumerate(axis % rank for axis in axes or range(rank)):
        if _leaves_alone(step, x, None if sizes else scales, place, axis):
            continue
        size = x.sizes([axis])
        identity = step.op("Expand", 0.0, size.op("Concat", size, axis=0)).op("EyeLike")
        if sizes or not scales:
            target = [None, size.op("Concat", dy.sizes([axis]), axis=0)]
        else:
            scale = scales.op("Gather", [place])
            target = [step.op("Concat", np.ones(1, np.float32), scale, axis=0)]
        matrix = step.again(identity, None, *target, axes=None).op("Transpose")
        swap = list(range(rank))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        dy = dy.op("Transpose", perm=swap).op("MatMul", matrix).op("Transpose", perm=swap)
    return dy


def _leaves_alone(
    step: ForwardNode, x: GraphValue, scales: GraphValue | None, place: int, axis: int
) -> bool:
    if scales:
        return scales.fixed is not None and bool(scales.fixed[place] == 1)
    before, after = x.dims, step.y.dims
    return bool(before and after and before[axis] is not None and before[axis] == after[axis])
