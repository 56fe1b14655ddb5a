"""Decodes image files."""

from io import BytesIO

import numpy as np

from workbench.arrays import Array
from workbench.operators.registry import operator
from workbench.primitives.tensor import Tensor, constant

# Those of the specification. Some of Pillow's others would start outside programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"}


def _decode(content: bytes, mode: str) -> Array:
    from PIL import Image

    try:
        with Image.open(BytesIO(content), formats=_FORMATS) as image:
            if image.mode.startswith("I"):  # Pillow would clip 16-bit greys, not scale them
                greys = np.clip(np.asarray(image) >> 8, 0, 255).astype(np.uint8)
                return np.atleast_3d(np.asarray(Image.fromarray(greys).convert(mode)))
            return np.atleast_3d(np.asarray(image.convert(mode)))
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError):
        return np.zeros((0, 0, len(mode)), np.uint8)  # as the specification asks


@operator("ImageDecoder", since=20)
def image_decoder(stream: Tensor, *, pixel_format: str = "RGB") -> Tensor:
    if pixel_format not in _MODES:
        raise NotImplementedError(f"the pixel format {pixel_format!r}")
    pixels = _decode(stream.numpy().tobytes(), _MODES[pixel_format])
    return constant(pixels[..., ::-1] if pixel_format == "BGR" else pixels)
