"""Keeps the checkpoint of another run, before a new run takes its name."""

import filecmp
import re
import shutil
import warnings
from array import array
from itertools import count
from pathlib import Path

from workbench.checkpoints.ort_pair import data_path, finish_pair
from workbench.checkpoints.outline import outline_of
from workbench.file_kinds import Kind
from workbench.files import replacing


def is_kept_aside(path: Path) -> bool:
    return bool(re.search(r"\.step-\d+(-\d+)?(\.[^.]*)?$", path.name))


def keep_aside(path: Path, losses: "array[float]") -> None:
    """Unless the run with these losses has gone on from it. A copy, so `path` is never absent."""
    old = outline_of(path)
    if old is None or (old.step <= len(losses) and losses.tobytes().startswith(old.losses or b"")):
        return
    finish_pair(path)
    for number in count(1):
        kept = path.with_stem(f"{path.stem}.step-{old.step}{f'-{number}' * (number > 1)}")
        copies = [(data_path(path), data_path(kept), Kind.RAW)] * old.external
        copies = [*(copy for copy in copies if copy[0].is_file()), (path, kept, old.kind)]
        if all(not b.exists() or filecmp.cmp(a, b, shallow=False) for a, b, _ in copies):
            break
    for source, target, kind in copies:
        if not target.exists():  # or else the same run was repeated
            with replacing(target, kind) as copy, source.open("rb") as original:
                shutil.copyfileobj(original, copy)
    warnings.warn(
        f"'{path}' held another run, at step {old.step:,}. It is kept as '{kept}'.", stacklevel=2
    )
