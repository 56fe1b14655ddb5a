"""Spreads memory over pages, since an adapter limits the size of what a shader can bind."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import TypeVar

from numpy.lib.array_utils import byte_bounds

from workbench.arrays import Array, round_up
from workbench.backends.gpu.codegen.elements import to_words, words_per
from workbench.backends.gpu.runtime.device import Device, Page, PageSpan
from workbench.compiler.views import Buffer, PackedWeights, View

Key = TypeVar("Key")

_ALIGNMENT = 16  # words
_WORTH_SHARING = 1 << 18  # words


def paged(device: Device, ranges: Mapping[Key, tuple[int, int]]) -> dict[Key, PageSpan]:
    """Memory for ranges of words, each a start and a count, of which none straddles two pages."""
    runs: list[tuple[int, list[Key]]] = []
    for key, (start, count) in sorted(ranges.items(), key=lambda item: item[1]):
        if not runs or start + count - runs[-1][0] > device.page_words:
            runs.append((start, []))
        runs[-1][1].append(key)
    spans = {}
    for first, keys in runs:
        page = device.allocate(max(sum(ranges[key]) for key in keys) - first)
        spans.update({key: PageSpan(page, ranges[key][0] - first, ranges[key][1]) for key in keys})
    return spans


def side_by_side(device: Device, counts: Mapping[Key, int]) -> dict[Key, PageSpan]:
    ranges, start = {}, 0
    for key, count in counts.items():
        ranges[key], start = (start, count), start + round_up(count, _ALIGNMENT)
    return paged(device, ranges)


def pages_of(spans: Iterable[PageSpan]) -> list[Page]:
    return list(dict.fromkeys(span.page for span in spans))


def upload_constants(
    device: Device, operands: Sequence[Sequence[Buffer]]
) -> dict[Buffer, PageSpan]:
    """Of those among the operands of each dispatch. A span starts at its array's first element.

    A large one gets a page that executables share, unless a dispatch would then bind too many.
    """
    identities = {x: _identity(x) for buffers in operands for x in buffers if x.is_known}
    distinct = {identity: buffer for buffer, identity in identities.items()}
    counts = {identity: _count(buffer) for identity, buffer in distinct.items()}
    large = {x for x, count in counts.items() if count >= _WORTH_SHARING}
    for buffers in operands:
        own = list(dict.fromkeys(identities[x] for x in buffers if identities.get(x) in large))
        large.difference_update(own[device.max_pages // 4 :])
    spans = side_by_side(device, {x: n for x, n in counts.items() if x not in large})
    for identity, (page, start, _) in spans.items():
        device.write(page, start, _words(distinct[identity]))
    for identity in large:
        if (shared := device.constants.get(identity)) is None:
            buffer, shared = distinct[identity], device.allocate(counts[identity])
            device.write(shared, 0, _words(buffer))
            shared.source = buffer.stored if isinstance(buffer, PackedWeights) else buffer.constant
            device.constants[identity] = shared
        spans[identity] = PageSpan(shared, 0, counts[identity])
    return {
        buffer: spans[x]._replace(start=spans[x].start + _before_first(buffer))
        for buffer, x in identities.items()
    }


def _identity(buffer: Buffer) -> Hashable:
    if isinstance(buffer, PackedWeights):
        codes, *others = buffer.stored
        digests = ((x.shape, blake2b(x.tobytes()).digest()) for x in others)
        return buffer.unpack, codes.ctypes.data, codes.dtype, codes.shape, codes.strides, *digests
    array = _array(buffer)
    return array.itemsize, *byte_bounds(array)


def _array(buffer: Buffer) -> Array:
    assert buffer.constant is not None
    return buffer.constant


def _count(buffer: Buffer) -> int:
    if isinstance(buffer, PackedWeights):
        return buffer.nbytes // 4
    low, high = byte_bounds(array := _array(buffer))
    return (high - low) // array.itemsize * words_per(array.dtype)


def _before_first(buffer: Buffer) -> int:
    """Words, of which an array that runs backward has some."""
    if isinstance(buffer, PackedWeights):
        return 0
    array = _array(buffer)
    return (buffer.address - byte_bounds(array)[0]) // array.itemsize * words_per(array.dtype)


def _words(buffer: Buffer) -> Array:
    """All memory between the array's ends, so that its strides stay right."""
    if isinstance(buffer, PackedWeights):
        return to_words(buffer.unpacked())
    low, high = byte_bounds(array := _array(buffer))
    whole = View(buffer, array.dtype, ((high - low) // array.itemsize,), (1,))
    return to_words(whole.array_at(low))
