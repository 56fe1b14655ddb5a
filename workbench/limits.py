"""How much a file or a model may ask for. docs/limits.md states the same for users."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workbench.errors import WorkbenchError

MAX_AXES = 64  # NumPy's own limit
MAX_SUBGRAPH_DEPTH = 30  # protobuf reads little more
MAX_NESTING = 100  # of calls and subgraphs together; each takes several of Python's frames
MAX_INLINED_NODES = 1_000_000
MAX_WINDOW_CELLS = 2**20  # of a window that is larger than its input, and so mostly padding
MAX_LITERAL_RANK = 32
# A few characters can ask for any number of zeros. Other forms are bounded by their own length.
MAX_IMPLIED_CELLS = 2**24

# Asking the system takes as long as filling a megabyte, so small requests share one look.
_MAX_BETWEEN_LOOKS = 256 << 20
_RESERVE = 16 << 20  # for Python, to word the refusal
_UNLIMITED = 1 << 47  # all that a 64-bit process can address

# A control group's files in the second version of cgroups, and in the first.
_MEMORY_FILES = ("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes")
_CPU_FILES = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")

_granted_without_a_look = 0


class MemoryLimitError(WorkbenchError, MemoryError):
    """Something needs more memory than this process can have."""


def require_memory(size: int, what: str) -> None:
    """To be called before allocating. `what` begins the refusal, as in "Tensor 'w'".

    Catching MemoryError is not enough: Linux grants memory that it lacks, and kills the process
    that then touches it.
    """
    global _granted_without_a_look
    size = int(size)
    if size <= _granted_without_a_look:
        _granted_without_a_look -= max(size, 0)
        return
    free, bound = available_memory()
    if 0 < size + _RESERVE - free <= _counts(Path("/proc/self/status")).get("VmData", 0):
        gc.collect()  # the arenas of a model that was dropped wait for this
        free, bound = available_memory()
    free = max(free - _RESERVE, 0)
    if size > free:
        _granted_without_a_look = 0
        raise MemoryLimitError(
            f"{what} needs {format_bytes(size)}, but there is not enough memory: {bound} leaves "
            f"{format_bytes(free)}. Use a smaller batch or model, or free some memory."
        )
    _granted_without_a_look = min((free - size) // 2, _MAX_BETWEEN_LOOKS)


@contextmanager
def pausing_collection() -> Iterator[None]:
    """Around making many objects that stay, which Python's collector would search many times."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def available_memory(root: Path = Path("/")) -> tuple[int, str]:
    """The bytes that this process can still take, and which bound leaves no more."""
    bounds = [*_machine(root), *_control_groups(root), *_resource_limits(root)]
    return min(bounds, default=(_UNLIMITED, "the address space"))


def format_bytes(size: int) -> str:
    if size >= 2**70:  # perhaps too large even for a float
        return f"over 10^{int((size.bit_length() - 1) * 0.30102)} bytes"
    power = max(size.bit_length() - 1, 0) // 10
    return f"{size / 1024**power:,.1f} {' KMGTPE'[power]}iB" if power else f"{size} bytes"


def _machine(root: Path) -> Iterator[tuple[int, str]]:
    counts = _counts(root / "proc/meminfo")
    if "MemAvailable" in counts:
        yield counts["MemAvailable"] + counts.get("SwapFree", 0), "this machine"
    else:
        with suppress(AttributeError, ValueError, OSError):  # Windows never grants what it lacks
            yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine"


def _groups(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """Any group above this process's own may hold a limit. In a container that is the top one.

    Each folder comes with whether it is of the first version of cgroups.
    """
    for names, group in re.findall(r"^\d+:([^:]*):/(.*)$", _text(root / "proc/self/cgroup"), re.M):
        if not names or controller in names.split(","):
            top = root / "sys/fs/cgroup" / (controller if names else "")
            yield from ((top / level, bool(names)) for level in (Path(group), *Path(group).parents))


def _control_groups(root: Path) -> Iterator[tuple[int, str]]:
    for folder, is_first in _groups(root, "memory"):
        with suppress(ValueError):  # no such group, or a limit of "max"
            limit, used = (int(_text(folder / name)) for name in _MEMORY_FILES[is_first])
            if limit < _UNLIMITED:
                yield limit - used + _file_cache(folder), "the container's limit (cgroup)"


def processor_quotas(root: Path = Path("/")) -> Iterator[float]:
    """In cores."""
    for folder, is_first in _groups(root, "cpu"):
        with suppress(ValueError):
            quota, period = map(
                int, " ".join(_text(folder / x) for x in _CPU_FILES[is_first]).split()
            )
            if quota > 0:
                yield quota / period


def _file_cache(group: Path) -> int:
    """It counts as used, but gives way."""
    counts = _counts(group / "memory.stat")
    kinds = "active_file", "inactive_file"
    return sum(counts.get(f"total_{kind}", counts.get(kind, 0)) for kind in kinds)


def _resource_limits(root: Path) -> Iterator[tuple[int, str]]:
    limits = _text(root / "proc/self/limits")
    for name, use, option in [("address space", "VmSize", "-v"), ("data size", "VmData", "-d")]:
        if limit := re.search(rf"^Max {name} +(\d+)", limits, re.M):
            used = _counts(root / "proc/self/status").get(use, 0)
            yield int(limit[1]) - used, f"the process's limit (ulimit {option})"


def _counts(path: Path) -> dict[str, int]:
    rows = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", _text(path), re.M)
    return {name: int(count) * (1024 if unit else 1) for name, count, unit in rows}


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
