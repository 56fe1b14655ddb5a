"""Names the node that keeps a step from being taken."""

from collections.abc import Mapping

import numpy as np

from workbench.arrays import is_float
from workbench.errors import ModelError, quoted
from workbench.primitives.elementwise import Ufunc
from workbench.primitives.tensor import Tensor, ancestry

Named = Mapping[str, Tensor]


def require_gradient_paths(loss: Tensor, parameters: Named, gradients: Named) -> None:
    """Refuses parameters that sway the loss, but only through nodes without a slope."""
    zero = [n for n, grad in gradients.items() if grad.is_constant and not grad.numpy().any()]
    if not zero:
        return
    trace = ancestry([loss])
    reached = {parameters[name]: [name] for name in zero}
    blocked: dict[str, None] = {}
    nodes: dict[str, None] = {}
    for tensor in trace:
        sources = (
            [reached[x] for x in tensor.origin.inputs if x in reached] if tensor.origin else []
        )
        if not sources:
            continue
        names = list(dict.fromkeys(name for source in sources for name in source))
        if _passes_gradients(tensor):
            reached[tensor] = names
        else:
            nodes[tensor.node] = None
            blocked.update(dict.fromkeys(names))
    if blocked:
        raise ModelError(
            f"No gradient reaches {quoted(blocked)}, because it cannot pass the node(s) "
            f"{quoted(nodes)}. Freeze those parameters, or take the loss before that."
        )


def _passes_gradients(tensor: Tensor) -> bool:
    assert tensor.origin
    primitive = tensor.origin.primitive
    return is_float(tensor.dtype) and not (isinstance(primitive, Ufunc) and primitive.rule is None)


def first_non_finite(loss: Tensor, results: Named, sources: Mapping[Tensor, str]) -> str | None:
    """Where the NaN or infinity in an eagerly computed loss, or else in a result, began.

    It is followed back from there, since infinities elsewhere may be meant, as in attention masks.
    """
    tensor = next((x for x in (loss, *results.values()) if _severity(x)), None)
    if tensor is None:
        return None
    while tensor not in sources and tensor.origin:
        operands = [x for x in tensor.origin.inputs if _severity(x) > x.is_constant]
        if not operands:
            break
        tensor = max(operands, key=lambda x: (_severity(x), -x.serial))
    kind = "NaN" if _severity(tensor) == 2 else "infinity"
    if tensor in sources:
        return f"{sources[tensor]} holds {kind}."
    where = "the gradient of node" if tensor.serial > loss.serial else "node"
    return f"The first {kind} comes from {where} {tensor.node!r}."


def _severity(tensor: Tensor) -> int:
    """0 for finite, 1 for infinity, 2 for NaN."""
    if not is_float(tensor.dtype) or np.isfinite(tensor.numpy()).all():
        return 0
    return 2 if np.isnan(tensor.numpy()).any() else 1
