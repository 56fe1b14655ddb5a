"""How much arithmetic each node does.

It is counted on the trace, primitive by primitive. So no operator needs a formula of its own, and
a loop or a function counts all that it runs.
"""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import Array
from workbench.engine.probing import free_sizes, made_up_feeds
from workbench.engine.pytree import leaves, map_leaves
from workbench.engine.support import nodes_to_run
from workbench.engine.walk import Scope
from workbench.errors import WorkbenchError
from workbench.graph.graph import Graph
from workbench.model.feeds import Feeds
from workbench.model.forward import signature_for
from workbench.primitives.convolution import Convolve, ConvolveBack
from workbench.primitives.differentiation import watch
from workbench.primitives.elementwise import Ufunc, Where
from workbench.primitives.linear import Matmul
from workbench.primitives.pooling import Pool
from workbench.primitives.quantization.products import IntegerProduct
from workbench.primitives.reductions import Reduction
from workbench.primitives.scans import Scan
from workbench.primitives.softmax import CrossEntropy, LogSoftmax, Softmax
from workbench.primitives.tensor import Tensor, ValueNeeded, ancestry, constant
from workbench.primitives.windows import tap_counts

_SOFTMAX_PASSES = 5  # maximum, subtraction, exponential, sum and division


def node_flops(graph: Graph, feeds: Feeds) -> dict[str, int]:
    """By node, for one forward pass of these feeds. Feeds that are no inputs are ignored.

    A multiply-add counts as two, and any other function of an element as one. Moving data counts
    nothing, nor does work on constants, which is done once.
    """
    graph.check_files()
    extra = [name for name in feeds if name not in graph.values] if isinstance(feeds, dict) else []
    signature = signature_for(graph, graph.outputs, extra)
    arrays = signature.convert(feeds)

    def count(as_tensor: Callable[[Array], Tensor]) -> dict[str, int]:
        given = {name: map_leaves(as_tensor, x, np.ndarray) for name, x in arrays.items()}
        signature.check_shapes(given)
        return _count(graph, given)

    try:
        return count(lambda x: Tensor(x.shape, x.dtype))
    except ValueNeeded:  # the work depends on the values, so it has to be done
        return count(lambda x: watch(constant(x)))


def example_feeds(graph: Graph) -> dict[str, Array]:
    """One made-up sample, with the smallest usual size for free axes at which the graph runs."""
    *smaller, largest = free_sizes(graph)
    for free in smaller:
        try:
            node_flops(graph, feeds := made_up_feeds(graph, free))
        except WorkbenchError:
            continue
        return feeds
    return made_up_feeds(graph, largest)


def _count(graph: Graph, given: Mapping[str, Any]) -> dict[str, int]:
    scope = Scope.of(graph, given)
    flops = dict.fromkeys(graph.node_ids.values(), 0)
    counted: set[Tensor] = set()
    for node in nodes_to_run(graph, graph.outputs):
        scope.run(node, name := graph.node_ids[node])
        results = leaves([scope.values.get(value) for value in node.outputs], Tensor)
        fresh = set(ancestry(results, stop=counted.__contains__)) - counted
        flops[name] = sum(map(_operations, fresh))
        counted |= fresh
    return flops


def _operations(result: Tensor) -> int:
    if result.origin is None:
        return 0
    primitive, inputs = result.origin
    match primitive:
        case Matmul() | IntegerProduct(Matmul()):
            return 2 * result.size * inputs[0].shape[-1]
        case Convolve() | IntegerProduct():
            return 2 * result.size * prod(inputs[-1].shape[1:])
        case ConvolveBack():
            return 2 * inputs[0].size * prod(inputs[1].shape[1:])
        case Pool():
            return result.size * prod(tap_counts(primitive.window))
        case Softmax() | LogSoftmax() | CrossEntropy():
            return _SOFTMAX_PASSES * inputs[0].size
        case Reduction() | Scan():
            return inputs[0].size
        case Ufunc() | Where():
            return result.size
    return 0
