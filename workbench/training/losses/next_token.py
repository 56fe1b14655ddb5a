"""The loss of a language model: each position's logits are scored against the token after it."""

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.arrays import INT64, Array, is_integer
from workbench.errors import FeedError, LabelRangeError, ModelError
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import concatenate, full, slice_along
from workbench.primitives.tensor import Tensor
from workbench.sizes.arithmetic import span
from workbench.training.losses.classification import CrossEntropy, first_outside
from workbench.training.losses.loss import Loss, Mean

IGNORED = -100
"""The label of padding, and of a prompt that is left out."""
MASK = "attention_mask"

_PER_TOKEN = CrossEntropy(axis=-1, ignore_index=IGNORED)


@dataclass(frozen=True, kw_only=True)
class NextToken(Loss):
    """The labels have the shape of the token ids, and are not shifted."""

    labels_dtype = INT64

    @property
    def has_own_weights(self) -> bool:
        return True

    def check_labels(self, output: Tensor, labels: Tensor, all_labels: Array) -> None:
        if outlier := first_outside(all_labels, output.shape[-1] - 1, IGNORED):
            raise LabelRangeError(
                f"{outlier} Use the model's own tokenizer, and mark what does not count with "
                f"{IGNORED}."
            )

    def value(self, output: Tensor, labels: Tensor) -> Mean:
        return _PER_TOKEN.value(output, _following(output, labels))

    def metrics(self, output: Tensor, labels: Tensor) -> dict[str, Mean]:
        """The perplexity is still its logarithm, which is a mean over batches."""
        following = _following(output, labels)
        logarithm = _PER_TOKEN.value(output, following)
        return {"perplexity": logarithm, **_PER_TOKEN.metrics(output, following)}


def _following(logits: Tensor, labels: Tensor) -> Tensor:
    """Moving the labels back leaves the logits, which are far larger, where they are."""
    if logits.ndim != 3:
        raise ModelError(
            "next_token needs logits of shape (batch, tokens, vocabulary), but the model gives "
            f"{logits.shape}. For one class per sample, pass loss='cross_entropy'."
        )
    if labels.shape != logits.shape[:2]:
        raise FeedError(
            f"next_token needs a label for each position of the logits, {logits.shape[:2]}, but "
            f"has {labels.shape}. Give them the shape of the token ids: the loss shifts them."
        )
    batch, tokens = labels.shape
    if tokens < 2:
        raise FeedError("One token has no next one. Feed texts of at least two tokens.")
    return concatenate([_from(labels, 1), full((batch, 1), IGNORED, INT64)], 1)


def _from(x: Tensor, start: int) -> Tensor:
    return slice_along(x, 1, span(start, x.shape[1]))


def logits_of(graph: Graph) -> str:
    """A decoder's other outputs are its cache, which has four axes or more."""
    if "logits" in graph.outputs:
        return "logits"
    shapes = {name: getattr(kind, "shape", None) for name, kind in graph.outputs.items()}
    fitting = (name for name, shape in shapes.items() if shape is None or len(shape) == 3)
    return next(fitting, graph.classifier.scores)


def token_input(inputs: Mapping[str, object]) -> str | None:
    """The input that takes the token ids, if its name or its type tells."""
    if "input_ids" in inputs:
        return "input_ids"
    integers = [
        name
        for name, kind in inputs.items()
        if isinstance(kind, TensorType)
        and is_integer(kind.dtype)
        and (kind.shape is None or len(kind.shape) == 2)
        and name not in (MASK, "position_ids", "token_type_ids")
    ]
    return integers[0] if len(integers) == 1 else None


def own_labels(ids: Tensor, mask: Tensor | None) -> Tensor:
    """The token ids. Padding is not predicted, and nothing is predicted from padding."""
    ids = ew.cast(ids, INT64)
    if mask is None or ids.ndim != 2 or ids.shape[1] < 2:
        return ids
    if mask.ndim != 2 or mask.shape[0] != ids.shape[0] or mask.shape[1] < ids.shape[1]:
        raise FeedError(
            f"{MASK!r} has shape {mask.shape}, so it does not tell which of the token ids "
            f"{ids.shape} are padding. Feed 'labels' too, with {IGNORED} for padding."
        )
    is_real = ew.cast(_from(mask, mask.shape[1] - ids.shape[1]), INT64)  # a cache's part is first
    before = slice_along(is_real, 1, span(ids.shape[1] - 1))
    follows_real = concatenate([full((ids.shape[0], 1), 0, INT64), before], 1)
    return ew.where(ew.equal(is_real * follows_real, 0), IGNORED, ids)
