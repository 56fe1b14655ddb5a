"""Datasets of images, which adapt to the model that they meet."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Self, TypeVar, cast

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, Array, is_integer
from workbench.data.classes import name_of, numbered
from workbench.data.dataset import Dataset, Provenance, no_labels, with_fields
from workbench.data.options import PRESETS, Options
from workbench.data.rows import Rows
from workbench.data.schema import Schema
from workbench.data.shapes import (
    ImageFormat,
    ImageLayout,
    arranged,
    image_layout,
    sample_fits,
    sized,
)
from workbench.errors import FileError
from workbench.graph.types import TensorType

_SUFFIXES = "avif bmp gif jfif jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp"
# These cannot be read, but passing over them would lose samples in silence.
_REFUSED_SUFFIXES = "arw cr2 dcm dng heic heif jp2 jxl nef"
IMAGE_SUFFIXES = {f".{suffix}" for suffix in [*_SUFFIXES.split(), *_REFUSED_SUFFIXES.split()]}
_PARTS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_KEPT_AS_BYTES_ABOVE = 1 << 26


def _as_fractions(pixels: Array) -> Array:
    fractions: Array = pixels.astype(FLOAT32) / np.iinfo(pixels.dtype).max
    return fractions


def shades(pixels: Array, declared: TensorType | None) -> Array:
    """From 0 to 1, unless the model takes integers. Many images are converted batch by batch."""
    if declared is not None and is_integer(declared.dtype):
        fits = pixels.dtype == np.uint8 or declared.dtype == np.uint16
        return pixels if fits else np.rint(pixels / np.float32(257)).astype(np.uint8)
    fractions = cast("Array", Rows(pixels, None, _as_fractions, are_shades=True))  # type: ignore[abstract]
    return fractions if pixels.size > _KEPT_AS_BYTES_ABOVE else np.asarray(fractions)


class Pictures(Dataset):
    """Images of one size, from an array."""

    def _feature_axis(self, count: int = 1) -> int | None:
        """A pixel that is almost always dark must not be blown up by a scale of its own."""
        return super()._feature_axis(count) if self.x.ndim == 4 else None

    def for_input(self, declared: TensorType, trained: ImageFormat | None) -> Self:
        return self if self.scaling else with_fields(self, x=arranged(self.x, declared))


class ImageFiles(Pictures):
    """Images that can be read again at another size."""

    paths: Array
    """The file of each sample."""
    crop: float
    _adapted: dict[tuple[TensorType, float], Array]

    @property
    def image_format(self) -> ImageFormat:
        return ImageFormat(self.x.shape[1:], self.crop)

    def _part(self, rows: Array) -> Self:
        return with_fields(super()._part(rows), paths=self.paths[rows], _adapted={})

    def for_input(self, declared: TensorType, trained: ImageFormat | None) -> Self:
        declared = declared if self.provenance.has_chosen_size else sized(declared, trained)
        crop = trained.crop if trained and not self.provenance.has_chosen_crop else self.crop
        if sample_fits(self.x.shape[1:], declared):
            if crop == self.crop and is_integer(declared.dtype) == is_integer(self.x.dtype):
                return self
            declared = sized(declared, self.image_format)
        if (declared, crop) not in self._adapted:
            layout = image_layout(declared)
            self._adapted[declared, crop] = _read(list(self.paths), declared, layout, crop)
        raw = with_fields(self, x=self._adapted[declared, crop], crop=crop, scaling=None)
        return _scaled(raw, self.scaling.mean, self.scaling.std) if self.scaling else raw


Files = TypeVar("Files", bound=ImageFiles)


def _scaled(raw: Files, mean: npt.ArrayLike, std: npt.ArrayLike) -> Files:
    """A model that takes integers scales them by itself."""
    if is_integer(raw.x.dtype):
        return raw
    layout = image_layout(TensorType(FLOAT32, raw.x.shape))
    if layout.channels == 1 or layout.order == "flat":
        mean, std = np.mean(np.asarray(mean)), np.mean(np.asarray(std))
    return raw.standardized(mean=mean, std=std)


def _read(
    paths: list[Path], declared: TensorType | None, layout: ImageLayout, crop: float
) -> Array:
    from workbench.data.images import read_images

    return shades(read_images(paths, layout, crop), declared)


def may_expect_imagenet(data: object, known: Schema, scores: tuple[object, ...] | None) -> bool:
    """Whether plain photos meet a model of 1,000 classes that does not say what it expects."""
    is_plain = isinstance(data, ImageFiles) and not data.provenance.has_chosen_crop
    return is_plain and scores == (1000,) and not (known.image or known.knows_scaling)


def _is_stray(name: str) -> bool:
    return name.startswith((".", "@eaDir")) or name in ("__MACOSX", "__pycache__")


def _images_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise FileError(f"Cannot read '{error.filename}': {error.strerror}.")

    def leads_back(link: Path) -> bool:
        """To a folder that it lies in, which would repeat for ever or mix the classes."""
        return link.is_symlink() and any(above.samefile(link) for above in link.absolute().parents)

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        kept = (name for name in folders if not _is_stray(name))
        folders[:] = sorted(name for name in kept if not leads_back(Path(parent, name)))
        for name in sorted(files):
            if not _is_stray(name) and Path(name).suffix.lower() in IMAGE_SUFFIXES:
                yield Path(parent, name).absolute()


def _by_class(folder: Path) -> dict[str, list[Path]]:
    """A folder without any images is no class."""
    subfolders = [sub for sub in sorted(folder.iterdir()) if sub.is_dir()]
    found = {sub.name: list(_images_under(sub)) for sub in subfolders if not _is_stray(sub.name)}
    found = {name: paths for name, paths in found.items() if paths}
    nested = [name for name, paths in found.items() if all(p.parent.name != name for p in paths)]
    if nested and (len(found) == 1 or {name.lower() for name in nested} & _PARTS):
        inner = next((name for name in nested if name.lower().startswith("train")), nested[0])
        raise FileError(
            f"The classes of '{folder}' seem to lie one level further down. Load such a folder, "
            f"as '{folder / inner}'."
        )
    return found


def load_images(
    source: Path, options: Options, declared: TensorType | None, trained: ImageFormat | None
) -> ImageFiles:
    """One image, a folder of them, or a folder with a sub-folder for each class."""
    groups = _by_class(source) if options.label != [] and source.is_dir() else {}
    paths = [path for group in groups.values() for path in group]
    paths = paths or (list(_images_under(source)) if source.is_dir() else [source.absolute()])
    if not paths:
        raise FileError(
            f"The folder '{source}' has no images. Give a folder with a sub-folder of images for "
            "each class, or the path of one file."
        )
    y, names = no_labels(len(paths)), None
    if groups:
        codes = np.repeat(np.arange(len(groups)), [len(group) for group in groups.values()])
        labels = [name_of(name) for name in groups]
        y, names = numbered(codes, labels, options.classes, lambda at: f"The image '{paths[at]}'")
    layout = image_layout(sized(declared, trained) if declared and not options.size else declared)
    if options.size:
        layout = layout._replace(height=options.size[0], width=options.size[1])
    crop = trained.crop if trained else 0
    if preset := PRESETS.get(options.preset or ""):
        height, width = layout.height or preset.side, layout.width or preset.side
        layout, crop = ImageLayout(layout.channels or 3, height, width, layout.order), preset.crop
    crop = crop if options.crop is None else float(options.crop)
    data = ImageFiles(_read(paths, declared, layout, crop), y, class_names=names)
    data.provenance = Provenance(
        has_chosen_size=options.size is not None,
        has_chosen_crop=bool(preset) or options.crop is not None,
    )
    data = with_fields(data, paths=np.array(paths, object), crop=crop, _adapted={})
    return _scaled(data, preset.mean, preset.std) if preset else data
