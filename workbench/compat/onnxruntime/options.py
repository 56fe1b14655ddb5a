"""ONNX Runtime's settings. Those that tune its own engine are kept, but change nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from workbench.compat.onnxruntime.enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
)
from workbench.compat.onnxruntime.overrides import Overrides
from workbench.compat.onnxruntime.providers import warn_of_unavailable
from workbench.compat.onnxruntime.values import OrtValue, require_ortvalue
from workbench.errors import ArgumentError, unknown_name, whole_number
from workbench.graph.io.reading import Source
from workbench.model.model import Model

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_NO_ORT_FORMAT = "The .ort format is neither read nor written. Use an .onnx file."
_REFUSED_ENTRIES = {
    ("session.load_model_format", "ORT"): _NO_ORT_FORMAT,
    ("session.save_model_format", "ORT"): _NO_ORT_FORMAT,
    ("session.disable_cpu_ep_fallback", "1"): "Everything runs on the CPU here.",
    ("ep.context_enable", "1"): "No compiled model is written here.",
}


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """A session reads these when it is made. docs/onnxruntime-training.md says what each does."""

    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    # The rest have no effect.
    inter_op_num_threads: int = 0
    use_per_session_threads: bool = True
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _overrides: Overrides = field(default_factory=Overrides, init=False, repr=False)
    _has_providers: bool = field(default=False, init=False, repr=False)
    _cancelled: bool = field(default=False, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Stores a setting under that key."""
        if reason := _REFUSED_ENTRIES.get((key, value)):
            raise ArgumentError(f"{key!r} cannot be {value!r}. {reason}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The setting that is stored under that key."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of the free dimension with that name."""
        self._overrides.sizes_by_name[name] = whole_number("The size", size, minimum=0)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fixes the size of the free dimensions with that denotation."""
        size = whole_number("The size", size, minimum=0)
        self._overrides.sizes_by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, ortvalue: OrtValue) -> None:
        """Replaces the value of an initializer."""
        self._overrides.initializers[name] = require_ortvalue(ortvalue, repr(name)).numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Supplies the values of initializers that the model keeps in other files."""
        if len(names) != len(values):
            raise ArgumentError(f"There are {len(names)} names for {len(values)} values.")
        self._overrides.external_initializers |= {
            name: require_ortvalue(value, repr(name)).numpy()
            for name, value in zip(names, values, strict=True)
        }

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Supplies the model's external data files, by name, as bytes."""
        if not len(names) == len(buffers) == len(lengths):
            raise ArgumentError("Give as many buffers and lengths as names of files.")
        self._overrides.external_files |= {
            str(Path(name)): memoryview(buffer).cast("B")[:length]
            for name, buffer, length in zip(names, buffers, lengths, strict=True)
        }

    def set_load_cancellation_flag(self, cancelled: bool) -> None:
        """While it is set, making a session with these options fails."""
        self._cancelled = cancelled

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        """Warns unless the provider is the CPU's, which is the only one."""
        warn_of_unavailable([name])
        self._has_providers = True

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Every policy ends at the CPU."""
        self._has_providers = True

    def has_providers(self) -> bool:
        """Whether a provider or a selection policy was given."""
        return self._has_providers

    def add_provider_for_devices(self, *arguments: object) -> NoReturn:
        """Refused: there are no devices to choose from."""
        raise ArgumentError("There are no devices to choose from. Leave this call out for the CPU.")

    set_provider_selection_policy_delegate = add_provider_for_devices

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Refused: supply the operators with `workbench.register_operator`."""
        raise ArgumentError(
            "A library of custom operators cannot be loaded. Supply its operators with "
            "workbench.register_operator."
        )

    def set_ep_context_data_read_func(self, *arguments: object, **keywords: object) -> None:
        """Has no effect: only EPContext nodes need one, and a model with those is refused."""

    clear_ep_context_data_read_func = set_ep_context_data_read_func

    def _load(self, source: Source) -> Model:
        if str(self.optimized_model_filepath).endswith(".ort"):
            raise ArgumentError(f"optimized_model_filepath ends in .ort. {_NO_ORT_FORMAT}")
        self._check_cancellation()
        model = self._overrides.load(source, self._entries.get(_DATA_FOLDER))
        self._check_cancellation()
        return model

    def _check_cancellation(self) -> None:
        if self._cancelled:
            raise ArgumentError("Loading was cancelled by set_load_cancellation_flag.")


def load_with(options: SessionOptions, source: Source) -> Model:
    if not isinstance(options, SessionOptions):
        raise ArgumentError(
            f"sess_options is a {type(options).__module__}.{type(options).__name__}. Pass a "
            "SessionOptions of workbench.compat.onnxruntime, and providers by keyword."
        )
    whole_number("intra_op_num_threads", options.intra_op_num_threads, minimum=0)
    return options._load(source)  # noqa: SLF001 - ONNX Runtime's class has no public name for it


@dataclass(slots=True, kw_only=True)
class RunOptions:
    """`terminate` makes runs fail, at their start or their end. The others have no effect."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Stores a setting under that key."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The setting that is stored under that key."""
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        """Refused: feed the adapter's tensors to `run` instead."""
        raise ArgumentError(
            "A LoraAdapter cannot be applied. Feed its tensors to run, by their names: an adapted "
            "model has them as overridable initializers."
        )


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise unknown_name("configuration entry", key, entries)
    return entries[key]
