"""Fully connected layers and look-up tables."""

from dataclasses import KW_ONLY, dataclass

from workbench.nn.arguments import count
from workbench.nn.builder import Builder, Layer, Signal


def project(builder: Builder, x: Signal, units: int, *weights: str) -> Signal:
    """x @ weight.T + bias along the last axis."""
    *steps, features = x.shape
    if not steps:
        return builder.signal([units], "Gemm", x.name, *weights, transB=1)
    rows = builder.node("Reshape", x.name, builder.integers("shape", [-1, features]))
    product = builder.node("Gemm", rows, *weights, transB=1)
    shape = (*steps, units)
    return builder.signal(shape, "Reshape", product, builder.integers("shape", [-1, *shape]))


@dataclass(frozen=True)
class Dense(Layer):
    """x @ weight.T + bias, with a weight of shape (units, features), as PyTorch exports it.

    On samples of shape (steps, features), it acts on each step.
    """

    units: int
    _: KW_ONLY
    bias: bool = True

    def _build(self, builder: Builder, x: Signal) -> Signal:
        units = count(builder, "units", self.units)
        if len(x.shape) not in (1, 2):
            raise builder.refusal(
                f"takes samples of shape (features,) or (steps, features), but they have shape "
                f"{x.shape}. Put Flatten() before it."
            )
        features = x.shape[-1]
        weights = [builder.uniform("weight", (units, features), features)]
        if self.bias:
            weights.append(builder.uniform("bias", (units,), features))
        return project(builder, x, units, *weights)


@dataclass(frozen=True)
class Embedding(Layer):
    """Looks up a row for each index. It reads an input of the model, which becomes int64."""

    num_embeddings: int
    embedding_dim: int

    def _build(self, builder: Builder, x: Signal) -> Signal:
        rows = count(builder, "num_embeddings", self.num_embeddings)
        width = count(builder, "embedding_dim", self.embedding_dim)
        if any(x.name in node.output for node in builder.nodes):
            raise builder.refusal(
                f"takes indices, but is given the floats of {x.name!r}. Make it the first layer."
            )
        table = builder.weight("weight", (rows, width), builder.random.standard_normal)
        return builder.signal([*x.shape, width], "Gather", table, x.name)
