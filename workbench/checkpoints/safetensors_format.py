"""A snapshot as one safetensors file. docs/formats.md describes the format."""

import json
import zlib
from collections.abc import Mapping
from mmap import mmap
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from workbench.arrays import FLOAT32, Array, byte_pieces
from workbench.checkpoints.snapshot import ListPlace, Mark, Position, Snapshot
from workbench.data.schema import Schema
from workbench.errors import CheckpointError
from workbench.file_kinds import CHECKPOINT_FORMAT, Kind
from workbench.files import PathLike, replacing

# A checkpoint gets the first version that holds it, so that earlier releases open it too.
_VERSIONS = _WHOLE, _WITH_HASHES, _WITH_MASKS_OR_GROUPS = "1", "2", "3"
_DTYPES = {
    **{
        f"{kind[0].upper()}{bits}": f"{kind}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    "F16": "float16",
    "BF16": ml_dtypes.bfloat16,
    "F32": "float32",
    "F64": "float64",
    "BOOL": "bool",
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
_GROUPS = ("parameters", "gradients", "optimizer_state", "progress", "masks")


def write_checkpoint(snapshot: Snapshot, path: PathLike, *, of_artifacts: bool = False) -> None:
    tensors = {
        f"{group}/{name}": array
        for group in _GROUPS
        for name, array in getattr(snapshot, group).items()
    }
    tensors["losses"], tensors["rates"] = snapshot.losses, snapshot.rates
    for index, parameters in enumerate(snapshot.best_parameters.values()):
        tensors.update((f"best/{index}/{name}", array) for name, array in parameters.items())
    state = {
        "place_in_list": snapshot.place_in_list._asdict(),
        "best": [{"goal": goal, "epoch": epoch} for goal, epoch in snapshot.best_parameters],
        "recipe": snapshot.recipe,
        "seed": snapshot.seed,
        "position": snapshot.position._asdict(),
        "properties": dict(snapshot.properties),
        "metrics": [dict(epoch) for epoch in snapshot.metrics],
        "marks": [mark._asdict() for mark in snapshot.marks],
        "batch_size": snapshot.batch_size,
        "schema": snapshot.schema and snapshot.schema.as_data(),
    }
    state |= {"left_out": dict(snapshot.left_out)} if snapshot.left_out else {}
    version = _WITH_HASHES if snapshot.left_out else _WHOLE
    if snapshot.masks or "groups" in snapshot.recipe:
        version = _WITH_MASKS_OR_GROUPS
    metadata = {"format": CHECKPOINT_FORMAT, "version": version, "state": json.dumps(state)}
    metadata["crc32"] = _checksum(tensors, metadata["state"])
    metadata |= {"origin": "artifacts"} if of_artifacts else {}
    # The library would build the whole file in memory. Wider types go first, to be aligned.
    tensors = dict(sorted(tensors.items(), key=lambda item: (-item[1].itemsize, item[0])))
    with replacing(path, Kind.CHECKPOINT) as file:
        file.write(_header(tensors, metadata))
        for array in tensors.values():
            file.writelines(byte_pieces(array))


def _header(tensors: Mapping[str, Array], metadata: Mapping[str, str]) -> bytes:
    entries: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in tensors.items():
        start, end = end, end + array.nbytes
        dtype = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def is_safetensors(content: bytes) -> bool:
    """The last byte of the header's length, then its brace. A brace alone may be ONNX's."""
    return content[7:9] == b"\0{"


def read_header(content: bytes | mmap) -> tuple[dict[str, Any], int]:
    """With the place where the tensors begin."""
    start = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:start]), start


def parse_safetensors(content: bytes, source: str) -> Snapshot | dict[str, Array]:
    """A snapshot if `write_checkpoint` wrote the file, and otherwise its tensors."""
    try:
        tensors = {name: _array(**item) for name, item in safetensors.deserialize(content)}
    except KeyError as error:
        raise CheckpointError(
            f"{source} has weights of the type {error}, which cannot be loaded. Save them as "
            "float32, float16, bfloat16 or an 8-bit float."
        ) from None
    except (safetensors.SafetensorError, ValueError) as error:
        raise CheckpointError(
            f"{source} is cut short or damaged ({error}). Use an earlier copy."
        ) from None
    metadata = read_header(content)[0].get("__metadata__") or {}
    if metadata.get("format") != CHECKPOINT_FORMAT:
        return tensors
    if metadata.get("version") not in _VERSIONS:
        raise CheckpointError(
            f"{source} has checkpoint format {metadata.get('version')}, and this release reads "
            f"formats {_VERSIONS[0]} to {_VERSIONS[-1]}. Upgrade onnx-workbench."
        )
    try:
        if metadata["crc32"] != _checksum(tensors, metadata["state"]):
            raise ValueError("its checksum is wrong")
        return _snapshot(tensors, json.loads(metadata["state"]))
    except (KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"{source} is damaged: {error}. Use an earlier copy.") from None


def _array(dtype: str, shape: list[int], data: bytes) -> Array:
    """`safetensors.numpy` knows no bfloat16 or 8-bit floats, in which many weights come."""
    return np.frombuffer(data, _DTYPES[dtype]).reshape(shape)


def _checksum(tensors: Mapping[str, Array], state: str) -> str:
    """safetensors checks a file's layout, but a flipped bit would load as another weight."""
    checksum = zlib.crc32(state.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(name.encode(), checksum)
        for piece in byte_pieces(tensors[name]):
            checksum = zlib.crc32(piece, checksum)
    return f"{checksum:08x}"


def _snapshot(tensors: Mapping[str, Array], state: Mapping[str, Any]) -> Snapshot:
    groups: dict[str, dict[str, Array]] = {group: {} for group in _GROUPS}
    best: dict[str, dict[str, Array]] = {str(i): {} for i in range(len(state.get("best", ())))}
    for key, array in tensors.items():
        group, _, name = key.partition("/")
        groups.get(group, {})[name] = array
        if group == "best":
            index, _, name = name.partition("/")
            best[index][name] = array
        if group in ("best", "masks"):
            array.flags.writeable = False
    losses = tensors["losses"].astype(FLOAT32).ravel()
    rates = tensors.get("rates", np.full_like(losses, np.nan))
    return Snapshot(
        **groups,
        recipe=dict(state["recipe"]),
        seed=int(state["seed"]),
        position=Position(**state["position"]),
        place_in_list=ListPlace(**state.get("place_in_list", {})),
        best_parameters={
            (str(entry["goal"]), int(entry["epoch"])): parameters
            for entry, parameters in zip(state.get("best", ()), best.values(), strict=True)
        },
        losses=losses,
        rates=rates.astype(FLOAT32).reshape(losses.shape),
        marks=tuple(Mark(**mark) for mark in state.get("marks", ())),
        batch_size=state.get("batch_size"),
        schema=Schema.from_data(state["schema"]) if state.get("schema") else None,
        properties=dict(state["properties"]),
        metrics=tuple(map(dict, state["metrics"])),
        left_out=dict(state.get("left_out", {})),
    )
