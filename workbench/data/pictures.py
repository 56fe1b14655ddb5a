"""Datasets of images, which adapt to the model that they meet."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from workbench.arrays import FLOAT32, Array, Shape, is_integer
from workbench.data.classes import Classes, name_of, numbered
from workbench.data.dataset import Dataset, Provenance, no_labels, with_fields
from workbench.data.rows import deferred
from workbench.data.shapes import arranged, image_layout, sample_fits
from workbench.errors import FileError
from workbench.graph.types import TensorType

_SUFFIXES = "avif bmp gif jfif jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp"
# These cannot be read, but passing over them would lose samples in silence.
_REFUSED_SUFFIXES = "arw cr2 dcm dng heic heif jp2 jxl nef"
IMAGE_SUFFIXES = {f".{suffix}" for suffix in [*_SUFFIXES.split(), *_REFUSED_SUFFIXES.split()]}
_PARTS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_KEPT_AS_BYTES_ABOVE = 1 << 28


def _as_fractions(pixels: Array) -> Array:
    fractions: Array = pixels.astype(FLOAT32) / np.iinfo(pixels.dtype).max
    return fractions


def shades(pixels: Array, declared: TensorType | None) -> Array:
    """From 0 to 1, unless the model takes integers. Many images are converted batch by batch."""
    if declared is not None and is_integer(declared.dtype):
        fits = pixels.dtype == np.uint8 or declared.dtype == np.uint16
        return pixels if fits else np.rint(pixels / np.float32(257)).astype(np.uint8)
    fractions = deferred(pixels, change=_as_fractions)
    return fractions if pixels.size > _KEPT_AS_BYTES_ABOVE else np.asarray(fractions)


class Pictures(Dataset):
    """Images of one size, from an array."""

    def _feature_axis(self, count: int = 1) -> int | None:
        """A pixel that is almost always dark must not be blown up by a scale of its own."""
        return super()._feature_axis(count) if self.x.ndim == 4 else None

    def for_input(self, declared: TensorType) -> Self:
        return self if self.scaling else with_fields(self, x=arranged(self.x, declared))


class ImageFiles(Pictures):
    """Images that can be read again at another size."""

    paths: Array
    """The file of each sample."""
    _adapted: dict[TensorType, Array]

    @property
    def image_shape(self) -> Shape:
        return self.x.shape[1:]

    def _part(self, rows: Array) -> Self:
        return with_fields(super()._part(rows), paths=self.paths[rows], _adapted={})

    def for_input(self, declared: TensorType) -> Self:
        fits = sample_fits(self.x.shape[1:], declared)
        if fits and is_integer(declared.dtype) == is_integer(self.x.dtype):
            return self
        if declared not in self._adapted:
            self._adapted[declared] = _read(list(self.paths), declared, None)
        raw = with_fields(self, x=self._adapted[declared], scaling=None)
        if self.scaling is None:
            return raw
        mean, std = self.scaling.mean, self.scaling.std
        if image_layout(declared).channels == 1:
            mean, std = mean.mean(), std.mean()
        return raw.standardized(mean=mean, std=std)


def _read(paths: list[Path], declared: TensorType | None, size: tuple[int, int] | None) -> Array:
    from workbench.data.images import read_images

    layout = image_layout(declared)
    if size is not None:
        layout = layout._replace(height=size[0], width=size[1])
    return shades(read_images(paths, layout), declared)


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
    source: Path,
    declared: TensorType | None,
    size: tuple[int, int] | None,
    classes: Classes,
    labelled: bool,
) -> ImageFiles:
    """One image, a folder of them, or a folder with a sub-folder for each class."""
    groups = _by_class(source) if labelled and source.is_dir() else {}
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
        y, names = numbered(codes, labels, classes, lambda at: f"The image '{paths[at]}'")
    data = ImageFiles(_read(paths, declared, size), y, class_names=names)
    data.provenance = Provenance(has_chosen_size=size is not None)
    return with_fields(data, paths=np.array(paths, object), _adapted={})
