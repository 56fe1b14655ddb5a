"""Opens any file that holds weights, by its content and not by its name. Never a pickle."""

import zipfile
import zlib
from collections.abc import Mapping
from io import BytesIO

import numpy as np

from workbench.arrays import Array
from workbench.checkpoints.ort_format import OrtCheckpoint, is_ort_checkpoint, read_ort_checkpoint
from workbench.checkpoints.safetensors_format import is_safetensors, parse_safetensors
from workbench.checkpoints.snapshot import Snapshot
from workbench.data.in_model import schema_of
from workbench.errors import CheckpointError
from workbench.files import PathLike, read_bytes
from workbench.graph.graph import Graph
from workbench.graph.io.reading import read_graph
from workbench.limits import require_memory

_NO_PICKLES = (
    "Opening a pickle can run any code, so none is opened. Save the weights with "
    "safetensors.torch.save_file(model.state_dict(), path) instead."
)
# Deflate cannot shrink anything further than this.
_MAX_COMPRESSION = 1100


class ModelWeights(dict[str, Array]):
    """The parameters of an .onnx file."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.parameters)
        self.schema = schema_of(graph)


def read_any(path: PathLike) -> Snapshot | OrtCheckpoint | Mapping[str, Array]:
    content = read_bytes(path)
    if is_ort_checkpoint(content):
        return read_ort_checkpoint(path)
    if is_safetensors(content):
        return parse_safetensors(content, f"'{path}'")
    if content.startswith(b"PK"):
        return _parse_npz(content, f"'{path}'")
    if content.startswith(b"\x80"):
        raise CheckpointError(f"'{path}' is a pickle. {_NO_PICKLES}")
    if content.startswith(b"\x08"):
        return ModelWeights(read_graph(path))
    raise CheckpointError(
        f"'{path}' is no checkpoint, safetensors, .npz or .onnx file, or is cut short. Check that "
        "it is the right file."
    )


def _parse_npz(content: bytes, source: str) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            if any(name.endswith(".pkl") for name in archive.namelist()):
                raise CheckpointError(
                    f"{source} is a PyTorch file, which is a pickle. {_NO_PICKLES}"
                )
            size = sum(item.file_size for item in archive.infolist())
            if size > _MAX_COMPRESSION * len(content):
                raise ValueError("it claims to hold more than it can")
            require_memory(size, f"Unpacking {source}")
            return {
                item.filename.removesuffix(".npy"): _parse_npy(_unpacked(archive, item), source)
                for item in archive.infolist()
            }
    except (zipfile.BadZipFile, zlib.error, ValueError, OSError, EOFError, RuntimeError) as error:
        raise CheckpointError(f"{source} is a damaged .npz file: {error}.") from None


def _unpacked(archive: zipfile.ZipFile, item: zipfile.ZipInfo) -> bytes:
    """Never more than the entry declares. Only deflate can be told where to stop."""
    if item.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed in a way that NumPy never writes")
    with archive.open(item) as file:
        return file.read(item.file_size)


def _parse_npy(content: bytes, source: str) -> Array:
    """Unlike `np.load`, this allocates nothing on the header's word."""
    file, formats = BytesIO(content), np.lib.format
    is_first = formats.read_magic(file) == (1, 0)
    read_header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    shape, column_major, dtype = read_header(file)
    if dtype.hasobject:
        raise CheckpointError(f"{source} holds Python objects, which are pickled. {_NO_PICKLES}")
    return np.frombuffer(content, dtype, offset=file.tell()).reshape(
        shape, order="F" if column_major else "C"
    )
