"""Chooses where tensors are to be computed, so that their users need not copy them."""

from collections.abc import Sequence

from workbench.arrays import FLOAT32
from workbench.compiler.fusion import FusionRole, role_of
from workbench.compiler.plan import Plan, Target
from workbench.compiler.views import View, channels_last
from workbench.primitives.convolution import Convolution, Convolve, ConvolveBack
from workbench.primitives.elementwise import Elementwise
from workbench.primitives.movement import Concatenate, Reshape, Transpose, ranges_along, spans_of
from workbench.primitives.pooling import Pool, Unpool
from workbench.primitives.quantization.products import IntegerProduct
from workbench.primitives.tensor import Tensor, operands_of


def send(plan: Plan, tensor: Tensor, destination: View | None) -> None:
    """Asks for `tensor`, and whatever it is a view of, to be computed at `destination`."""
    while destination and tensor.origin and tensor not in plan.destinations:
        plan.destinations[tensor] = destination
        primitive, (tensor, *_) = tensor.origin
        if isinstance(primitive, Transpose):
            destination = destination.transposed(primitive.inverse)
        elif isinstance(primitive, Reshape):
            destination = destination.reshaped(tensor.shape)
        else:
            return


def place(plan: Plan, tensors: Sequence[Tensor]) -> None:
    """Goes from the newest tensor to the oldest, so that a part follows its whole."""
    images, target = _images(tensors), plan.target
    for tensor in reversed(tensors):
        assert tensor.origin
        primitive, (x, *_) = tensor.origin
        if not tensor.size or not x.size or tensor.dtype != FLOAT32:
            continue
        if isinstance(primitive, Concatenate):
            order = channels_last(tensor.ndim) if tensor in images else None
            whole = plan.destinations.setdefault(tensor, View.fresh(tensor.shape, FLOAT32, order))
            _place_parts(plan, operands_of(tensor), whole, primitive.axis)
        elif isinstance(primitive, Reshape) and _is_transposed_product(target, x):
            send(plan, x, View.fresh(x.shape, FLOAT32))  # as attention joins its heads
        elif (
            isinstance(primitive, Convolution | Pool)
            and x in images
            and target.runs(tensor)
            and _writes_anywhere(target, x)
        ):
            send(plan, x, target.reserve_image(plan, primitive, x))


def _place_parts(plan: Plan, parts: Sequence[Tensor], whole: View, axis: int) -> None:
    for part, indices in zip(parts, spans_of(part.shape[axis] for part in parts), strict=True):
        send(plan, part, whole.sliced(ranges_along(whole.shape, axis, indices)))


def _images(tensors: Sequence[Tensor]) -> set[Tensor]:
    """Those that will lie channels last."""
    images: set[Tensor] = set()
    for tensor in tensors:
        assert tensor.origin
        primitive, inputs = tensor.origin
        primitive = primitive.product if isinstance(primitive, IntegerProduct) else primitive
        follows = isinstance(primitive, Elementwise | Concatenate) and any(
            x in images and x.ndim == tensor.ndim for x in inputs
        )
        if follows or isinstance(primitive, Convolve | ConvolveBack | Pool | Unpool):
            images.add(tensor)
    return images


def _writes_anywhere(target: Target, tensor: Tensor) -> bool:
    assert tensor.origin
    joins = isinstance(tensor.origin.primitive, Concatenate)
    return joins or role_of(target, tensor) in (FusionRole.PRODUCT, FusionRole.MEMBER)


def _is_transposed_product(target: Target, tensor: Tensor) -> bool:
    if not tensor.origin or not isinstance(primitive := tensor.origin.primitive, Transpose):
        return False
    keeps_rows = primitive.order[-1] == tensor.ndim - 1
    return keeps_rows and role_of(target, operands_of(tensor)[0]) is FusionRole.PRODUCT
