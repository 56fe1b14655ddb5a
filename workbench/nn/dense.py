"""Fully connected layers and look-up tables."""

from dataclasses import KW_ONLY, dataclass

from workbench.nn.layer import Layer, Network, Operand, Signal


def project(net: Network, x: Signal, units: int, *weights: Operand) -> Signal:
    """x @ weight.T + bias along the last axis."""
    *steps, features = x.shape
    if not steps:
        return net.signal([units], "Gemm", x, *weights, transB=1)
    rows = net.node("Reshape", x, net.integers("shape", [-1, features]))
    product = net.node("Gemm", rows, *weights, transB=1)
    shape = (*steps, units)
    return net.signal(shape, "Reshape", product, net.integers("shape", [-1, *shape]))


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer.

    It computes x @ weight.T + bias, with a weight of shape (units, features), as PyTorch exports
    it.

    On samples of shape (steps, features), it acts on each step.
    """

    units: int
    _: KW_ONLY
    bias: bool = True

    def build(self, net: Network, x: Signal) -> Signal:
        units = net.count("units", self.units)
        if len(x.shape) not in (1, 2):
            raise net.refusal(
                f"takes samples of shape (features,) or (steps, features), but they have shape "
                f"{x.shape}. Put Flatten() before it."
            )
        features = x.shape[-1]
        weights = [net.uniform("weight", (units, features), features)]
        if self.bias:
            weights.append(net.uniform("bias", (units,), features))
        return project(net, x, units, *weights)


@dataclass(frozen=True)
class Embedding(Layer):
    """Looks up a row for each index. It reads an input of the model, which becomes int64."""

    num_embeddings: int
    embedding_dim: int

    def build(self, net: Network, x: Signal) -> Signal:
        rows = net.count("num_embeddings", self.num_embeddings)
        width = net.count("embedding_dim", self.embedding_dim)
        if x.value.producer() is not None:
            raise net.refusal(
                f"takes indices, but is given the floats of {x.value.name!r}. Make it the first "
                "layer."
            )
        table = net.weight("weight", (rows, width), net.random.standard_normal)
        return net.signal([*x.shape, width], "Gather", table, x)
