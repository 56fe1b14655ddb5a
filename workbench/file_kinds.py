"""Tells from its content what a file is, so that saving replaces only its like."""

import re
import zipfile
from contextlib import suppress
from enum import StrEnum
from typing import BinaryIO

CHECKPOINT_FORMAT = "onnx-workbench-checkpoint"

_HEAD_BYTES = 4096
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit


class Kind(StrEnum):
    MODEL = "an ONNX model"
    CHECKPOINT = "a checkpoint in safetensors"
    ORT_CHECKPOINT = "an ONNX Runtime checkpoint"
    WEIGHTS = "weights in safetensors"
    NPY = "a .npy array"
    NPZ = "an .npz archive"
    XLSX = "a spreadsheet"
    ZIP = "a zip archive"
    JSON = "JSON"
    TEXT = "text"
    FOREIGN = "a file of another program"
    RAW = "binary data"


_SIGNATURES = {
    Kind.ORT_CHECKPOINT: rb"[^\t-~].{3}ODTC|.{3}\0ODTC",
    Kind.WEIGHTS: rb".{4}\0{4}\{",
    # The IR version, and the tag of another field of a ModelProto.
    Kind.MODEL: rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]",
    Kind.NPY: rb"\x93NUMPY",
    Kind.ZIP: rb"PK(\x03\x04|\x05\x06)",
    Kind.FOREIGN: rb"\x89PNG|\x89HDF|\xff\xd8\xff|\x1f\x8b\x08|%PDF|GGUF|.{4}(ORTM|TFL3)",
    Kind.JSON: rb'\s*(\{\s*["}]|\[\s*[\[{"\d\]])',
    Kind.TEXT: rb"\xff\xfe|\xfe\xff|[^\0-\x08\x0e-\x1a]+\Z",
}


def kind_of(file: BinaryIO) -> Kind | None:
    """None for an empty file. One that is cut short or damaged further on keeps its kind."""
    if not (head := file.read(_HEAD_BYTES)):
        return None
    kind = next((k for k, sign in _SIGNATURES.items() if re.match(sign, head, re.DOTALL)), Kind.RAW)
    if kind is Kind.WEIGHTS:
        file.seek(8)
        header = file.read(min(int.from_bytes(head[:8], "little"), _MAX_HEADER_BYTES))
        return Kind.CHECKPOINT if CHECKPOINT_FORMAT.encode() in header else kind
    if kind is Kind.ZIP:
        with suppress(zipfile.BadZipFile, ValueError), zipfile.ZipFile(file) as archive:
            if all(name.endswith(".npy") for name in archive.namelist()):
                return Kind.NPZ
            if "xl/workbook.xml" in archive.namelist():
                return Kind.XLSX
    return kind
