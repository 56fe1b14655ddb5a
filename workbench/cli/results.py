"""Writes a model's outputs as a table, as arrays or as JSON."""

import csv
import io
import zipfile
from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np

from workbench.arrays import Array, is_float, widened
from workbench.cli.reporting import as_json
from workbench.data.classes import is_number
from workbench.errors import FileError, quoted
from workbench.file_kinds import Kind
from workbench.files import replacing

FORMATS = {
    ".csv": Kind.TEXT,
    ".tsv": Kind.TEXT,
    ".xlsx": Kind.XLSX,
    ".npy": Kind.NPY,
    ".npz": Kind.NPZ,
    ".json": Kind.JSON,
}
PREDICTION, FILE, ROW = "prediction", "file", "row"

_XLSX_ROWS, _XLSX_COLUMNS = 1_048_575, 16_384
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_results(results: Mapping[str, Any], class_names: list[str] | None, path: Path) -> None:
    suffix = path.suffix.lower()
    with replacing(path, FORMATS[suffix]) as file:
        if suffix == ".json":
            file.write(as_json(dict(results)).encode())
        elif suffix == ".xlsx":
            _write_xlsx(columns_of(results, class_names), file)
        elif suffix in (".csv", ".tsv"):
            text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
            write_text(columns_of(results, class_names), text, "," if suffix == ".csv" else "\t")
            text.detach()
        else:
            _write_arrays(results, file, single=suffix == ".npy")


def _array(name: str, value: Any) -> Array:
    if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
        return np.array([list(row.values()) for row in value])  # ZipMap's, in the classes' order
    if not isinstance(value, np.ndarray):
        raise FileError(f"The output {name!r} is no tensor. Use --json, or write a .json file.")
    return value.astype(str) if value.dtype.hasobject else widened(value)


def _write_arrays(results: Mapping[str, Any], file: BinaryIO, single: bool) -> None:
    if not single:  # numpy.savez would mistake an output named "file" for its own argument
        with zipfile.ZipFile(file, "w") as archive:
            for name, value in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _array(name, value))
        return
    outputs = [name for name in results if name not in (PREDICTION, FILE, ROW)] or list(results)
    if len(outputs) > 1:
        raise FileError(
            f"A .npy file holds one array, but the outputs are {quoted(outputs)}. Choose one with "
            "--output, or write an .npz file."
        )
    np.save(file, _array(outputs[0], results[outputs[0]]))


def columns_of(results: Mapping[str, Any], class_names: list[str] | None) -> dict[str, Array]:
    """One row per sample, and one column for each number that it got."""
    arrays = {name: np.atleast_1d(_array(name, value)) for name, value in results.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise FileError(
            f"The outputs {shapes} do not make one table. Choose one with --output, or use --json "
            "or an .npz file."
        )
    columns = {}
    for name, array in arrays.items():
        flat = array.reshape(len(array), prod(array.shape[1:]))
        parts = class_names if array.shape[1:] == (len(class_names or ()),) else None
        for index, column in enumerate(flat.T):
            part = parts[index] if parts else index
            columns[name if flat.shape[1] == 1 else f"{name}[{part}]"] = column
    return columns


def _inert(text: str) -> str:
    """A spreadsheet would run a cell such as =A1. With an apostrophe it stays text."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and not is_number(text) else text


def write_text(columns: Mapping[str, Array], file: TextIO, delimiter: str) -> None:
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    cells = (map(_inert if x.dtype.kind == "U" else str, x) for x in columns.values())
    writer.writerows(zip(*cells, strict=True))


def _write_xlsx(columns: Mapping[str, Array], file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(columns) > _XLSX_COLUMNS or any(len(x) > _XLSX_ROWS for x in columns.values()):
        raise FileError("The results do not fit on a sheet. Write a .csv or .npz file.")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Results")

    def text_cell(text: str) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", text))
        cell.data_type = "s"  # openpyxl takes what begins with = for a formula
        return cell

    def cells(column: Array) -> Iterator[Any]:
        for value in column:
            if column.dtype.kind == "U" or not np.isfinite(value):
                yield text_cell(str(value))
            else:
                yield float(str(value)) if is_float(column.dtype) else value.item()

    sheet.append([text_cell(name) for name in columns])
    for row in zip(*map(cells, columns.values()), strict=True):
        sheet.append(row)
    workbook.save(file)
