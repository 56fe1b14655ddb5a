"""Explains, before the first step, why data does not suit a model."""

from collections.abc import Sequence

from workbench.arrays import Array, convert, is_float
from workbench.data.dataset import require_numbers
from workbench.data.rows import chunks
from workbench.data.shapes import arranged, sample_fits
from workbench.errors import FeedError, quoted
from workbench.graph.types import TensorType, format_shape


def require_features(x: Array, declared: TensorType, names: Sequence[str] | None) -> None:
    """For the faults of a whole dataset. The signature words those of a single array."""
    if declared.shape is None or sample_fits(x.shape[1:], declared):
        return
    sample, fitting = x.shape[1:], arranged(x[:1], declared).shape[1:]
    if fitting != sample:
        moved = len(sample) == len(declared.shape) - 1 == 3
        way = f"x.reshape({', '.join(map(str, (-1, *fitting)))})"
        if moved and sample_fits((sample[2], *sample[:2]), declared):
            way = "x.transpose(0, 3, 1, 2), which moves the channels forward"
        elif moved:
            way = "x.transpose(0, 2, 3, 1), which moves the channels to the end"
        raise FeedError(
            f"The data has shape {x.shape}, but the model takes {format_shape(declared.shape)}. "
            f"Pass model= to workbench.data.load, or use {way}."
        )
    if x.ndim == len(declared.shape) == 2 and isinstance(wanted := declared.shape[1], int):
        way_out = (
            "Leave out those that are no features, such as an id, with ignore=[...]"
            if names and x.shape[1] > wanted
            else "Check that the data is meant for this model"
        )
        raise FeedError(
            f"The data has {x.shape[1]} features{f' ({quoted(names)})' if names else ''}, but the "
            f"model takes {wanted}, as {format_shape(declared.shape)}. {way_out}."
        )


def require_convertible(x: Array, declared: object, what: str) -> None:
    """A value that the input's type cannot hold would otherwise show in mid-epoch."""
    if not isinstance(declared, TensorType) or x.dtype == declared.dtype:
        return
    if x.dtype.kind in "biu" and is_float(declared.dtype) and declared.dtype.itemsize >= 4:
        return
    for start, chunk in chunks(x):
        convert(chunk, declared.dtype, f"{what}, from row {start} on," if start else what)


def require_labels(y: Array, declared: object, what: str) -> None:
    require_numbers(y, what)
    try:
        require_convertible(y, declared, what)
    except FeedError as error:
        if is_float(y.dtype) and isinstance(declared, TensorType) and not is_float(declared.dtype):
            raise FeedError(f"{error} If they are amounts, not classes, pass loss='mse'.") from None
        raise
