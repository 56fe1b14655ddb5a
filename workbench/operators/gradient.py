"""The operator by which a graph asks for its own gradients."""

from collections.abc import Sequence

from workbench.operators.registry import OwnGraph, operator
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.movement import full
from workbench.primitives.tensor import Tensor


@operator("Gradient", since=1, domain="ai.onnx.preview.training")
def gradient(
    *inputs: Tensor, own_graph: OwnGraph, xs: Sequence[str], y: str, zs: Sequence[str] = ()
) -> tuple[Tensor, ...]:
    watched = [watch(x) for x in inputs[: len(xs)]]
    target = own_graph(dict(zip([*xs, *zs], [*watched, *inputs[len(xs) :]], strict=True)), y)
    return tuple(gradients({target: full(target.shape, 1, target.dtype)}, watched))
