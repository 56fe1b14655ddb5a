"""The exact statistics of a tensor of any size, taken a stretch at a time."""

import math
from collections.abc import Iterator

from workbench.analysis.distributions import Statistics, statistics
from workbench.analysis.tensors import SAMPLE_SIZE, Viewed, values_at


def totalling(tensor: Viewed) -> Iterator[Statistics | None]:
    """None after each stretch, so that the caller can give up, and at last the statistics."""
    parts: list[tuple[int, Statistics]] = []
    for start in range(0, tensor.size, SAMPLE_SIZE):
        values = values_at(tensor, slice(start, start + SAMPLE_SIZE))
        part = statistics(values)
        if finite := values.size - part.not_finite:
            parts.append((finite, part))
        yield None
    count = sum(size for size, _ in parts)
    shares = [(size / count, part) for size, part in parts]
    mean = math.fsum(share * part.mean for share, part in shares)
    spreads = (share**0.5 * math.hypot(part.deviation, part.mean - mean) for share, part in shares)
    yield Statistics(
        minimum=min((part.minimum for _, part in parts), default=0.0),
        maximum=max((part.maximum for _, part in parts), default=0.0),
        mean=mean,
        deviation=math.hypot(*spreads),
        zeros=sum(round(size * part.zeros) for size, part in parts) / (count or 1),
        not_finite=tensor.size - count,
    )
