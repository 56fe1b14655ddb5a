"""Undoes broadcasting."""

from workbench.compat.onnxruntime.training.generation.values import MICROSOFT, Dims, GraphValue


def sum_to(gradient: GraphValue, x: GraphValue, full: Dims | None) -> GraphValue:
    """Sums `gradient`, whose shape is `full`, over the axes along which `x` was repeated."""
    if x.dims == ():
        return gradient.sum(keepdims=0)
    axes = _repeated_axes(x.dims, full)
    if axes is None:
        shapes = [x.shape(), gradient.shape()]
        found, _ = x.scope.ops("BroadcastGradientArgs", shapes, 2, domain=MICROSOFT)
        return gradient.op("ReduceSum", found, noop_with_empty_axes=1).like(x)
    return gradient.sum(axes).like(x) if axes else gradient


def _repeated_axes(own: Dims | None, full: Dims | None) -> list[int] | None:
    """None if that shows only at run time: a size that is not fixed may turn out to be 1."""
    if own is None or full is None or len(own) > len(full):
        return None
    added = len(full) - len(own)
    axes = list(range(added))
    for axis, size in enumerate(own, added):
        if size is not None and size == full[axis]:
            continue
        if not isinstance(size, int):
            return None
        if size == 1:
            axes.append(axis)
    return axes
