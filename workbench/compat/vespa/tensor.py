"""Vespa's tensors."""

from __future__ import annotations

import numpy as np

from workbench.arrays import Array, frozen_copy
from workbench.compat.vespa.literals import Cells, print_addressed, print_nested, read_literal
from workbench.compat.vespa.types import TensorType, is_bound, is_sparse, names_of
from workbench.errors import ArgumentError

_TOLERANCE = 1e-4
_MAX_CELLS_SHOWN = 1000


class Tensor:
    """An immutable tensor with named dimensions. Made by `parse`, and printed by `str`.

    Two are equal if they have the same dimension names and cells, to within less than 1e-4.
    """

    def __init__(self, tensor_type: TensorType, content: Array | Cells) -> None:
        if not isinstance(tensor_type, TensorType):
            raise ArgumentError("A Tensor is not made directly. Use Tensor.parse(literal).")
        self._type = tensor_type
        self._addresses = None
        if isinstance(content, dict):
            self._addresses = sorted(content)
            content = np.array([content[labels] for labels in self._addresses])
        # As in Vespa, int8 and bfloat16 cells are held as float32, neither wrapped nor rounded.
        dtype = np.float64 if tensor_type.cell_type == "double" else np.float32
        with np.errstate(over="ignore", invalid="ignore"):
            self._values = frozen_copy(content.astype(dtype))

    @classmethod
    def parse(cls, literal: str) -> Tensor:
        """Reads a literal such as `tensor<float>(x[2],y[2]):[[1, 2], [3, 4]]`."""
        return cls(*read_literal(literal))

    @property
    def type(self) -> TensorType:
        """Its `TensorType`."""
        return self._type

    def numpy(self) -> Array:
        """The cells, read-only, with an axis for each dimension in sorted order."""
        if is_sparse(self.type.dimensions):
            raise ArgumentError(
                f"{self.type} has mapped dimensions, so it is no array. Use indexed ones: x[3]."
            )
        return self._values

    def _labels(self) -> list[tuple[str, ...]]:
        """The address of each value."""
        if self._addresses is not None:
            return self._addresses
        return [tuple(map(str, index)) for index in np.ndindex(self._values.shape)]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tensor):
            return NotImplemented
        ours, theirs = self._values, other._values
        same_names = names_of(self.type.dimensions) == names_of(other.type.dimensions)
        if not same_names or ours.size != theirs.size:
            return False
        if self._addresses is not None or other._addresses is not None:
            positions = {labels: index for index, labels in enumerate(other._labels())}
            if positions.keys() != set(self._labels()):
                return False
            ours, theirs = ours.ravel(), theirs.take([positions[at] for at in self._labels()])
        if ours.shape != theirs.shape:
            return False
        with np.errstate(over="ignore", invalid="ignore"):
            close = np.abs(np.subtract(ours, theirs, dtype=np.float64)) < _TOLERANCE
        return bool(np.all(close | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))))

    def __str__(self) -> str:
        dimensions, cell_type = self.type.dimensions, self.type.cell_type
        if dimensions and is_bound(dimensions):
            return f"{self.type}:{print_nested(self._values, cell_type)}"
        cells = print_addressed(names_of(dimensions), self._labels(), self._values, cell_type)
        return f"{self.type}:{cells}"

    def __repr__(self) -> str:
        size = self._values.size
        return str(self) if size <= _MAX_CELLS_SHOWN else f"{self.type} with {size:,} cells"
