"""Tells a model that predicts the next token from other models that take tokens."""

from weakref import WeakKeyDictionary

import numpy as np

from workbench.data.text.tokenizer import Tokenizer
from workbench.engine.probing import trace
from workbench.engine.support import unsupported_nodes
from workbench.graph.contents import values_by_name
from workbench.graph.graph import Graph
from workbench.graph.tokens import TokenInputs, logits_of
from workbench.graph.types import shape_of
from workbench.primitives.tensor import constant

_causal: WeakKeyDictionary[Graph, bool] = WeakKeyDictionary()


def is_language_model(graph: Graph, tokenizer: Tokenizer) -> bool:
    """Whether it scores the whole vocabulary at each token, without seeing the later ones."""
    name = logits_of(graph)
    shape = shape_of(graph.values[name])
    if shape is None or not isinstance(shape[-1], int):
        shape = shape_of(values_by_name(graph.typed.graph)[name])
    if shape is None or len(shape) != 3:
        return False
    if isinstance(shape[-1], int) and shape[-1] < tokenizer.compiled.get_vocab_size():
        return False
    inputs = TokenInputs.of(graph, [name])
    if not inputs.named("cache") and graph not in _causal and not unsupported_nodes(graph.ir):
        _causal[graph] = _is_causal(graph, inputs, name)
    return _causal.get(graph, True)


def _is_causal(graph: Graph, inputs: TokenInputs, name: str) -> bool:
    """BERT scores the vocabulary too, but would read the next token off its own input."""
    ramp, firsts = np.arange(inputs.length or 2), []
    for later in (1, 2):
        rows = {"ids": np.where(ramp, later, 1), "positions": ramp, "types": 0 * ramp}
        feeds = {}
        for feed, role in inputs.roles.items():
            batch = np.tile(rows.get(role, np.ones_like(ramp)), (graph.batch_axes.size or 1, 1))
            feeds[feed] = constant(batch.astype(inputs.declared[feed].dtype))
        logits = trace(graph, feeds, [name], eagerly=True).read(graph.values[name])
        firsts.append(logits.value[0, 0])
    return np.allclose(firsts[0], firsts[1], rtol=1e-3, atol=1e-3)
