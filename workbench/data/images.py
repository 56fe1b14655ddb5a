"""Reads image files, at the size and in the order that a model wants."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from tqdm.auto import tqdm

from workbench.arrays import Array, DType
from workbench.data.rows import collected
from workbench.data.shapes import LUMA, ImageLayout
from workbench.errors import FileError
from workbench.limits import require_memory

MAX_PIXELS = 160_000_000  # just below where Pillow refuses
LARGEST_DEFAULT_SIDE = 512

# Not all that Pillow knows: it would hand PostScript to another program.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_ON_ITS_SIDE = (5, 6, 7, 8)  # EXIF orientations
_TIFF_WIDTH, _TIFF_HEIGHT = ExifTags.Base.ImageWidth, ExifTags.Base.ImageLength
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LIGHT = 230
_DECODED_AT_ONCE = 64
_WIDENING = np.full(1, 257, np.uint16)  # takes 255 to 65535
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = FileError(
        f"'{path}' has more than the limit of {MAX_PIXELS:,} pixels. Shrink it, or move it away."
    )
    try:
        formats = [name for name in _FORMATS if name in Image.OPEN]
        # Given a path, Pillow maps a plain TIFF into memory, and garbles one that lies on its side.
        with path.open("rb") as file, Image.open(file, formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is damaged, or of a kind that is not supported" if unknown else error
        raise FileError(
            f"Cannot read the image '{path}': {cause}. Save it as PNG or JPEG, or move it away."
        ) from None


def _completed(layout: ImageLayout, paths: Sequence[Path]) -> tuple[int, int, int]:
    """Channels, height and width. What the model leaves open follows most of the images."""
    channels, height, width = layout[:3]
    if channels and height and width:
        return channels, height, width
    sizes: Counter[tuple[int, int]] = Counter()
    grey = True
    for path in paths:
        with _opened(path) as image:
            # Some formats decode the whole image in order to find their EXIF data.
            require_memory(4 * image.width * image.height, f"The image '{path}'")
            turned = image.getexif().get(ExifTags.Base.Orientation) in _ON_ITS_SIDE
            tags = getattr(image, "tag_v2", None)  # a TIFF's `size` may be upright already
            stored = (tags[_TIFF_HEIGHT], tags[_TIFF_WIDTH]) if tags else image.size[::-1]
            sizes[stored[::-1] if turned else stored] += 1
            grey &= image.mode in _GREY_MODES
    usual = sizes.most_common(1)[0][0]
    shrinking = min(LARGEST_DEFAULT_SIDE / max(usual), 1)
    rows, columns = (max(round(side * shrinking), 1) for side in usual)
    return channels or (1 if grey else 3), height or rows, width or columns


def _resized(image: Image.Image, height: int, width: int, crop: float) -> Array:
    """A crop has the pixels of torchvision's Resize and CenterCrop, but takes one pass."""
    box = None
    if crop:
        zoom = max(int(height / crop) / image.height, int(width / crop) / image.width)
        across, down = (int(zoom * side + 1e-6) for side in image.size)
        left, top = round((across - width) / 2), round((down - height) / 2)
        box = (
            left * image.width / across,
            top * image.height / down,
            (left + width) * image.width / across,
            (top + height) * image.height / down,
        )
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, box))


def _decoded(path: Path, channels: int, height: int, width: int, crop: float) -> Array:
    """Of shape (height, width, channels): bytes, or uint16 if the file has more than 8 bits."""
    with _opened(path) as file:
        side = int(max(height, width) / min(crop or 1, 0.5))
        file.draft(None, (side, side))  # a JPEG then decodes at a fraction of its size
        require_memory(48 * file.width * file.height, f"The image '{path}'")
        if (fractions := _deep_fractions(file, path)) is not None:
            bands = (Image.fromarray(band) for band in _deep_bands(fractions, channels))
            shades = np.dstack([_resized(band, height, width, crop) for band in bands]).clip(0, 1)
            return np.asarray(np.rint(65535 * shades), np.uint16)
        image = ImageOps.exif_transpose(file)
        if channels < 4 and image.has_transparency_data:
            image = image.convert("RGBA")
            paper = "white" if _paper_for(np.asarray(image)) else "black"
            image = Image.alpha_composite(Image.new("RGBA", image.size, paper), image)
        image = image.convert(_MODES[channels])
        return _resized(image, height, width, crop).reshape(height, width, channels)


