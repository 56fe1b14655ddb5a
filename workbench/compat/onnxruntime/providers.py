"""Execution providers, of which there is one."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from workbench.errors import ArgumentError

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

CPU = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    """The names of the execution providers: only the CPU's."""
    return [CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def warn_of_unavailable(providers: Providers | None) -> None:
    """As in ONNX Runtime, asking for a missing provider falls back to the CPU."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider[0] if isinstance(provider, tuple) else provider
        if name != CPU:
            warnings.warn(f"Provider {name!r} is not available. {CPU!r} is used.", stacklevel=3)


def require_cpu(device: str) -> None:
    if not isinstance(device, str) or device.partition(":")[0].lower() != "cpu":
        raise ArgumentError(f"Only the device 'cpu' is supported, not {device!r}.")
