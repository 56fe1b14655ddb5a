"""A snapshot as one safetensors file. docs/checkpoints.md describes the format."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from workbench.arrays import FLOAT32, Array
from workbench.checkpoints.snapshot import Position, Snapshot
from workbench.errors import CheckpointError
from workbench.files import PathLike, read_bytes, replacing

FORMAT, VERSION = "onnx-workbench-checkpoint", 1
_GROUPS = ("parameters", "gradients", "optimizer_state", "progress")


def write_checkpoint(snapshot: Snapshot, path: PathLike) -> None:
    tensors = {
        f"{group}/{name}": np.asarray(array, order="C")  # safetensors ignores strides
        for group in _GROUPS
        for name, array in getattr(snapshot, group).items()
    }
    tensors["losses"] = snapshot.losses
    state = {
        "recipe": snapshot.recipe,
        "seed": snapshot.seed,
        "position": snapshot.position._asdict(),
        "metrics": [dict(epoch) for epoch in snapshot.metrics],
    }
    metadata = {"format": FORMAT, "version": str(VERSION), "state": json.dumps(state)}
    metadata["crc32"] = _checksum(tensors, metadata["state"])
    content = safetensors.numpy.save(tensors, metadata)
    with replacing(path) as file:
        file.write(content)


def read_checkpoint(path: PathLike) -> Snapshot:
    content = read_bytes(path)
    try:
        tensors = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise CheckpointError(
            f"'{path}' is not a safetensors checkpoint, or is cut short ({error}). Use a file "
            "that save_checkpoint wrote."
        ) from None
    header_length = int.from_bytes(content[:8], "little")
    metadata = json.loads(content[8 : 8 + header_length]).get("__metadata__") or {}
    if metadata.get("format") != FORMAT:
        raise CheckpointError(
            f"'{path}' holds tensors, but save_checkpoint did not write it. To use them as "
            "weights: session.load_parameters(safetensors.numpy.load_file(path))."
        )
    if metadata.get("version") != str(VERSION):
        raise CheckpointError(
            f"'{path}' has checkpoint format {metadata.get('version')}, and this release reads "
            f"format {VERSION}. Upgrade onnx-workbench."
        )
    try:
        if metadata["crc32"] != _checksum(tensors, metadata["state"]):
            raise ValueError("its checksum is wrong")
        return _snapshot(tensors, json.loads(metadata["state"]))
    except (KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"'{path}' is damaged: {error}. Use an earlier copy.") from None


def _checksum(tensors: Mapping[str, Array], state: str) -> str:
    """safetensors checks a file's layout, but a flipped bit would load as another weight."""
    checksum = zlib.crc32(state.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].tobytes(), zlib.crc32(name.encode(), checksum))
    return f"{checksum:08x}"


def _snapshot(tensors: Mapping[str, Array], state: Mapping[str, Any]) -> Snapshot:
    groups: dict[str, dict[str, Array]] = {group: {} for group in _GROUPS}
    for key, array in tensors.items():
        group, _, name = key.partition("/")
        groups.get(group, {})[name] = array
    return Snapshot(
        **groups,
        recipe=dict(state["recipe"]),
        seed=int(state["seed"]),
        position=Position(**state["position"]),
        losses=tensors["losses"].astype(FLOAT32).ravel(),
        metrics=tuple(map(dict, state["metrics"])),
    )
