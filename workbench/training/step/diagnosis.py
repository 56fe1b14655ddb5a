"""Names the node that keeps a step from being taken."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.arrays import Array, first_position, is_float
from workbench.errors import ModelError, quoted
from workbench.primitives.differentiation import watch
from workbench.primitives.elementwise import Ufunc
from workbench.primitives.tensor import Tensor, ancestry
from workbench.training.step.objective import Named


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


@dataclass(frozen=True)
class Fault:
    """Where a NaN or infinity began."""

    node: str | None
    """The one that made it, or else the first that read it."""
    cause: str
    advice: str
    in_data: bool = False
    """Whether it came with the feeds, so that no change to the training would help."""


class Refusal(NamedTuple):
    """A step that was not taken."""

    finding: str
    fault: Fault | None
    feeds: Mapping[str, Array]
    step: int
    learning_rate: float


_GO_BACK = "Go back to earlier parameters and lower the learning rate"
_OVERFLOW = f"{_GO_BACK}, set clip_norm, or scale the data to about 1."
_DOMAIN = "Keep its input in range, with a clip or a small constant, or check the data."
_HUGE, _EXP_OVERFLOWS = 1e4, 80


class Sources:
    """Feeds and parameters as watched tensors, to which a NaN can be followed back."""

    def __init__(self, feeds: Named, parameters: Named) -> None:
        self.feeds, self.parameters = (
            {name: watch(x) for name, x in group.items()} for group in (feeds, parameters)
        )
        self._names = {
            x: name for group in (self.feeds, self.parameters) for name, x in group.items()
        }

    def fault_behind(self, results: Iterable[Tensor], loss: Tensor | None = None) -> Fault | None:
        """Of the first of these eagerly computed tensors that is not finite.

        It is followed back from there, since infinities elsewhere may be meant, as in attention
        masks. Whatever was computed after `loss` is a gradient.
        """
        tensor, reader = next(filter(_severity, results), None), None
        if tensor is None:
            return None
        while tensor not in self._names and tensor.origin:
            operands = [x for x in tensor.origin.inputs if _severity(x) > x.is_constant]
            if not operands:
                break
            reader = tensor.node or reader
            tensor = max(operands, key=lambda x: (_severity(x), -x.serial))
        if tensor in self._names:
            return self._in_source(tensor, reader)
        return _in_node(tensor, backward=loss is not None and tensor.serial > loss.serial)

    def steepest(self, gradients: Named, loss: Tensor) -> Fault:
        """For gradients that are all finite, while the sum of their squares is not."""
        peaks = {name: np.abs(grad.numpy()).max(initial=0) for name, grad in gradients.items()}
        name = max(peaks, key=peaks.__getitem__)
        forms, reader = {self.parameters[name]}, None  # until it reaches a node
        for x in ancestry([loss]):
            if not reader and x.origin and forms.intersection(x.origin.inputs):
                forms.add(x)
                reader = x.node
        cause = f"The gradient of {name!r} reaches {peaks[name]:.3g}, too much to be squared."
        return Fault(reader, cause, _OVERFLOW)

    def _in_source(self, tensor: Tensor, reader: str | None) -> Fault:
        name, values = self._names[tensor], tensor.numpy()
        bad = np.isnan(values) if _severity(tensor) == 2 else np.isinf(values)
        holds = f"{name!r} holds {_kind(tensor)}, first at position {list(first_position(bad))}."
        if self.feeds.get(name) is tensor:
            advice = "Drop such samples from the data, or fill in their values."
            return Fault(reader, f"The input {holds}", advice, in_data=True)
        return Fault(reader, f"The parameter {holds}", f"{_GO_BACK}, or give it new values.")


def _in_node(tensor: Tensor, *, backward: bool) -> Fault:
    where = "the gradient of node" if backward else "node"
    cause = f"The first {_kind(tensor)} comes from {where} {tensor.node!r}"
    operands = tensor.origin.inputs if tensor.origin else ()
    arrays = [x.numpy() for x in operands if is_float(x.dtype) and x.size]
    if not tensor.origin or not arrays:
        return Fault(tensor.node, f"{cause}.", _DOMAIN)
    ranges = [(float(x.min()), float(x.max())) for x in arrays]
    spans = (f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}" for low, high in ranges)
    operation = tensor.origin.primitive.name
    peak = max(max(-low, high) for low, high in ranges)
    overflow = peak > (_EXP_OVERFLOWS if operation == "exp" else _HUGE)
    cause = f"{cause}, where {operation} is given {' and '.join(spans)}."
    return Fault(tensor.node, cause, _OVERFLOW if overflow else _DOMAIN)


def _kind(tensor: Tensor) -> str:
    return "NaN" if _severity(tensor) == 2 else "infinity"


def _severity(tensor: Tensor) -> int:
    """0 for finite, 1 for infinity, 2 for NaN."""
    if not is_float(tensor.dtype) or np.isfinite(tensor.numpy()).all():
        return 0
    return 2 if np.isnan(tensor.numpy()).any() else 1
