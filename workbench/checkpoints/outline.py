"""What a checkpoint holds, as far as that shows without reading its weights."""

import mmap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workbench.arrays import Shape
from workbench.checkpoints import ort_tables as layouts
from workbench.checkpoints.ort_tables import Damaged, FlatbuffersFile
from workbench.checkpoints.safetensors_format import read_header
from workbench.file_kinds import Kind, kind_of


@dataclass(frozen=True)
class CheckpointOutline:
    kind: Kind
    step: int
    shapes: Mapping[str, Shape]
    """Of the parameters."""
    fits_artifacts: bool
    """Whether a session from ONNX Runtime's artifacts may go on from it unasked."""
    losses: bytes | None = None
    """As float32, if the format keeps them."""
    external: bool = False
    """Whether the values lie in a second file."""


def outline_of(path: Path) -> CheckpointOutline | None:
    """None unless the file is a checkpoint that can be read that far."""
    with suppress(OSError, Damaged, KeyError, TypeError, ValueError, AttributeError):
        if not path.is_file():
            return None
        with path.open("rb") as file:
            if (kind := kind_of(file)) in (Kind.CHECKPOINT, Kind.ORT_CHECKPOINT):
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                return _of_safetensors(content) if kind is Kind.CHECKPOINT else _of_ort(content)
    return None


def _of_safetensors(content: mmap.mmap) -> CheckpointOutline:
    header, start = read_header(content)
    first, end = header["losses"]["data_offsets"]
    shapes = {
        key.removeprefix("parameters/"): tuple(entry["shape"])
        for key, entry in header.items()
        if key.startswith("parameters/")
    }
    of_artifacts = header["__metadata__"].get("origin") == "artifacts"
    losses = content[start + first : start + end]
    return CheckpointOutline(Kind.CHECKPOINT, (end - first) // 4, shapes, of_artifacts, losses)


def _of_ort(content: mmap.mmap) -> CheckpointOutline:
    root = FlatbuffersFile(content).root(layouts.CHECKPOINT)
    module, step = root.table("module_state", layouts.MODULE_STATE), 0
    shapes = {
        tensor.text("name"): tuple(tensor.vector("dims", "<i8").tolist())
        for slot in ("requires_grad_params", "frozen_params")
        for tensor in module.tables(slot, layouts.TENSOR)
    }
    if root.has("optimizer_groups"):
        for group in root.tables("optimizer_groups", layouts.OPTIMIZER_GROUP):
            step = group.number("step")
    nominal, external = (bool(module.number(s)) for s in ("is_nominal_state", "has_external_data"))
    return CheckpointOutline(Kind.ORT_CHECKPOINT, step, shapes, not nominal, external=external)
