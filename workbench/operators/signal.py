"""Fourier transforms and mel filters. The windows run through the specification's own bodies."""

import numpy as np
import onnx_ir as ir

from workbench.operators.operands import optional_integers, present, require_table
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.fourier import Fourier
from workbench.primitives.indexing import gather
from workbench.primitives.movement import Embed, reshape, slice_along
from workbench.primitives.opaque import derived_from
from workbench.primitives.tensor import ShapeError, Tensor, constant, normalize_axis


def _scalar(tensor: Tensor | None, default: int | None = None) -> int:
    (value,) = optional_integers(tensor) or ([] if default is None else [default])
    return value


def _with_length(x: Tensor, axis: int, length: int) -> Tensor:
    """`x`, cut short or followed by zeros."""
    if length > x.shape[axis]:
        shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        return Embed(tuple(map(range, x.shape)), shape)(x)
    return slice_along(x, axis, range(length))


def _transform(x: Tensor, axis: int, length: int, *, inverse: bool, onesided: bool) -> Tensor:
    parts, bins = x.ndim - 1, length // 2 + 1
    if length < 1:
        raise ShapeError(f"a transform cannot have length {length}")
    if x.shape[parts] not in ((1 + inverse,) if onesided else (1, 2)):
        raise ShapeError(
            "the last axis must have size 1 for a real signal or 2 for a complex one, and only a "
            f"real signal has a one-sided spectrum, but the shape is {x.shape}"
        )
    y = ew.widen(x)
    if inverse and onesided:
        # Each bin stands for its mirror image too, unless it is its own.
        require_table(bins)
        copies = np.where(2 * np.arange(bins) % length, 2, 1).reshape(-1, *[1] * (parts - axis))
        y = _with_length(y, axis, bins) * constant(copies, y.dtype)
    y = Fourier(axis, inverse)(_with_length(_with_length(y, axis, length), parts, 2))
    if onesided:
        y = _with_length(y, parts, 1) if inverse else _with_length(y, axis, bins)
    return ew.cast(y, x.dtype)


@operator("DFT", since=17)
def dft_17(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    whole = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    size = _scalar(length, whole)
    return _transform(x, axis, size, inverse=bool(inverse), onesided=bool(onesided))


@operator("DFT", since=20)
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    return dft_17(x, length, axis=_scalar(axis, -2), inverse=inverse, onesided=onesided)


@operator("STFT", since=17)
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    if signal.ndim == 2:  # PyTorch leaves out the last axis of a real signal
        signal = reshape(signal, (*signal.shape, 1))
    _, samples, _ = signal.shape
    window, step = present(window), _scalar(frame_step)
    length = _scalar(frame_length, samples if window is None else window.size)
    if step < 1 or not 0 < length <= samples:
        raise ShapeError(f"{samples} samples hold no frames of {length}, {step} apart")
    require_table((samples - length) // step + 1, length)
    positions = np.arange(0, samples - length + 1, step)[:, None] + np.arange(length)
    frames = gather(ew.widen(signal), constant(positions), 1)
    if window is not None:
        frames *= reshape(ew.widen(window), (length, 1))
    spectra = _transform(frames, 2, length, inverse=False, onesided=bool(onesided))
    return ew.cast(spectra, signal.dtype)


@operator("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """The specification leaves open where the corners lie. These are ONNX Runtime's."""
    bands, length, rate = map(_scalar, (num_mel_bins, dft_length, sample_rate))
    edges = np.array([float(x.numpy().item()) for x in (lower_edge_hertz, upper_edge_hertz)])
    require_table(length // 2 + 1, bands + 2)
    bins = np.arange(length // 2 + 1)[:, None]
    if bands < 0 or rate < 1 or not 0 <= edges[0] <= edges[1] < len(bins) * rate / (length + 1):
        raise ValueError(f"the edges {edges.tolist()} lie outside the spectrum")
    lowest, highest = 2595 * np.log10(1 + edges / 700)
    mels = np.linspace(lowest, highest, bands + 2, endpoint=False)
    corners = np.floor((length + 1) * (700 * (10 ** (mels / 2595) - 1)) / rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    width = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    weights = np.maximum(width - np.abs(bins - peak), 0) / width
    dtype = ir.DataType(output_datatype).numpy()
    return derived_from(weights.astype(dtype), lower_edge_hertz, upper_edge_hertz)
