"""How a model is made to suit the classes of the form's data, and which part of it trains."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from workbench.data.dataset import Dataset, with_fields
from workbench.data.owners import expected_schema, graph_of
from workbench.data.schema import Schema
from workbench.graph.nodes import values_read
from workbench.model.model import Model
from workbench.training.losses.choice import scores_per_sample

LORA_RANK = 8
PARTS = {"all": "All weights", "head": "The last layer", "lora": "LoRA adapters"}


class HeadOffer(NamedTuple):
    classes: int
    reason: str
    advised: bool
    """Not where the data merely lacks some of the classes that the model knows."""


def with_own_classes(data: Dataset) -> Dataset:
    """Without the model's classes of which it has no sample. Only their names count here."""
    if not data.class_names or data.y.ndim != 1:
        return data
    used = np.isin(np.arange(len(data.class_names)), data.y)
    return with_fields(data, class_names=list(compress(data.class_names, used)))


def head_offer(model: Model, data: Dataset) -> HeadOffer | None:
    """None if the model's last layer suits it."""
    scores, known, names = scores_per_sample(graph_of(model)), model.class_names, data.class_names
    if data.y.ndim != 1 or data.y.dtype.kind not in "iu" or (scores == () and not names):
        return None
    if not names and data.y.min() != 0:  # names, not class numbers, unless that box is ticked
        return None
    count = len(names) if names else int(data.y.max()) + 1
    outputs = 2 if scores == () else scores[0] if scores and len(scores) == 1 else None
    if names and known:
        if new := expected_schema(model).new_among(Schema.of(data).classes):
            reason = f"The model does not know {len(new)} of the data's {count} classes."
            return HeadOffer(count, reason, True)
        reason = f"The data has only {count} of the model's {len(known)} classes."
        return HeadOffer(count, reason, False) if count < len(known) else None
    if count == outputs or not (names or outputs) or (known and all(map(str.isdigit, known))):
        return None
    has = f"scores {outputs} classes" if isinstance(outputs, int) else "gives features"
    return HeadOffer(count, f"The model {has}, and the data has {count} classes.", count > 1)


def last_layer(model: Model) -> list[str]:
    """The last matrix or kernel, and the weights that come after it."""
    graph, names = graph_of(model), list[str]()
    for node in reversed(graph.needed_for([graph.classifier.scores])[0]):
        own = [x.name or "" for x in values_read(node) if x.name in graph.trained_by_default]
        names += own
        if any(sum(size > 1 for size in graph.parameters[name].shape) > 1 for name in own):
            break
        if own and node.op_type in ("Conv", "Gemm", "MatMul"):
            break
    return names
