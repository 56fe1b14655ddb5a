"""Reads image files, at the size and in the order that a model wants."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from workbench.arrays import Array
from workbench.data.shapes import ImageLayout
from workbench.errors import FileError
from workbench.limits import require_memory

MAX_PIXELS = 160_000_000  # just below where Pillow refuses
LARGEST_DEFAULT_SIDE = 512

# Not all that Pillow knows: it would hand PostScript to another program.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_ON_ITS_SIDE = (5, 6, 7, 8)  # EXIF orientations


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = FileError(
        f"'{path}' has more than the limit of {MAX_PIXELS:,} pixels. Shrink it, or move it away."
    )
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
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
            sizes[image.size if turned else (image.height, image.width)] += 1
            grey &= image.mode in _GREY_MODES
    usual = sizes.most_common(1)[0][0]
    shrinking = min(LARGEST_DEFAULT_SIDE / max(usual), 1)
    rows, columns = (max(round(side * shrinking), 1) for side in usual)
    return channels or (1 if grey else 3), height or rows, width or columns


def _decoded(path: Path, channels: int, height: int, width: int) -> Array:
    """Bytes, of shape (height, width, channels)."""
    with _opened(path) as file:
        side = 2 * max(height, width)
        file.draft(None, (side, side))  # a JPEG then decodes at a fraction of its size
        require_memory(16 * file.width * file.height, f"The image '{path}'")
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255, not scale them
            shades = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
            if not (shades.min() >= 0 and shades.max() <= 1):
                raise ValueError("its values are neither 16-bit nor from 0 to 1")
            image = Image.fromarray(np.rint(255 * shades).astype(np.uint8))
        if channels < 4 and image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(height, width, channels)


def read_images(paths: Sequence[Path], layout: ImageLayout) -> Array:
    """Bytes, with one image in each row."""
    Image.init()
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        channels, height, width = _completed(layout, paths)
        require_memory(
            len(paths) * channels * height * width,
            f"Holding {len(paths):,} images of {height} × {width} pixels (see size=)",
        )
        last = layout.order == "hwc"
        shape = (height, width, channels) if last else (channels, height, width)
        pixels = np.empty((len(paths), *shape), np.uint8)

        def read(row: int) -> None:
            image = _decoded(paths[row], channels, height, width)
            pixels[row] = image if last else image.transpose(2, 0, 1)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as threads:
            list(threads.map(read, range(len(paths))))
    if layout.order == "flat":
        return pixels.reshape(len(paths), -1)
    return pixels[:, 0] if layout.order == "hw" else pixels