def _paper_for(rgba: Array) -> int:
    """What lies behind transparency: 1 for white, or 0 if the drawing would vanish on that."""
    alpha = rgba[..., 3]
    return int(alpha[rgba[..., :3].min(2) >= _LIGHT].sum() <= 0.9 * alpha.sum())


def _deep_fractions(file: Image.Image, path: Path) -> Array | None:
    """From 0 to 1, with a last axis of channels. None for an image of 8 bits."""
    if file.mode.startswith(("I", "F")):
        grey: Array = np.asarray(ImageOps.exif_transpose(file), np.float32)[..., None]
        grey = grey / (1 if file.mode == "F" else 65535)
        if not (grey.min() >= 0 and grey.max() <= 1):
            raise ValueError("its values are neither 16-bit nor from 0 to 1")
        return grey
    if not any(_DEEP_COLOUR.search(str(tile[3])) for tile in getattr(file, "tile", ())):
        return None
    # Pillow keeps only the high bytes of colours. Told the other byte order, it keeps the low ones.
    with _opened(path) as again:
        tiles: Any = again.tile  # type: ignore[attr-defined]
        tiles[:] = [_with_bytes_swapped(tile) for tile in tiles]
        low, high = (np.asarray(ImageOps.exif_transpose(x), np.float32) for x in (again, file))
    return (256 * high + low) / np.float32(65535)


def _with_bytes_swapped(tile: Any) -> Any:
    mode, *others = [tile[3]] if isinstance(tile[3], str) else tile[3]
    is_big = mode.endswith("B") or (mode.endswith("N") and sys.byteorder == "big")
    swapped = mode[:-1] + ("L" if is_big else "B")
    return getattr(tile, "_make", tuple)((*tile[:3], (swapped, *others) if others else swapped))


def _deep_bands(fractions: Array, channels: int) -> list[Array]:
    """What `convert` does for 8 bits, which is all that it knows."""
    colour = fractions[..., :3]
    alpha = fractions[..., 3:] if fractions.shape[2] == 4 else np.ones_like(colour[..., :1])
    if channels < 4 and fractions.shape[2] == 4:
        colour = colour * alpha + _paper_for(255 * fractions) * (1 - alpha)
    if channels == 1:
        return [colour @ LUMA if colour.shape[2] == 3 else colour[..., 0]]
    return [*(colour[..., band % colour.shape[2]] for band in range(3)), alpha[..., 0]][:channels]


class _HasMoreBitsError(Exception):
    """An image does not fit into bytes."""


def read_images(paths: Sequence[Path], layout: ImageLayout, crop: float) -> Array:
    """One image in each row: bytes, or uint16 if any has more than 8 bits."""
    Image.init()
    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as threads,
    ):
        channels, height, width = _completed(layout, paths)
        what = f"Holding {len(paths):,} images of {height} × {width} pixels (see size=)"
        require_memory(2 * min(len(paths), _DECODED_AT_ONCE) * channels * height * width, what)
        shape = {
            "chw": (channels, height, width),
            "hwc": (height, width, channels),
            "hw": (height, width),
            "flat": (channels * height * width,),
        }[layout.order]

        def decoded(path: Path) -> Array:
            image = _decoded(path, channels, height, width, crop)
            return (image if layout.order == "hwc" else image.transpose(2, 0, 1)).reshape(shape)

        def rows(dtype: DType) -> Iterator[Array]:
            with tqdm(
                desc="Reading images", total=len(paths), delay=2, leave=False, disable=None
            ) as bar:
                for start in range(0, len(paths), _DECODED_AT_ONCE):
                    for image in threads.map(decoded, paths[start : start + _DECODED_AT_ONCE]):
                        if image.itemsize > dtype.itemsize:
                            raise _HasMoreBitsError
                        yield image * _WIDENING if image.itemsize < dtype.itemsize else image
                        bar.update()

        narrow, wide = np.dtype(np.uint8), np.dtype(np.uint16)
        try:
            return collected(rows(narrow), (len(paths), *shape), narrow, what)
        except _HasMoreBitsError:
            return collected(rows(wide), (len(paths), *shape), wide, what)
