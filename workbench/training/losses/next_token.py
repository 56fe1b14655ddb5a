"""The loss of a language model: each position's logits are scored against the token after it."""

from dataclasses import dataclass

from workbench.arrays import INT64, Array
from workbench.data.text.texts import IGNORED
from workbench.errors import FeedError, LabelRangeError, ModelError
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import concatenate, full
from workbench.primitives.tensor import Tensor
from workbench.training.losses.classification import CrossEntropy, first_outside
from workbench.training.losses.loss import SAMPLE_WEIGHT, Loss, Mean, Named

MASK = "attention_mask"

_PER_TOKEN = CrossEntropy(axis=-1, ignore_index=IGNORED)


@dataclass(frozen=True, kw_only=True)
class NextToken(Loss):
    """The labels have the shape of the token ids, and are not shifted."""

    labels_dtype = INT64
    metric_names = ("accuracy", "perplexity")

    @property
    def has_own_weights(self) -> bool:
        return True

    def check_labels(self, output: Tensor, labels: Tensor, all_labels: Array) -> None:
        if outlier := first_outside(all_labels, output.shape[-1] - 1, IGNORED):
            raise LabelRangeError(
                f"{outlier} Use the model's own tokenizer, and mark what does not count with "
                f"{IGNORED}."
            )

    def value(self, output: Tensor, labels: Tensor, named: Named) -> Mean:
        following, weights = _following(output, labels), named.get(SAMPLE_WEIGHT)
        if weights is not None and weights.shape == labels.shape:
            named = {SAMPLE_WEIGHT: _moved_back(weights, 0)}
        return _PER_TOKEN.value(output, following, named)

    def metrics(self, output: Tensor, labels: Tensor) -> dict[str, Mean]:
        """The perplexity is still its logarithm, which is a mean over batches."""
        following = _following(output, labels)
        logarithm = _PER_TOKEN.value(output, following, {})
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
    if labels.shape[1] < 2:
        raise FeedError("One token has no next one. Feed texts of at least two tokens.")
    return _moved_back(labels, IGNORED)


def _moved_back(x: Tensor, last: int) -> Tensor:
    return concatenate([x[:, 1:], full((x.shape[0], 1), last, x.dtype)], 1)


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
    is_real = ew.cast(mask[:, mask.shape[1] - ids.shape[1] :], INT64)  # a cache's part is first
    follows_real = concatenate([full((ids.shape[0], 1), 0, INT64), is_real[:, :-1]], 1)
    return ew.where(ew.equal(is_real * follows_real, 0), IGNORED, ids)
