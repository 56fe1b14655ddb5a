"""Softmax and cross-entropy, taken in the layout that the logits have."""

from workbench.backends.cpu.rules import around, lowers
from workbench.backends.cpu.softmax import kernels
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.softmax import CrossEntropy, LogSoftmax, Softmax
from workbench.primitives.tensor import Tensor

_KERNELS = {
    Softmax: kernels.softmax,
    LogSoftmax: kernels.log_softmax,
    CrossEntropy: kernels.cross_entropy,
}


@lowers(*_KERNELS)
def softmax(
    plan: Plan,
    primitive: Softmax | LogSoftmax | CrossEntropy,
    result: Tensor,
    logits: View,
    labels: View | None = None,
) -> None:
    order = logits.order
    axis = order.index(primitive.axis)
    lines = around(plan, logits.transposed(order), axis, axis + 1)
    labels = labels and plan.dense(labels.transposed(order))
    output = plan.allocate(result, order)
    plan.emit(kernels.over_lines(_KERNELS[type(primitive)], lines, output, labels))
