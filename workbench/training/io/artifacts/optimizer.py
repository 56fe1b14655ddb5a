"""An optimizer whose update is the supplied graph's own."""

from dataclasses import dataclass, field

from workbench.engine.support import check_support
from workbench.engine.walk import walk
from workbench.errors import ModelError, quoted
from workbench.graph.graph import Graph
from workbench.graph.io.reading import Source, read_graph
from workbench.operators.mode import Mode, current_mode
from workbench.primitives.movement import reshape
from workbench.primitives.tensor import Tensor, setting
from workbench.training.optimizers import Named, Optimizer, Updates

_MOMENTS = {"first_moment": "first_order_moments", "second_moment": "second_order_moments"}
_INPUTS = {"learning_rate", "step", "params", "gradients", *_MOMENTS.values()}


@dataclass(frozen=True, kw_only=True)
class SuppliedOptimizer(Optimizer):
    """Without a graph, it refuses to update."""

    graph: Graph | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._numbers("lr")

    @classmethod
    def read(cls, source: Source) -> "SuppliedOptimizer":
        graph = read_graph(source)
        if not {"params", "gradients"} <= graph.inputs.keys() <= _INPUTS:
            raise ModelError(
                f"The optimizer graph has the inputs {quoted(graph.inputs)}, so it is not one. "
                "Pass the optimizer_model.onnx that generate_artifacts wrote."
            )
        check_support(graph.ir)
        return cls(graph=graph)

    @property
    def slots(self) -> tuple[str, ...]:
        # With no graph yet, a checkpoint's moments still need a place.
        return tuple(
            s for s, name in _MOMENTS.items() if not self.graph or name in self.graph.inputs
        )

    def apply(
        self, values: Named, grads: Named, state: Named, step: Tensor, k: Named
    ) -> tuple[Updates, Named]:
        if self.graph is None:
            raise ModelError("This training session has no optimizerModel loaded.")
        kept = {"params": [values[name] for name in grads]}
        kept.update((_MOMENTS[s], [state[f"{s}/{name}"] for name in grads]) for s in self.slots)
        numbers = {"learning_rate": reshape(k["lr"], [1]), "step": reshape(step, [1])}
        given, mode = {**kept, **numbers, "gradients": list(grads.values())}, Mode()
        with setting(current_mode, mode):
            walk(
                self.graph,
                {name: given[name] for name in self.graph.inputs},
                list(self.graph.outputs),
            )
        overwritten = mode.statistics
        updates = {x: overwritten[x] for group in kept.values() for x in group if x in overwritten}
        return updates, {name: overwritten.get(grad, grad) for name, grad in grads.items()}
